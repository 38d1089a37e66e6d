#pragma once

// A tensor that a kernel both loads and writes is *ordered*: only the consumers touch it, and each
// access starts with a barrier among them. No pass moves such an access, or an atomic, past
// another.

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// `tensor` may also be a view of a tensor.
bool isOrdered(mlir::Value tensor);

/// Whether `op` or an op within it is an atomic, or an access to an ordered tensor.
bool hasOrderedAccess(mlir::Operation *op);

} // namespace kiln::compiler
