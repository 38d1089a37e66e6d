#pragma once

#include "kernels/tiling.h"

#include <algorithm>
#include <compare>

namespace kiln::kernels {

constexpr int slot_tile_m = 64;
constexpr int64_t most_slots = INT32_MAX;

/// The dims are fixed, since only whole rows of a known width are stored a sector at a time.
struct SlotClass {
  DType from, to, slots;
  int dim;
  int v_dim; ///< 0 without values.
  bool has_k_scales, has_v_scales;

  /// e4m3 is stored a byte at a time, so more blocks share its rows.
  int tile_n() const { return to == DType::e4m3 ? 64 : 256; }
  int column_tiles() const { return ceil_divide(std::max(dim, v_dim), tile_n()); }

  auto operator<=>(const SlotClass &) const = default;
};

/// Traces the kernel that copies each token of "new_k" and "new_v" to its slot in "k" and "v".
void fill_slots(const SlotClass &shape);

} // namespace kiln::kernels
