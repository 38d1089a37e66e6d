#include <kiln/tensor.h>

#include "support/message.h"

#include <algorithm>

namespace kiln {
namespace {

/// Checks the shape too, so that nothing later overflows on it.
Dims dense_strides(const Dims &shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] < 0)
      fail_argument("the shape ", shape.to_string(), " has a negative extent");
    strides[dim] = stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(shape[dim], 1), &stride))
      fail_argument("the shape ", shape.to_string(), " has more than 2^63 elements");
  }
  return strides;
}

void check_dim(const Dims &shape, int dim) {
  if (dim < 0 || dim >= shape.size())
    fail_argument("a tensor of shape ", shape.to_string(), " has no dimension ", dim);
}

} // namespace

Dims::Dims(std::span<const int64_t> values) : size_(static_cast<int>(values.size())) {
  if (values.size() > max_rank)
    fail_argument("a tensor has at most ", max_rank, " dimensions, not ", values.size());
  std::ranges::copy(values, values_.begin());
}

std::string Dims::to_string() const {
  std::string text = "[";
  for (int dim = 0; dim < size_; ++dim)
    text += (dim ? ", " : "") + std::to_string(values_[dim]);
  return text + "]";
}

Tensor::Tensor(const void *data, DType dtype, const Dims &shape)
    : data_(const_cast<void *>(data)), dtype_(dtype), shape_(shape),
      strides_(dense_strides(shape)) {}

Tensor::Tensor(const void *data, DType dtype, const Dims &shape, const Dims &strides)
    : Tensor(data, dtype, shape) {
  if (strides.size() != shape.size())
    fail_argument("the shape ", shape.to_string(), " needs ", shape.size(), " strides, not ",
                  strides.to_string());
  strides_ = strides;
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (int64_t extent : shape_)
    count *= extent;
  return count;
}

Tensor Tensor::transposed(int dim_a, int dim_b) const {
  check_dim(shape_, dim_a);
  check_dim(shape_, dim_b);
  Tensor view = *this;
  std::swap(view.shape_[dim_a], view.shape_[dim_b]);
  std::swap(view.strides_[dim_a], view.strides_[dim_b]);
  return view;
}

Tensor Tensor::sliced(int dim, int64_t first, int64_t count) const {
  check_dim(shape_, dim);
  if (first < 0 || count < 0 || first > shape_[dim] - count)
    fail_argument("cannot take ", count, " positions from ", first, " along dimension ", dim,
                  " of a tensor of shape ", shape_.to_string());
  Tensor view = *this;
  view.shape_[dim] = count;
  if (data_)
    view.data_ = static_cast<char *>(data_) + first * strides_[dim] * size_of(dtype_);
  return view;
}

} // namespace kiln
