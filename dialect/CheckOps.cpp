#include "dialect/Verifiers.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

LogicalResult CheckedOp::verify() {
  if (getDetails().size() > kMaxDetails)
    return emitOpError("takes at most ") << kMaxDetails << " details";
  return success();
}

OpFoldResult CheckedOp::fold(FoldAdaptor) {
  return matchPattern(getWrong(), m_Zero()) ? getValue() : OpFoldResult();
}

void CheckedOp::inferResultRanges(ArrayRef<ConstantIntRanges> operands, SetIntRangeFn setRange) {
  setRange(getResult(), operands.front());
}

LogicalResult FindFirstOp::verifyRegions() {
  Builder b(*this);
  return success(succeeded(verifySignature(*this, getPredicate(), b.getI32Type(), b.getI1Type())) &&
                 succeeded(verifyScalarFunction(*this, getPredicate())));
}
