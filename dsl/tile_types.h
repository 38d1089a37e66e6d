#pragma once

#include "dsl/fail.h"
#include "dsl/node.h"

#include <kiln/tile.h>

namespace kiln::trace {

inline void check_tile_dtype(DType dtype, Where where) {
  if (dtype == DType::i64 || dtype == DType::f64)
    fail_at(where, "tiles hold e4m3, f16, bf16, f32, i8, i32 or booleans, not ", name_of(dtype),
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

/// What a function takes an element or a scalar of `dtype` as.
constexpr detail::ScalarType scalar_type_of(DType dtype) {
  using enum detail::ScalarType;
  return dtype == DType::boolean ? boolean : widened(dtype) == DType::i64 ? integer : real;
}

/// `detail::trace_function`, for a result that may have whichever type the body returns.
detail::TracedBody trace_body(std::string_view role, std::optional<detail::ScalarType> result,
                              std::span<const detail::ScalarType> arguments,
                              const detail::ScalarBody &body, Where where);

/// A scalar as the same or a wider type: a Bool widens to an Int, and either to a Float.
Value widen(const Value &scalar, detail::ScalarType type, Where where);

/// A map with any result type. Its function takes and returns scalars of `scalar_type_of`.
Tile map_to(Type type, const std::vector<Tile> &tiles, const detail::ScalarBody &element,
            Where where);

/// The row (axis 0) or column of the element that a map computes, in a tile that starts at `first`.
Int position_in_map(const Int &first, int64_t axis, Where where);

} // namespace kiln::trace
