#pragma once

// Scratch is the shared memory through which an op moves elements between the consumers' warps. A
// kernel has one, since each such op waits for all the consumers before it writes and before it
// reads. An op that finds too little takes several rounds.

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// An op of any size can work with this much.
constexpr int64_t kSureScratchBytes = 4096;
/// Scratch holds each element in a word.
constexpr int64_t kWordBytes = 4;

struct ScratchBytes {
  int64_t least = 0;
  /// More scratch than this would save no rounds.
  int64_t most = 0;
};

/// For `op` and the ops within it, once layouts are assigned. Both are 0 if their elements stay in
/// their warps.
ScratchBytes countScratchBytes(mlir::Operation *op);

/// Whether a kernel may turn out to need any, before layouts are assigned.
bool mayNeedScratch(ir::KernelOp kernel);

/// Whether `op` or an op within it has a barrier for all the consumers.
bool waitsForConsumers(mlir::Operation *op);

/// Whether several warps hold each row of a column, as they do beside a matrix that is split by
/// columns.
bool isSharedByWarps(ir::TileType column);

} // namespace kiln::compiler
