#include "dialect/Dialect.h"

using namespace mlir;
using namespace kiln::ir;

TypedValue<GlobalType> kiln::ir::getViewed(Value tensor) {
  Operation *view = tensor.getDefiningOp();
  return cast<TypedValue<GlobalType>>(
      isa_and_present<BoxesOp, CutOp, GatherOp>(view) ? view->getOperand(0) : tensor);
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

LogicalResult BoxesOp::verify() {
  ArrayRef<int64_t> box = getBox();
  if (box.empty() || box.size() > 5 || box.size() != getGrid().size() ||
      llvm::any_of(getGrid().drop_front(), [](int64_t extent) { return extent < 1; }))
    return emitOpError("needs a grid and a box with the same 1 to 5 axes");
  auto isSize = [](int64_t size) { return llvm::isPowerOf2_64(size) && size <= 256; };
  if (!llvm::all_of(box, isSize) || std::ssize(box) - llvm::count(box, 1) > 3 ||
      llvm::product_of(box) < 16 || llvm::product_of(box) > 256)
    return emitOpError("needs a box of 16 to 256 points, in powers of two along up to three axes");
  return verifyView(*this, getTensor());
}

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
