#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// Rewrites `(a - b) % n == 0`, or the same test of `|a - b|`, as `a % n == b % n`. Intervals
/// cannot bound the difference's remainder, whereas each side's remainder is a single number over a
/// tile of one residue class.
void splitCongruences(mlir::Operation *root);

} // namespace kiln::compiler
