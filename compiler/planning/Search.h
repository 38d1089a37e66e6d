#pragma once

// A warp finds the first visible tile of a row from number `tile` on. The answer is twice that
// tile's number, plus 1 if it is full, or else -1.

#include "compiler/planning/Plan.h"

namespace kiln::compiler {

/// Scans the plan's bits, 32 groups at a time.
Scalar emitScan(const Plan &plan, Scalar row, Scalar tile);
/// Scans the other way, for the last visible tile up to number `tile`, which may be -1.
Scalar emitScanBack(const Plan &plan, Scalar row, Scalar tile);

/// A plan without bits holds only summaries, and so grows with the length and not with its square.
/// The kernel then does for each tile what the planners do for all: it descends by intervals from
/// regions to groups to tiles, and evaluates the elements of a tile that is still in doubt. So it
/// visits the same tiles.
Scalar emitSearch(const Plan &plan, Scalar tile);

} // namespace kiln::compiler
