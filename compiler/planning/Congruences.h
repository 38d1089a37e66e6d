#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// Rewrites `(a - b) % n == 0`, also of the magnitude, as `a % n == b % n`. No interval follows the
/// difference's remainder, whereas each side's is one number over a tile of one residue class.
void splitCongruences(mlir::Operation *root);

} // namespace kiln::compiler
