#pragma once

#include <kiln/boxes.h>

namespace kiln::kernels {

/// How a call's pairs are cut into tiles, where its mask makes another way cheaper than the usual.
struct MaskTiling {
  /// The order in which queries and keys are taken, or empty for the one in which they are stored.
  /// The call must be a plain batch with as many of each, and they must fill the grid's layers.
  Boxes order = {};
  bool has_gaps = false;
  /// The most columns that a tile should have, or 0.
  int widest = 0;
  /// Whether the tiles are too many for a plan to have bits for each.
  bool is_long = false;

  bool operator==(const MaskTiling &) const = default;
};

} // namespace kiln::kernels
