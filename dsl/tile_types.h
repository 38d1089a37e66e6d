#pragma once

#include "dsl/fail.h"
#include "dsl/node.h"

#include <kiln/tile.h>

namespace kiln::trace {

inline void check_tile_dtype(DType dtype, Where where) {
  if (widened(dtype) != DType::f32)
    fail_at(where, "tiles hold e4m3, f16, bf16 or f32, not ", name_of(dtype),
            "; read other types from a Table");
}

inline int checked_tile_extent(int extent, Where where) {
  constexpr int max_tile_extent = 1024;
  if (extent < 1 || extent > max_tile_extent)
    fail_at(where, "a tile has 1 to ", max_tile_extent, " rows and columns, not ", extent);
  return extent;
}

inline Type tile_type(int rows, int columns, DType dtype, Where where) {
  check_tile_dtype(dtype, where);
  return Type::tile(checked_tile_extent(rows, where), checked_tile_extent(columns, where), dtype);
}

/// A map with any result type. A tile of i32 is made of Ints, and any other of Floats.
Tile map_to(Type type, std::initializer_list<Tile> tiles, const detail::ScalarBody &element,
            Where where);

/// The row (axis 0) or column of the element that a map computes, in a tile that starts at `first`.
Int position_in_map(const Int &first, int64_t axis, Where where);

} // namespace kiln::trace
