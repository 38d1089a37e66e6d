#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// `lhs * rhs + addend`, in MMAs that `multiplier` has. `addend` may be null.
mlir::Value importProduct(mlir::ImplicitLocOpBuilder &b, ir::Multiplier multiplier,
                          ir::TileType type, mlir::Value lhs, mlir::Value rhs, mlir::Value addend);

} // namespace kiln::compiler
