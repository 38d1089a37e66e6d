#pragma once

// What a variant's traced functions read.

#include "compiler/dsl/node.h"

#include <kiln/error.h>
#include <kiln/tensor.h>
#include <kiln/variant.h>

#include <algorithm>
#include <set>

namespace kiln::kernels {

using Names = std::set<std::string, std::less<>>;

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

/// For bindings of Kiln's own that not every kernel declares, so that tracing cannot find the
/// clash.
inline void expect_no_clash(std::span<const Binding> own, const Names &variant_parameters) {
  for (const Binding &binding : own)
    if (variant_parameters.contains(binding.name))
      throw Error(ErrorKind::trace, "this call has a parameter '" + std::string(binding.name) +
                                        "' of its own; rename the variant's");
}

/// With a last dimension of 1.
inline Tensor as_column(const Tensor &tensor) {
  std::array<int64_t, max_rank> shape{}, strides{};
  *std::ranges::copy(tensor.shape(), shape.begin()).out = 1;
  *std::ranges::copy(tensor.strides(), strides.begin()).out = 1;
  const size_t rank = tensor.rank() + 1;
  return {tensor.data(), tensor.dtype(), Dims(std::span(shape).first(rank)),
          Dims(std::span(strides).first(rank))};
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

inline bool depends_on_head(const Mask &mask) {
  const trace::Region *function = mask.traced().region();
  return function &&
         std::ranges::count(trace::operands_first(*function), function->arguments[1].get()) > 0;
}

} // namespace kiln::kernels
