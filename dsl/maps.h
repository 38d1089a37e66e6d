#pragma once

#include "dsl/node.h"

#include <kiln/tile.h>

namespace kiln::trace {

/// A map with any result type. A tile of i32 is made of Ints, and any other of Floats.
Tile map_to(Type type, std::initializer_list<Tile> tiles, const detail::ScalarBody &element,
            Where where);

/// The row (axis 0) or column of the element that a map computes, in a tile that starts at `first`.
Int position_in_map(const Int &first, int64_t axis, Where where);

} // namespace kiln::trace
