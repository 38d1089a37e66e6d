#pragma once

#include <kiln/tile.h>
#include <kiln/variant.h>

namespace kiln::kernels {

/// Says which (query, key) pair each element of a tile of scores stands for.
struct Positions {
  /// The tile of `element(value, Position)`, for a tile that covers `columns`.
  template <class Element>
  Tile map_pairs(const Range &columns, const Tile &tile, const Element &element,
                 Where where = Where::current()) const {
    const auto at_pair = [&](Float x, Int row, Int column) { return element(x, at(row, column)); };
    return map_at(first_row, columns.first, tile, at_pair, where);
  }

  Int first_row;
  std::function<Position(const Int &row, const Int &column)> at;
};

} // namespace kiln::kernels
