#pragma once

// The host allocates a plan before any kernel runs, so it cannot use a size that is read from a
// table. It uses an upper bound instead, such as `room` for `min(room, count[0])`.

#include "compiler/support/Scalar.h"

namespace kiln::compiler {

/// Whether an integer of a kernel is one that `kiln.plan_size` may use.
bool isHostComputable(mlir::Value value);

/// Emits an i64 that the host can compute, and that is at least `value` unless some op wraps. It
/// looks through work indices, min, max, select, sums, differences, products of terms that are not
/// negative, and quotients by what the host knows to be positive.
std::optional<Scalar> emitHostBound(mlir::ImplicitLocOpBuilder &b, mlir::Value value);

} // namespace kiln::compiler
