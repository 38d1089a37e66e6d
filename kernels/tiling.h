#pragma once

// The arithmetic with which kernels cut their tensors into tiles.

#include <kiln/loops.h>

namespace kiln::kernels {

/// It takes integers on the host as well as traced ones.
template <class Integer>
auto ceil_divide(const Integer &a, int b) {
  return (a + (b - 1)) / b;
}

/// The shape of a Global of [batch, heads, length, `dim`].
inline Dims by_heads(int64_t dim) { return {dynamic, dynamic, dynamic, dim}; }

/// The columns of a head of `dim`, padded to a multiple. A load gives zeros for the padding.
inline Range padded(int dim, int multiple) { return {0, ceil_divide(dim, multiple) * multiple}; }

/// How many products an MMA sums at a time.
constexpr int mma_depth(DType dtype) { return dtype == DType::e4m3 ? 32 : 16; }

/// The f32 tile of `element(row, column)`.
template <class Element>
Tile tabulate(const Range &rows, const Range &columns, const Element &element,
              Where where = Where::current()) {
  const auto at = [&](Float, Int row, Int column) { return element(row, column); };
  return map_at(rows.first, columns.first, zeros(rows.size, columns.size, where), at, where);
}

/// The f32 column of `element(row)`.
template <class Element>
Tile tabulate(const Range &rows, const Element &element, Where where = Where::current()) {
  return tabulate(rows, {0, 1}, [&](Int row, Int) { return element(row); }, where);
}

} // namespace kiln::kernels
