#include "dialect/Dialect.h"
#include "dialect/Verifiers.h"

using namespace mlir;
using namespace kiln::ir;

LogicalResult ForwardOp::verify() {
  return verifyMessage(*this, getChannel().getType(), std::ssize(getValues()));
}

LogicalResult StageOp::verify() {
  return verifyStagedVector(*this, getVector().getType(), getType());
}

LogicalResult ExchangeOp::verify() {
  auto verifyTypes =
      getTile().getType().getColumns() == 1 ? verifyStagedVector : verifyExchangedMatrix;
  return verifyTypes(*this, getTile().getType(), getType());
}

LogicalResult DepositOp::verify() { return verifyDeposit(*this, getTile().getType(), getType()); }

LogicalResult ReadOp::verify() {
  TileType source = getSource().getType();
  TileType result = getType();
  int64_t rows = getDiagonals() ? 1 : result.getRows();
  int64_t columns = result.getColumns() + (getDiagonals() ? result.getRows() - 1 : 0);
  if (getTransposed()) {
    if (!source.isSwizzled() || getDiagonals())
      return emitOpError("can transpose only a swizzled matrix");
    std::swap(rows, columns);
  }
  if (source.getElementType() != result.getElementType() || source.getRows() < rows ||
      source.getColumns() < columns)
    return emitOpError("needs a source of at least ")
           << rows << 'x' << columns << " elements of " << result.getElementType();
  return success();
}

MapOp ReadOp::getFusedMap() {
  auto map = getResult().hasOneUse() ? dyn_cast<MapOp>(*getResult().user_begin()) : nullptr;
  bool fuses = map && map->getBlock() == (*this)->getBlock() && getSource().getType().isShared();
  auto isMma = [](Operation &op) { return isa<MmaOp, AsyncMmaOp>(op); };
  return fuses && std::none_of((*this)->getIterator(), map->getIterator(), isMma) ? map : nullptr;
}
