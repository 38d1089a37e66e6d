#pragma once

#include "attention/reference/elements.h"

#include <kiln/attention.h>

#include <cmath>

namespace kiln::reference {

/// The arithmetic of the exact algorithm, which is f64, or of the *plain* one, which rounds the
/// result of each step to the dtype. The plain one sums in f32, which matters only if the dtype is
/// f32 too.
struct Arithmetic {
  static Arithmetic plain(const AttentionArguments &call) {
    return {call.out.dtype(), call.out.dtype() == DType::f32 && call.allow_tf32};
  }

  double round(double value) const { return rounded(value, dtype); }

  DType sum_dtype() const { return dtype == DType::f32 ? dtype : DType::f64; }

  double dot(std::span<const double> a, std::span<const double> b) const {
    if (dtype != DType::f32)
      return reference::dot(a, b);
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i)
      sum = round(sum + operand(a[i]) * operand(b[i]));
    return sum;
  }

  /// One term of a matrix product.
  void add_scaled(std::span<double> sum, double factor, std::span<const double> row) const {
    if (dtype != DType::f32)
      return reference::add_scaled(sum, factor, row);
    for (size_t i = 0; i < row.size(); ++i)
      sum[i] = round(sum[i] + operand(factor) * operand(row[i]));
  }

  DType dtype = DType::f64;
  bool is_tf32 = false; ///< Whether products take only 11 bits of each operand.

private:
  double operand(double value) const {
    if (!is_tf32)
      return value;
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    return std::ldexp(rounded(fraction, DType::f16), exponent);
  }
};

} // namespace kiln::reference
