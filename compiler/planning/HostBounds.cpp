#include "compiler/planning/HostBounds.h"

#include "compiler/analysis/IntegerRanges.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

bool isHostComputable(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return isa<KernelOp>(value.getParentBlock()->getParentOp());
  return isa<arith::ConstantOp, ExtentOp>(op) ||
         (isa<arith::ExtSIOp, arith::TruncIOp, arith::AddIOp, arith::SubIOp, arith::MulIOp,
              arith::MinSIOp, arith::MaxSIOp, FloorDivOp, arith::DivUIOp>(op) &&
          llvm::all_of(op->getOperands(), isHostComputable));
}

static std::optional<Scalar> emitBound(ImplicitLocOpBuilder &b, Value value, bool isUpper,
                                       IntegerRanges &ranges) {
  if (isHostComputable(value))
    return Scalar(b, value).toI64();
  Operation *op = value.getDefiningOp();
  if (auto loop = dyn_cast<WorkLoopOp>(value.getParentBlock()->getParentOp()); loop && !op)
    return isUpper ? emitBound(b, loop.getCounts()[cast<BlockArgument>(value).getArgNumber()],
                               isUpper, ranges)
                   : constantI64(b, 0);
  if (isa_and_present<arith::ExtSIOp, arith::TruncIOp>(op))
    return emitBound(b, op->getOperand(0), isUpper, ranges);
  if (!isa_and_present<arith::MinSIOp, arith::MaxSIOp, arith::SelectOp, arith::AddIOp,
                       arith::SubIOp, arith::MulIOp, FloorDivOp>(op))
    return std::nullopt;

  Value lhs = op->getOperand(op->getNumOperands() - 2);
  Value rhs = op->getOperands().back();
  std::optional<Scalar> x = emitBound(b, lhs, isUpper, ranges);
  std::optional<Scalar> y = emitBound(b, rhs, isUpper != isa<arith::SubIOp>(op), ranges);
  // Either operand bounds a minimum from above, and a maximum from below.
  bool eitherBounds = isUpper ? isa<arith::MinSIOp>(op) : isa<arith::MaxSIOp>(op);
  if (!x || !y)
    return eitherBounds ? (x ? x : y) : std::nullopt;

  if (isa<arith::MinSIOp, arith::MaxSIOp, arith::SelectOp>(op))
    return isUpper == eitherBounds ? min(*x, *y) : max(*x, *y);
  if (isa<arith::AddIOp>(op))
    return *x + *y;
  if (isa<arith::SubIOp>(op))
    return *x - *y;
  if (isa<arith::MulIOp>(op) && ranges.get(lhs).min >= 0 && ranges.get(rhs).min >= 0)
    return max(*x, 0) * max(*y, 0);
  if (isa<FloorDivOp>(op) && isHostComputable(rhs) && ranges.get(rhs).min > 0)
    return floorDiv(*x, *y);
  return std::nullopt;
}

std::optional<Scalar> emitHostBound(ImplicitLocOpBuilder &b, Value value) {
  IntegerRanges ranges;
  return emitBound(b, value, /*isUpper=*/true, ranges);
}

} // namespace kiln::compiler
