#pragma once

// `kiln::quantize` reads "x" twice: one kernel finds the largest magnitudes, and one divides by
// their scales.

#include <kiln/dtype.h>

#include <compare>

namespace kiln::kernels {

/// A tile's rows are one block of scales.
constexpr int quantize_tile_n = 128;

struct QuantizeClass {
  DType dtype;
  int64_t dim;
  bool hadamard;

  auto operator<=>(const QuantizeClass &) const = default;
};

/// Raises "maxima", which has the shape of the scales and starts as zeros.
void find_maxima(const QuantizeClass &shape);
/// Reads "maxima", and writes "scales" and "out".
void divide_by_scales(const QuantizeClass &shape);

} // namespace kiln::kernels
