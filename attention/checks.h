#pragma once

// What the calls share in checking their arguments. None allocates unless it fails.

#include "kernels/tiling.h"
#include "support/message.h"

#include <kiln/attention.h>

namespace kiln::attention {

using namespace kernels;

/// `dims` names the dimensions, as in "[m, k]".
inline void expect_rank(const char *name, const Tensor &tensor, int rank, const char *dims) {
  if (tensor.rank() != rank)
    fail_argument("'", name, "' must be ", dims, ", but its shape is ", tensor.shape().to_string());
}

inline void expect_shape(const char *name, const Tensor &tensor, const Dims &shape,
                         const char *dims) {
  if (tensor.shape() != shape)
    fail_argument("'", name, "' must be ", dims, " = ", shape.to_string(), ", but its shape is ",
                  tensor.shape().to_string());
}

inline void expect_dtype(const char *name, const Tensor &tensor, DType dtype) {
  if (tensor.dtype() != dtype)
    fail_argument("'", name, "' must be ", name_of(dtype), " here, but it is ",
                  name_of(tensor.dtype()), "; convert it");
}

inline void expect_16_bit_float(const char *name, DType dtype) {
  if (dtype != DType::f16 && dtype != DType::bf16)
    fail_argument("'", name, "' must be f16 or bf16, but it is ", name_of(dtype), "; convert it");
}

inline void expect_float(const char *name, DType dtype) {
  if (dtype != DType::f16 && dtype != DType::bf16 && dtype != DType::f32)
    fail_argument("'", name, "' must be f16, bf16 or f32, but it is ", name_of(dtype),
                  "; convert it");
}

inline void expect_tensor(const char *name, const Tensor &tensor, DType dtype, const Dims &shape) {
  if (tensor.shape() != shape)
    fail_argument("'", name, "' must have the shape ", shape.to_string(), ", but its shape is ",
                  tensor.shape().to_string());
  expect_dtype(name, tensor, dtype);
}

inline void expect_by_heads(const char *name, const Tensor &tensor) {
  expect_rank(name, tensor, 4, "[batch, heads, length, dim]");
}

inline void expect_float_tokens(const char *name, const Tensor &tensor) {
  expect_by_heads(name, tensor);
  expect_float(name, tensor.dtype());
  if (const int64_t dim = tensor.shape()[3]; dim == 0 || dim % 8 != 0)
    fail_argument("the head dim of '", name, "' must be a positive multiple of 8, not ", dim,
                  "; pad it with zeros");
}

inline void expect_block_scales(const char *name, const Tensor &scales, int64_t batch,
                                int64_t heads, int64_t length) {
  Dims shape{batch, heads, ceil_divide(length, Scales::block)};
  for (int dim = 0; dim < std::min(scales.rank(), 3); ++dim)
    if (scales.shape()[dim] == 1)
      shape[dim] = 1;
  expect_tensor(name, scales, DType::f32, shape);
}

/// Throws ErrorKind::argument for a bad probability, or unless there is one seed.
void expect_dropout(const Dropout &dropout);

/// The runtime sees one kernel at a time, and no kernel of the backward has all of its tensors.
void expect_separate_gradients(const AttentionArguments &forward,
                               const GradientArguments &gradients);

/// Work items are numbered in 32 bits, with room for every block to draw one past the end.
constexpr int64_t most_work_items = (int64_t{1} << 31) - (1 << 16) - 1;

inline std::string too_many_work_items(const auto &items) {
  return concat("this call has ", items, " output tiles, and one launch takes ", most_work_items,
                "; split it");
}

} // namespace kiln::attention
