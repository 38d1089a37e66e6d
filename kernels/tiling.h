#pragma once

// The arithmetic with which kernels cut their tensors into tiles.

#include <kiln/loops.h>

namespace kiln::kernels {

/// Every tile of columns that a loop visits starts at a multiple of this.
constexpr int tile_alignment = 16;

/// It takes integers on the host as well as traced ones.
template <class Integer>
auto ceil_divide(const Integer &a, int b) {
  return (a + (b - 1)) / b;
}

/// a / b, for a count and a divisor of at least 1 that fit 32 bits. It compiles to far less code
/// than a general 64-bit division.
inline Int quotient(const Int &a, const Int &b) {
  return clamp(a, 0, INT32_MAX) / clamp(b, 1, INT32_MAX);
}

/// The shape of a Global of [batch, heads, length, `dim`].
inline Dims by_heads(int64_t dim) { return {dynamic, dynamic, dynamic, dim}; }

/// The columns of a head of `dim`, padded to a multiple. A load gives zeros for the padding.
inline Range padded(int dim, int multiple) { return {0, ceil_divide(dim, multiple) * multiple}; }

/// A result wider than this does not fit the registers, and is computed in pieces of its columns.
constexpr int widest_piece = 256;
/// In f32, each product needs registers of its own beside the sum.
constexpr int count_pieces(int dim, DType dtype) {
  return ((dtype == DType::f32 ? 2 * dim : dim) + widest_piece - 1) / widest_piece;
}

/// How many products an MMA sums at a time.
constexpr int mma_depth(DType dtype) { return dtype == DType::e4m3 ? 32 : 16; }

} // namespace kiln::kernels
