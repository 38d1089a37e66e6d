#include "dialect/Verifiers.h"

#include "dialect/Layout.h"

using namespace mlir;

namespace kiln::ir {

LogicalResult verifySignature(Operation *op, Region &region, TypeRange arguments,
                              TypeRange results) {
  if (!llvm::equal(region.getArgumentTypes(), arguments))
    return op->emitOpError("expects its region to take (") << arguments << ")";
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), results))
    return op->emitOpError("expects its region to yield (") << results << ")";
  return success();
}

LogicalResult verifyScalarFunction(Operation *op, Region &region) {
  auto isScalar = [](Type type) { return type.isIntOrFloat(); };
  for (Operation &inner : region.front())
    if (!isa<FindFirstOp, VisibleTilesOp>(inner) &&
        (!isMemoryEffectFree(&inner) || inner.getNumRegions() != 0 ||
         !llvm::all_of(inner.getResultTypes(), isScalar)))
      return op->emitOpError("may hold only pure scalar ops, not ") << inner.getName();
  return success();
}

LogicalResult verifyPredicate(Operation *op, Region &region) {
  Builder b(op);
  return success(
      succeeded(verifySignature(op, region, {b.getI32Type(), b.getI32Type()}, b.getI1Type())) &&
      succeeded(verifyScalarFunction(op, region)));
}

LogicalResult verifyTileAccess(Operation *op, GlobalType tensor, ValueRange offsets,
                               TileType tile) {
  if (tensor.getRank() < 2)
    return op->emitOpError("needs a tensor with at least two dimensions");
  if (std::ssize(offsets) != tensor.getRank())
    return op->emitOpError("needs ") << tensor.getRank() << " offsets, but has " << offsets.size();
  if (tensor.getElementType() != tile.getElementType())
    return op->emitOpError("cannot copy between a tensor of ")
           << tensor.getElementType() << " and a tile of " << tile.getElementType();
  return success();
}

LogicalResult verifyStore(Operation *op, GlobalType tensor, ValueRange offsets, TileType tile,
                          bool adds) {
  if (adds && !tile.getElementType().isF32())
    return op->emitOpError("adds only f32");
  return verifyTileAccess(op, tensor, offsets, tile);
}

LogicalResult verifyWindow(Operation *op, WindowAttr window, TileType tile) {
  if (window && !window.getEnd().isWithin(tile.getShape()))
    return op->emitOpError("has a window that reaches past ") << tile;
  return success();
}

LogicalResult verifyCorner(Operation *op, WindowAttr window, TileType tile) {
  if (getFirst(window) != Offset())
    return op->emitOpError("needs a window that starts at 0, 0");
  return verifyWindow(op, window, tile);
}

LogicalResult verifyBroadcast(Operation *op, TileType input, TileType result) {
  for (Axis axis : {Axis::Row, Axis::Column})
    if (input.getExtent(axis) != 1 && input.getExtent(axis) != result.getExtent(axis))
      return op->emitOpError("cannot broadcast ") << input << " to " << result;
  DistributedAttr needed;
  if (DistributedAttr layout = result.getDistribution())
    needed = projectLayout(layout, input.getRows(), input.getColumns());
  if (input.getLayout() != needed)
    return op->emitOpError("would have to move ") << input << " between threads to get " << result;
  return success();
}

LogicalResult verifyStagedVector(Operation *op, TileType vector, TileType slot) {
  auto linear = SharedAttr::get(op->getContext(), 0);
  auto row =
      TileType::get(1, vector.getRows() * vector.getColumns(), vector.getElementType(), linear);
  if ((vector.getRows() != 1 && vector.getColumns() != 1) ||
      (slot != vector.withLayout(linear) && slot != row))
    return op->emitOpError("expects a vector and its unswizzled shared form");
  return success();
}

/// What an MMA sums these elements in, or null if it cannot multiply them.
static Type getSumType(Type element) {
  Builder b(element.getContext());
  if (element.isInteger(8))
    return b.getI32Type();
  return isa<FloatType>(element) && !element.isF64() ? b.getF32Type() : Type();
}

LogicalResult verifyExchangedMatrix(Operation *op, TileType matrix, TileType slot) {
  if (!getSumType(matrix.getElementType()) ||
      slot != matrix.withLayout(SharedAttr::get(op->getContext(), kPanelBytes)))
    return op->emitOpError("expects an MMA's operand and its swizzled shared form");
  return success();
}

LogicalResult verifyDeposit(Operation *op, TileType matrix, TileType slot) {
  if (matrix.withLayout({}) != slot.withLayout({}) || !isa<FloatType>(slot.getElementType()))
    return op->emitOpError("expects a matrix of floats and its form in tensor memory");
  return success();
}

LogicalResult verifyRescale(Operation *op, TileType tile, TileType factors) {
  if (factors.getColumns() != 1 || !factors.getElementType().isF32() ||
      !tile.getElementType().isF32())
    return op->emitOpError("multiplies an f32 tile by one column of f32");
  if (tile.getTensorMemory())
    return verifyBroadcast(op, factors.withLayout({}), tile.withLayout({}));
  return verifyBroadcast(op, factors, tile);
}

LogicalResult verifyMessage(Operation *op, ChannelType channel, int64_t count) {
  TileType words = getMessageType(op->getContext(), count);
  if (channel.getSlot() != words)
    return op->emitOpError("needs a channel whose slots are ") << words;
  return success();
}

LogicalResult verifyMatrixProduct(Operation *op, TileType lhs, bool transposeLhs, TileType rhs,
                                  bool transposeRhs, TileType result) {
  Type element = lhs.getElementType();
  if (rhs.getElementType() != element || result.getElementType() != getSumType(element))
    return op->emitOpError("multiplies two tiles of one float type into f32, or of i8 into i32");
  if (element.isInteger() && result.getTensorMemory())
    return op->emitOpError("cannot sum integers in tensor memory");

  auto shapeOf = [](TileType tile, bool transposed) {
    return transposed ? tile.getShape().transposed() : tile.getShape();
  };
  Offset a = shapeOf(lhs, transposeLhs);
  Offset b = shapeOf(rhs, transposeRhs);
  if (a.column != b.row || shapeOf(result, false) != Offset{a.row, b.column})
    return op->emitOpError("cannot multiply ")
           << a.row << 'x' << a.column << " by " << b.row << 'x' << b.column << " into "
           << result.getRows() << 'x' << result.getColumns();

  if (result.getLayout() && (!rhs.isShared() || (transposeLhs && !lhs.isShared())))
    return op->emitOpError("reads its right operand, and a transposed one, from shared memory");
  if (result.getTensorMemory() ? lhs.isInRegisters() : bool(lhs.getTensorMemory()))
    return op->emitOpError("cannot mix registers and tensor memory");
  return success();
}

} // namespace kiln::ir
