#pragma once

// What the calls share in checking their arguments. None allocates unless it fails.

#include "kernels/tiling.h"
#include "support/message.h"

#include <kiln/attention.h>

namespace kiln::kernels {

template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  fail_argument(parts...);
}

/// `dims` names the dimensions, as in "[m, k]".
inline void expect_rank(const char *name, const Tensor &tensor, int rank, const char *dims) {
  if (tensor.rank() != rank)
    refuse("'", name, "' must be ", dims, ", but its shape is ", tensor.shape().to_string());
}

inline void expect_shape(const char *name, const Tensor &tensor, const Dims &shape,
                         const char *dims) {
  if (tensor.shape() != shape)
    refuse("'", name, "' must be ", dims, " = ", shape.to_string(), ", but its shape is ",
           tensor.shape().to_string());
}

inline void expect_dtype(const char *name, const Tensor &tensor, DType dtype) {
  if (tensor.dtype() != dtype)
    refuse("'", name, "' must be ", name_of(dtype), " here, but it is ", name_of(tensor.dtype()),
           "; convert it");
}

inline void expect_16_bit_float(const char *name, DType dtype) {
  if (dtype != DType::f16 && dtype != DType::bf16)
    refuse("'", name, "' must be f16 or bf16, but it is ", name_of(dtype), "; convert it");
}

/// The runtime sees one kernel at a time, and no kernel of the backward has all of its tensors.
void expect_separate_gradients(const AttentionArguments &forward,
                               const GradientArguments &gradients);

/// Work items are numbered in 32 bits, with room for every block to draw one past the end.
constexpr int64_t most_work_items = (int64_t{1} << 31) - (1 << 16) - 1;

inline std::string too_many_work_items(const auto &items) {
  return concat("this call has ", items, " output tiles, and one launch takes ", most_work_items,
                "; split it");
}

} // namespace kiln::kernels
