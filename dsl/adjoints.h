#pragma once

// Reverse-mode differentiation of a traced Float. It records its operations in the current scope.

#include "dsl/node.h"

#include <optional>

namespace kiln::trace {

/// d(`result`) / d(`input`), or nothing if no chain of differentiable operations joins the two. It
/// reuses the nodes of `result`, and is a constant where it is always 1.
std::optional<Float> differentiate(const Float &result, const Node &input);

/// The nodes that `value` needs, each after its operands.
std::vector<const Node *> nodes_of(const Value &value);

bool is_constant(const Float &value, double number);

} // namespace kiln::trace
