#include "dialect/Dialect.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

static ConstantIntRanges getRangeFromZero(int64_t max) {
  return ConstantIntRanges::fromSigned(APInt(32, 0), APInt(32, max));
}

LogicalResult ExtentOp::verify() {
  if (getDim() >= getTensor().getType().getShape().size())
    return emitOpError("names dimension ") << getDim() << " of " << getTensor().getType();
  return success();
}

OpFoldResult ExtentOp::fold(FoldAdaptor) {
  int64_t extent = getTensor().getType().getShape()[getDim()];
  return ShapedType::isDynamic(extent) ? nullptr : IntegerAttr::get(getType(), extent);
}

void ExtentOp::inferResultRanges(ArrayRef<ConstantIntRanges>, SetIntRangeFn setRange) {
  setRange(getResult(), getRangeFromZero(kMaxExtent));
}

LogicalResult LookupOp::verify() {
  int64_t rank = getTable().getType().getRank();
  if (std::ssize(getIndices()) != rank)
    return emitOpError("needs ") << rank << " indices, but has " << getIndices().size();
  return success();
}

LogicalResult ContainsOp::verify() {
  GlobalType table = getTable().getType();
  if (!table.getElementType().isInteger() || std::ssize(getIndices()) != table.getRank())
    return emitOpError("needs a tensor of integers, and an index for each of its dimensions");
  return success();
}

static int64_t getTileExtent(IndexOp op) {
  return op->getParentOfType<MapOp>().getType().getExtent(op.getAxis());
}

OpFoldResult IndexOp::fold(FoldAdaptor) {
  return getTileExtent(*this) == 1 ? IntegerAttr::get(getType(), 0) : nullptr;
}

void IndexOp::inferResultRanges(ArrayRef<ConstantIntRanges>, SetIntRangeFn setRange) {
  setRange(getResult(), getRangeFromZero(getTileExtent(*this) - 1));
}

static APInt floorDiv(const APInt &lhs, const APInt &rhs) {
  return rhs.isZero() ? rhs : llvm::APIntOps::RoundingSDiv(lhs, rhs, APInt::Rounding::DOWN);
}

OpFoldResult FloorDivOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(getRhs(), m_One()))
    return getLhs();
  auto lhs = dyn_cast_if_present<IntegerAttr>(adaptor.getLhs());
  auto rhs = dyn_cast_if_present<IntegerAttr>(adaptor.getRhs());
  if (!lhs || !rhs)
    return nullptr;
  return IntegerAttr::get(getType(), floorDiv(lhs.getValue(), rhs.getValue()));
}

void FloorDivOp::inferResultRanges(ArrayRef<ConstantIntRanges> ranges, SetIntRangeFn setRange) {
  using llvm::APIntOps::smax;
  using llvm::APIntOps::smin;
  const ConstantIntRanges &lhs = ranges[0];
  const ConstantIntRanges &rhs = ranges[1];
  if (rhs.smin().isStrictlyPositive()) {
    APInt min = smin(floorDiv(lhs.smin(), rhs.smin()), floorDiv(lhs.smin(), rhs.smax()));
    APInt max = smax(floorDiv(lhs.smax(), rhs.smin()), floorDiv(lhs.smax(), rhs.smax()));
    setRange(getResult(), ConstantIntRanges::fromSigned(min, max));
  } else if (lhs.smin().isMinSignedValue()) {
    setRange(getResult(), ConstantIntRanges::maxRange(lhs.smin().getBitWidth()));
  } else {
    APInt magnitude = smax(lhs.smin().abs(), lhs.smax().abs());
    setRange(getResult(), ConstantIntRanges::fromSigned(-magnitude, magnitude));
  }
}

OpFoldResult FloorModOp::fold(FoldAdaptor adaptor) {
  auto lhs = dyn_cast_if_present<IntegerAttr>(adaptor.getLhs());
  auto rhs = dyn_cast_if_present<IntegerAttr>(adaptor.getRhs());
  if (rhs && (rhs.getValue().isZero() || rhs.getValue().isOne()))
    return IntegerAttr::get(getType(), 0);
  if (!lhs || !rhs)
    return nullptr;
  APInt quotient = floorDiv(lhs.getValue(), rhs.getValue());
  return IntegerAttr::get(getType(), lhs.getValue() - quotient * rhs.getValue());
}

void FloorModOp::inferResultRanges(ArrayRef<ConstantIntRanges> ranges, SetIntRangeFn setRange) {
  // The remainder has the divisor's sign and a smaller magnitude.
  const ConstantIntRanges &rhs = ranges[1];
  APInt zero = APInt::getZero(rhs.smin().getBitWidth());
  APInt min = rhs.smin().isNegative() ? rhs.smin() + 1 : zero;
  APInt max = rhs.smax().isStrictlyPositive() ? rhs.smax() - 1 : zero;
  setRange(getResult(), ConstantIntRanges::fromSigned(min, max));
}
