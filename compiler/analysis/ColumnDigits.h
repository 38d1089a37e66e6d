#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// In an MMA's result, these bits of a column come from the lane.
constexpr uint64_t kLaneBits = 0b110;

/// Whether a thread computes `value` for all its columns of the map in a few instructions. That is
/// so if it reads no table, and most of its ops depend on only a few bits of the column. An op is
/// computed once for each setting of the bits that it depends on, apart from those that the lane
/// fixes.
bool followsFewDigits(ir::MapOp map, mlir::Value value);

/// The bits of an element's column on which `value` may depend.
uint64_t findColumnBits(ir::MapOp map, mlir::Value value);

} // namespace kiln::compiler
