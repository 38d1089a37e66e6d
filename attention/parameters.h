#pragma once

// What a variant's traced functions read.

#include "dsl/node.h"
#include "runtime/recipes/builder.h"

#include <kiln/variant.h>

#include <algorithm>

namespace kiln::attention {

using runtime::Names;

inline Names names_in(const Variant &variant) {
  Names names;
  for (const trace::Region *function :
       {variant.mask.traced().region(), variant.score.traced().region()})
    if (function)
      for (const trace::Node *node : trace::operands_first(*function))
        if (node->parameter)
          names.insert(node->parameter->name);
  return names;
}

/// Whether a mask reads nothing and divides nothing, so that its edges are cheap to find.
inline bool is_simple(const Mask &mask) {
  const trace::Region *function = mask.traced().region();
  return !function || std::ranges::none_of(trace::operands_first(*function), [](const auto *node) {
    return node->op == trace::Op::lookup ||
           (node->op == trace::Op::scalar && (node->scalar_op == detail::ScalarOp::divide ||
                                              node->scalar_op == detail::ScalarOp::modulo));
  });
}

/// Whether a function reads `table(..., q, k)`, as a dense mask or bias does.
inline bool reads_by_pair(const trace::Region *function) {
  constexpr int q_from_end = 5; // The last arguments are q, k, q_pos, q_len and k_len.
  return function && std::ranges::any_of(trace::operands_first(*function), [&](const auto *node) {
           const auto q = function->arguments.end() - q_from_end;
           return node->op == trace::Op::lookup && node->operands.size() > 2 &&
                  std::equal(q, q + 2, node->operands.end() - 2);
         });
}

inline bool depends_on_head(const Mask &mask) {
  const trace::Region *function = mask.traced().region();
  return function &&
         std::ranges::count(trace::operands_first(*function), function->arguments[1].get()) > 0;
}

/// The largest divisor of `group` that fits `rows`, or 1 if the mask depends on the head.
inline int count_heads(const Mask &mask, int64_t group, int rows) {
  int heads = depends_on_head(mask) ? 1 : rows;
  while (group % heads != 0)
    --heads;
  return heads;
}

} // namespace kiln::attention
