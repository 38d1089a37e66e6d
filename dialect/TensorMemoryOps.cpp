#include "dialect/Dialect.h"
#include "dialect/Verifiers.h"

using namespace mlir;
using namespace kiln::ir;

LogicalResult IssueOp::verify() { return verifyMatrixProduct(*this, getSum().getType()); }

LogicalResult LendOp::verify() {
  if (!getChannel().getType().getSlot().getTensorMemory())
    return emitOpError("needs a channel of tensor memory");
  return success();
}

LogicalResult CorrectOp::verify() {
  return verifyRescale(*this, getSlot().getType(), getFactors().getType());
}
