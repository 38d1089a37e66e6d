#pragma once

// The orders that a mask suggests. One that divides positions by 32 and by 1,024 may take them for
// the points of a grid of n x 32 x 32, and one that takes them modulo 4 for those of n x 4. Boxes
// of the first are neighbourhoods, and boxes of 128 x 1 in the second are residue classes.

#include "dsl/node.h"

#include <kiln/boxes.h>

namespace kiln::attention {

/// No mask's tiles are counted at a greater length.
constexpr int64_t longest_counted = int64_t{1} << 20;

/// The constants by which a mask or a score function divides positions, in rising order. Those of
/// `k / 32 % 8` are 32 and 256.
std::vector<int64_t> find_divisors(const trace::Region &function);

/// The grid whose steps are those `divisors` that divide both each other and `length`.
Dims find_grid(std::span<const int64_t> divisors, int64_t length);

/// The ways to cut such a grid into boxes, for tiles that keep `rows` tokens.
std::vector<Boxes> list_orders(const Dims &grid, int64_t length, int rows);

} // namespace kiln::attention
