#include "dialect/Dialect.h"

using namespace mlir;
using namespace kiln::ir;

TypedValue<GlobalType> kiln::ir::getViewed(Value tensor) {
  Operation *view = tensor.getDefiningOp();
  return cast<TypedValue<GlobalType>>(isa_and_present<CutOp, GatherOp>(view) ? view->getOperand(0)
                                                                             : tensor);
}

static LogicalResult verifyView(Operation *op, TypedValue<GlobalType> tensor) {
  if (getViewed(tensor) != tensor || tensor.getType().getRank() < 2)
    return op->emitOpError("needs a whole tensor with at least two dimensions");
  if (!llvm::all_of(op->getUsers(),
                    llvm::IsaPred<LoadOp, DirectLoadOp, StoreOp, AsyncCopyOp, AsyncStoreOp>))
    return op->emitOpError("is only for loads and stores");
  return success();
}

LogicalResult CutOp::verify() { return verifyView(*this, getTensor()); }

LogicalResult GatherOp::verify() {
  GlobalType tensor = getTensor().getType();
  TileType ends = getEnds().getType();
  if (std::ssize(getIndices()) != tensor.getRank() - 1 || !ends.getElementType().isInteger(32) ||
      llvm::any_of(getIndices().getTypes(), [&](Type type) { return type != ends; }))
    return emitOpError("needs ") << tensor.getRank() - 1
                                 << " indices and the ends, all alike in i32";
  if (getType() != getGatheredType(tensor))
    return emitOpError("gives ") << getGatheredType(tensor);
  return verifyView(*this, getTensor());
}

GlobalType kiln::ir::getGatheredType(GlobalType tensor) {
  return GlobalType::get({ShapedType::kDynamic, tensor.getShape().back()}, tensor.getElementType());
}
