#pragma once

// Copying and moving the scalar code in Kiln's regions.

#include "compiler/support/Scalar.h"

#include "mlir/IR/IRMapping.h"

namespace kiln::compiler {

/// Copies `block` to the insertion point with its arguments replaced, and returns what it yields.
llvm::SmallVector<mlir::Value> inlineBlock(mlir::OpBuilder &b, mlir::Block &block,
                                           mlir::ValueRange arguments, mlir::IRMapping &mapping);
llvm::SmallVector<mlir::Value> inlineBlock(mlir::OpBuilder &b, mlir::Block &block,
                                           mlir::ValueRange arguments);

/// Copies just the ops within `scope` that `value` needs and that `mapping` does not yet cover.
mlir::Value cloneSlice(mlir::OpBuilder &b, mlir::Value value, mlir::Region &scope,
                       mlir::IRMapping &mapping);

llvm::SmallVector<mlir::Value> lookUp(mlir::ValueRange values, const mlir::IRMapping &mapping);

/// The first op of its own block that uses `value`, or holds one that does. Null if there is none.
mlir::Operation *findFirstUser(mlir::Value value);

/// The tile and the column of factors, if all that `map` does is to multiply them.
std::optional<std::pair<mlir::Value, mlir::Value>> matchRowScaling(ir::MapOp map);

/// Whether `op` is a branch that gives only a matrix of booleans, as kiln-separate-masks makes.
bool findsMask(mlir::Operation *op);

/// Whether the scalar op `op` reads a table of the user's, or the plan's marks of one.
inline bool readsTable(mlir::Operation *op) {
  return mlir::isa<ir::LookupOp, ir::ContainsOp, ir::PlanLookupOp>(op);
}

/// The operands of `op`, and the values from outside that its regions use.
llvm::SetVector<mlir::Value> getInputs(mlir::Operation *op);

/// The tiles and softmax states among the results of `op` and the arguments of its regions.
llvm::SmallVector<mlir::Value> listDefinedTiles(mlir::Operation *op);

/// Replaces `tiles` with a `kiln.cursor`. `findNext` emits its body with `b`.
void replaceWithCursor(mlir::ImplicitLocOpBuilder &b, ir::VisibleTilesOp tiles,
                       llvm::function_ref<llvm::SmallVector<mlir::Value>(Scalar from)> findNext);

/// Moves `op`, and the pure ops that it needs, to just before `place` in the same block, if it is
/// not earlier already. Returns whether it now is.
bool hoistBefore(mlir::Operation *op, mlir::Operation *place);

/// Moves each scalar op and each map over one column out of every region that its inputs allow.
/// These ops are total, so running one that a branch would have skipped is harmless.
void hoistInvariants(mlir::Operation *kernel);

} // namespace kiln::compiler
