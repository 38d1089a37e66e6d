#pragma once

// Scratch is the shared memory through which an op moves elements between the consumers' warps. A
// kernel has one, since each such op waits for all the consumers before it writes and before it
// reads. An op that finds too little takes several rounds.

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// Every op can work with this much.
constexpr int64_t kLeastScratchBytes = 4096;

/// The most that `op` or an op within it has a use for, once layouts are assigned. It is 0 if their
/// elements stay in their warps.
int64_t countScratchBytes(mlir::Operation *op);

/// Whether that may turn out to be more than 0, before layouts are assigned.
bool mayNeedScratch(ir::KernelOp kernel);

} // namespace kiln::compiler
