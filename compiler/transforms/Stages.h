#pragma once

// How a tile loop is pipelined. Each op of its body has a *stage* and a place in the *order*. The
// loop runs in *rounds*: round r takes the ops in that order, each for tile r - stage.
//
//   op             stage   order      round 0   round 1   round 2   round 3
//   S = Q K          0       0          S(0)      S(1)      S(2)
//   P = softmax S    0       2          P(0)      P(1)      P(2)
//   O += P V         1       1                    O(0)      O(1)      O(2)
//
// The body's terminator stands for finding the next tile. An op of a negative stage runs before its
// tile is known to exist, and so also for one that does not.
//
// In the IR these are the attributes `stage` and `order`, which are 0 where they are missing. Ops
// of equal `order` stay as they were traced.

#include "dialect/Dialect.h"

namespace kiln::compiler {

struct Stages {
  /// Reads the attributes.
  explicit Stages(ir::TileLoopOp loop);
  void writeAttributes() const;
  static void removeAttributes(mlir::Operation *op);

  /// Why no code can follow this assignment, and an op that shows it.
  struct Obstacle {
    mlir::Operation *op;
    llvm::StringRef reason;
  };
  std::optional<Obstacle> findObstacle() const;

  mlir::Block &getBody() const { return *ir::TileLoopOp(loop).getBody(); }

  ir::TileLoopOp loop;
  llvm::SmallVector<mlir::Operation *> order;
  llvm::DenseMap<mlir::Operation *, int64_t> stageOf;
};

} // namespace kiln::compiler
