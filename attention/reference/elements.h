#pragma once

// Reads and rounds the elements of tensors in host memory, and does arithmetic on their rows.

#include <kiln/half.h>
#include <kiln/tensor.h>

#include <cstring>
#include <numeric>
#include <span>
#include <string_view>

namespace kiln::reference {

/// Throws ErrorKind::argument unless the host can read the tensor.
void require_host_memory(const Tensor &tensor, std::string_view name);

/// The element `offset` elements past the tensor's first, as a double or an int64_t.
template <class Number>
Number element(const Tensor &tensor, int64_t offset) {
  const auto read = [&]<class T>(T value) {
    std::memcpy(&value, static_cast<const char *>(tensor.data()) + offset * int64_t{sizeof(T)},
                sizeof(T));
    return value;
  };
  switch (tensor.dtype()) {
  case DType::boolean:
    return read(uint8_t{}) != 0;
  case DType::i8:
    return read(int8_t{});
  case DType::i32:
    return read(int32_t{});
  case DType::i64:
    return read(int64_t{});
  case DType::f16:
    return static_cast<float>(read(Float16{}));
  case DType::bf16:
    return static_cast<float>(read(BFloat16{}));
  case DType::f32:
    return read(float{});
  case DType::f64:
    return read(double{});
  case DType::e4m3:
    return static_cast<float>(read(Float8{}));
  }
  return 0;
}

/// The offset of the element at these leading indices, and 0 along the other dimensions.
inline int64_t offset_of(const Tensor &tensor, const Dims &indices) {
  int64_t offset = 0;
  int dim = 0;
  for (int64_t index : indices)
    offset += index * tensor.strides()[dim++];
  return offset;
}

/// Reads along the last dimension.
void read_row(const Tensor &tensor, const Dims &indices, std::span<double> row);

/// The leading indices of the tensor's row of this number, counting in row-major order.
Dims indices_of_row(const Tensor &tensor, int64_t row);

/// A row of a dense matrix.
auto row_of(auto &matrix, int64_t row, int64_t columns) {
  return std::span(matrix).subspan(row * columns, columns);
}

inline double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

inline void add_scaled(std::span<double> sum, double factor, std::span<const double> row) {
  for (size_t i = 0; i < row.size(); ++i)
    sum[i] += factor * row[i];
}

/// `dtype` is a float type.
inline double rounded(double value, DType dtype) {
  if (dtype == DType::f64)
    return value;
  if (dtype == DType::f32)
    return static_cast<float>(value);
  if (dtype == DType::e4m3)
    return static_cast<float>(Float8(value));
  return dtype == DType::f16 ? static_cast<float>(Float16(value))
                             : static_cast<float>(BFloat16(value));
}

} // namespace kiln::reference
