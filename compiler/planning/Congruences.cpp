#include "compiler/planning/Congruences.h"

#include "compiler/analysis/LinearForm.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void splitCongruences(Operation *root) {
  IntegerRanges ranges;
  auto isSmall = [&](Value value) { return ranges.get(value).isWithin(kLinearLimit); };
  root->walk([&](arith::CmpIOp comparison) {
    using enum arith::CmpIPredicate;
    auto remainder = comparison.getLhs().getDefiningOp<FloorModOp>();
    if (!remainder || !isZeroInteger(comparison.getRhs()) ||
        !llvm::is_contained({eq, ne}, comparison.getPredicate()))
      return;
    auto magnitude = remainder.getLhs().getDefiningOp<math::AbsIOp>();
    Value dividend = magnitude ? magnitude.getOperand() : remainder.getLhs();
    auto difference = dividend.getDefiningOp<arith::SubIOp>();
    if (!difference || !dividend.getType().isInteger(64) ||
        !llvm::all_of(difference.getOperands(), isSmall))
      return;
    ImplicitLocOpBuilder b(remainder.getLoc(), comparison);
    for (auto [side, operand] : llvm::enumerate(difference.getOperands()))
      comparison.setOperand(side, FloorModOp::create(b, operand, remainder.getRhs()));
  });
}

} // namespace kiln::compiler
