#pragma once

// The scalar DSL for callers whose types are known only at run time: the C API and saved variants.
// Everything goes through the C++ operators, so it records what the same C++ would. A misuse
// throws ErrorKind::trace at `where`.

#include "dsl/node.h"

#include <kiln/kiln.h>
#include <kiln/saved_variant.h>

#include <array>
#include <optional>
#include <span>

namespace kiln::trace {

/// A saved variant's first line is this and a version. Raise the version when the writer gains
/// anything that an older reader would refuse or misread, and keep reading every earlier one.
constexpr std::string_view variant_tag = "kiln variant";

/// Version 2 added f64, `contains`, and the operations from `minimum` on. A variant without them
/// is written as version 1.
constexpr int variant_version = 2;

/// Indexed by kiln_field. A mask takes the first seven as its arguments. A score function takes the
/// score, and then those seven.
constexpr std::array<std::string_view, 8> field_names = {"b",     "h",     "q",     "k",
                                                         "q_pos", "q_len", "k_len", "score"};
/// The fields, by kiln_field.
std::vector<Value> fields_of(const Position &position);

/// The name in a saved variant of what a node of Op::scalar does.
std::string name_of(detail::ScalarOp op);
std::optional<kiln_op> find_operation(std::string_view name);

Value apply_operation(kiln_op op, std::span<const Value> operands, Where where);
Value declare(const VariantParameter &parameter, Where where);
Value read_table(const Value &table, std::span<const Value> indices, Where where);
/// Whether a list holds `value`. The list runs along a table's last dimension, up to the element
/// that `last` reads.
Value search_list(const Value &last, const Value &value, Where where);

} // namespace kiln::trace
