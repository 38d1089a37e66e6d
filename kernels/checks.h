#pragma once

// What the kernels' entry points share in checking their arguments. None allocates unless it fails.

#include "kernels/tiling.h"

#include <kiln/attention.h>
#include <kiln/error.h>

#include <cstdint>
#include <sstream>

namespace kiln::kernels {

template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(ErrorKind::argument, message.str());
}

/// `layout` names the dimensions, as in "[m, k]".
inline void expect_rank(const char *name, const Tensor &tensor, int rank, const char *layout) {
  if (tensor.rank() != rank)
    refuse("'", name, "' must be ", layout, ", but its shape is ", tensor.shape().to_string());
}

inline void expect_shape(const char *name, const Tensor &tensor, const Dims &shape,
                         const char *layout) {
  if (tensor.shape() != shape)
    refuse("'", name, "' must be ", layout, " = ", shape.to_string(), ", but its shape is ",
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
inline void expect_few_work_items(int64_t items) {
  constexpr int64_t most = (int64_t{1} << 31) - (1 << 16) - 1;
  if (items > most)
    refuse("this call has ", items, " output tiles, and one launch takes ", most, "; split it");
}

} // namespace kiln::kernels
