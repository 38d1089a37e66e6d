#pragma once

// Rules that several ops share, mostly a sequential op and its asynchronous twin.

#include "dialect/Dialect.h"

namespace kiln::ir {

/// The single block of `region` takes `arguments` and ends by yielding `results`.
mlir::LogicalResult verifySignature(mlir::Operation *op, mlir::Region &region,
                                    mlir::TypeRange arguments, mlir::TypeRange results);

/// `region` computes only with scalars, and has no side effects.
mlir::LogicalResult verifyScalarFunction(mlir::Operation *op, mlir::Region &region);

/// `region` is a scalar function from a row and a column to a boolean.
mlir::LogicalResult verifyPredicate(mlir::Operation *op, mlir::Region &region);

/// `tile` can be copied to or from `tensor` at `offsets`.
mlir::LogicalResult verifyTileAccess(mlir::Operation *op, GlobalType tensor,
                                     mlir::ValueRange offsets, TileType tile);
mlir::LogicalResult verifyStore(mlir::Operation *op, GlobalType tensor, mlir::ValueRange offsets,
                                TileType tile, bool adds);

/// `window` is null or lies within `tile`. For `verifyCorner`, it must also start at (0, 0).
mlir::LogicalResult verifyWindow(mlir::Operation *op, WindowAttr window, TileType tile);
mlir::LogicalResult verifyCorner(mlir::Operation *op, WindowAttr window, TileType tile);

/// `input` broadcasts to the shape of `result` without moving between threads.
mlir::LogicalResult verifyBroadcast(mlir::Operation *op, TileType input, TileType result);

/// `slot` is the unswizzled shared form of the row or column `vector`, perhaps as a row.
mlir::LogicalResult verifyStagedVector(mlir::Operation *op, TileType vector, TileType slot);
mlir::LogicalResult verifyExchangedMatrix(mlir::Operation *op, TileType matrix, TileType slot);
mlir::LogicalResult verifyDeposit(mlir::Operation *op, TileType matrix, TileType slot);
mlir::LogicalResult verifyRescale(mlir::Operation *op, TileType tile, TileType factors);

/// `channel` carries `count` scalars at a time.
mlir::LogicalResult verifyMessage(mlir::Operation *op, ChannelType channel, int64_t count);

mlir::LogicalResult verifyMatrixProduct(mlir::Operation *op, TileType lhs, bool transposeLhs,
                                        TileType rhs, bool transposeRhs, TileType result);

template <typename Op>
mlir::LogicalResult verifyMatrixProduct(Op op, TileType result) {
  for (auto [operand, window] : {std::pair(op.getLhs().getType(), op.getLhsWindowAttr()),
                                 std::pair(op.getRhs().getType(), op.getRhsWindowAttr())}) {
    if (window && operand.getLayout() && !operand.isShared())
      return op.emitOpError("takes a window only of an operand in shared memory");
    if (mlir::failed(verifyWindow(op, window, operand)))
      return mlir::failure();
  }
  return verifyMatrixProduct(op, op.getLhsPart(), op.getTransposeLhs(), op.getRhsPart(),
                             op.getTransposeRhs(), result);
}

} // namespace kiln::ir
