#pragma once

// The checks that the serving calls share.

#include "attention/checks.h"

#include <kiln/attention.h>

namespace kiln::kernels {

inline void expect_tensor(const char *name, const Tensor &tensor, DType dtype, const Dims &shape) {
  if (tensor.shape() != shape)
    refuse("'", name, "' must have the shape ", shape.to_string(), ", but its shape is ",
           tensor.shape().to_string());
  expect_dtype(name, tensor, dtype);
}

inline void expect_by_heads(const char *name, const Tensor &tensor) {
  expect_rank(name, tensor, 4, "[batch, heads, length, dim]");
}

inline void expect_16_bit_tokens(const char *name, const Tensor &tensor) {
  expect_by_heads(name, tensor);
  expect_16_bit_float(name, tensor.dtype());
  if (const int64_t dim = tensor.shape()[3]; dim == 0 || dim % 8 != 0)
    refuse("the head dim of '", name, "' must be a positive multiple of 8, not ", dim,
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

} // namespace kiln::kernels
