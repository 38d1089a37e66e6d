#pragma once

// A plan without bits holds only summaries, and so grows with the length and not with its square.
// The kernel then does for each tile what the planners do for all: it descends by intervals from
// regions to groups to tiles, and evaluates the elements of a tile that is still in doubt. So it
// visits the same tiles.

#include "compiler/planning/Plan.h"

namespace kiln::compiler {

/// In the kernel, the first visible tile from number `tile` on, or -1, and whether it is full.
std::pair<Scalar, Scalar> emitSearch(const Plan &plan, Scalar tile);

} // namespace kiln::compiler
