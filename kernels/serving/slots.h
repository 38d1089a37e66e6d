#pragma once

#include <kiln/dtype.h>

#include <compare>

namespace kiln::kernels {

constexpr int slot_tile_m = 64, widest_slot_tile = 256;

/// The dims are fixed, since only whole rows of a known width are stored a sector at a time.
struct SlotClass {
  DType from, to, slots;
  int64_t dim;
  int64_t v_dim; ///< 0 without values.
  bool has_k_scales, has_v_scales;

  auto operator<=>(const SlotClass &) const = default;
};

/// Traces the kernel that copies each token of "new_k" and "new_v" to its slot in "k" and "v".
void fill_slots(const SlotClass &shape);

} // namespace kiln::kernels
