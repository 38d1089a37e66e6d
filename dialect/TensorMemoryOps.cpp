#include "dialect/Dialect.h"
#include "dialect/Layout.h"
#include "dialect/Verifiers.h"

using namespace mlir;
using namespace kiln::ir;

LogicalResult IssueOp::verify() { return verifyMatrixProduct(*this, getSum().getType()); }

LogicalResult LendOp::verify() {
  if (!getChannel().getType().getSlot().getTensorMemory())
    return emitOpError("needs a channel of tensor memory");
  return success();
}

LogicalResult SwapOp::verify() {
  TileType slot = getSlot().getType();
  TileType tile = getTile().getType();
  if (tile.getRows() != slot.getRows() ||
      tile.getColumns() * getElementBytes(tile.getElementType()) >
          4 * slot.getTensorMemory().getWidth())
    return emitOpError("needs a tile with the slot's rows that fits its columns");
  return verifyDeposit(*this, getType(), slot);
}

LogicalResult CorrectOp::verify() {
  return verifyRescale(*this, getSlot().getType(), getFactors().getType());
}
