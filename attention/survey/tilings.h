#pragma once

// Counts the work that a mask leaves in each order that it suggests (see grids.h), and with tiles
// of each width. The count is of a sample of the rows of tiles.

#include "kernels/batch.h"

#include <kiln/bindings.h>

#include <map>

namespace kiln::attention {

/// The pairs of a square call, and the tiles that a kernel usually cuts them into.
struct TiledPairs {
  int64_t batch, heads, length;
  kernels::Side kept; ///< The side whose tokens are a tile's rows.
  int rows, columns;
};

/// Tilings by their work, as a share of the usual tiling's.
using Tilings = std::multimap<double, kernels::MaskTiling>;

/// With `gain`, the result is empty unless the usual tiling's work is known exactly, and enough of
/// its tiles are partial that the work could shrink by that factor.
Tilings count_tilings(const Mask &mask, const TiledPairs &pairs, const Dims &grid,
                      const Bindings &bindings, std::optional<double> gain);

/// Whether each aligned block of `block` keys has one that its own query sees.
bool shows_every_block(const Mask &mask, const TiledPairs &pairs, int block,
                       const Bindings &bindings);

} // namespace kiln::attention
