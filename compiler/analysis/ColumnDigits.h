#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// Whether a thread computes `value` for all its columns of the map in a few instructions. That is
/// so if it reads no table, and most of it follows only some bits of the column: each bit that a
/// thread's registers do not span halves the number of distinct values.
bool followsFewDigits(ir::MapOp map, mlir::Value value);

} // namespace kiln::compiler
