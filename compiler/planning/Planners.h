#pragma once

// The kernels that fill a plan (see Plan.h):
//
//   list        the numbers of the mask's unions
//   mark        the entries of its lists
//   summarize   the range of each column root over each column tile, then over each group
//   classify    for each row, coarse to fine: intervals decide whole groups, then single tiles, and
//               only the tiles still in doubt are evaluated element by element
//   rank        each slice's rows in order of their counts
//   gather      in place of the last two, for a plan without bits: the ranges over each region
//
// The result is exact: a tile is visible if and only if some pair in it is, and full if all are.

#include "compiler/planning/MaskFunction.h"

namespace kiln::compiler {

/// Adds the planners before the mask's kernel.
void emitPlanners(const MaskFunction &mask);

} // namespace kiln::compiler
