// Arithmetic on every element of a tile competes with the softmax for issue slots, so factors that
// do not vary by element are merged:
//
//   x / u  ->  x * (1 / u)        (x * u) * v  ->  x * (u * v)
//
// and a positive constant factor just before a softmax step joins the scale in its exponent. A soft
// cap, 50 * tanh(s * scale / 50), comes down to one multiplication and the tanh. A rule may change
// the last bits, so none touches a value that reaches a decision or is computed from positions
// alone. Nor are factors moved past a value that may hold a huge fill, such as -1e9 for a hidden
// pair: its last bit outweighs a whole softmax, and another order of factors may overflow.

#include "compiler/analysis/Variance.h"
#include "compiler/support/Precision.h"
#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_FOLDSCALES
#include "compiler/transforms/Passes.h.inc"

namespace {

/// `element * factor`, where only the first varies by element.
struct Scaled {
  Value element;
  Value factor;
};

bool isSmallConstant(Value value) {
  APFloat constant(0.0F);
  return matchPattern(value, m_ConstantFloat(&constant)) &&
         std::abs(constant.convertToDouble()) <= 1024;
}

/// Whether a number of any size may have been added or chosen on the way to this element of a map.
bool mayHoldFill(Value element, VarianceAnalysis &variance) {
  SetVector<Value> sources;
  sources.insert(element);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op || isa<math::TanhOp, math::ErfOp, math::SinOp, math::CosOp>(op))
      continue;
    if (!variance.readsInputs(sources[next]))
      return true;
    bool scales = isa<arith::MulFOp, arith::DivFOp>(op);
    for (Value operand : op->getOperands()) {
      if (!isa<FloatType>(operand.getType()) || isSmallConstant(operand))
        continue;
      if (variance.get(operand) == Variance::Element)
        sources.insert(operand);
      else if (!scales)
        return true;
    }
  }
  return false;
}

/// A factor that is a constant must be a normal number.
bool isSafeFactor(Value factor) {
  APFloat constant(0.0F);
  return !matchPattern(factor, m_ConstantFloat(&constant)) || constant.isNormal();
}

void mergeFactors(MapOp map) {
  VarianceAnalysis variance(map);
  auto isFactor = [&](Value value) {
    return variance.get(value) == Variance::Uniform || variance.get(value) == Variance::Row;
  };

  llvm::MapVector<Value, Scaled> products;
  for (Operation &op : *map.getBody()) {
    if (!isa<arith::MulFOp, arith::DivFOp>(op) || !op.getResult(0).getType().isF32() ||
        getPrecision(&op) != Precision::fast)
      continue;
    Scaled scaled{op.getOperand(0), op.getOperand(1)};
    if (isa<arith::MulFOp>(op) && isFactor(scaled.element))
      std::swap(scaled.element, scaled.factor);
    if (variance.get(scaled.element) != Variance::Element ||
        !variance.readsInputs(scaled.element) || !isFactor(scaled.factor))
      continue;

    ImplicitLocOpBuilder b(op.getLoc(), &op);
    if (isa<arith::DivFOp>(op))
      scaled.factor = b.createOrFold<arith::DivFOp>(constantF32(b, 1), scaled.factor);
    if (auto *inner = products.find(scaled.element);
        inner != products.end() && !mayHoldFill(scaled.element, variance))
      scaled = {inner->second.element,
                b.createOrFold<arith::MulFOp>(inner->second.factor, scaled.factor)};
    if (isSafeFactor(scaled.factor))
      products[op.getResult(0)] = scaled;
  }

  // Users go first, so that no element is replaced before the product that names it is built.
  for (auto [value, scaled] : llvm::reverse(products)) {
    IRRewriter rewriter(value.getDefiningOp());
    rewriter.replaceOpWithNewOp<arith::MulFOp>(value.getDefiningOp(), scaled.element,
                                               scaled.factor);
  }
}

void foldIntoExponent(SoftmaxStepOp step) {
  // Scaling commutes with a mask, since -inf stays -inf.
  Value scores = step.getScores();
  auto mask = scores.getDefiningOp<MaskOp>();
  if (mask && scores.hasOneUse() && matchPattern(mask.getFill(), m_NegInfFloat()))
    scores = mask.getTile();

  auto map = scores.getDefiningOp<MapOp>();
  auto product = map ? map.getElement().getDefiningOp<arith::MulFOp>() : nullptr;
  APFloat factor(0.0F);
  if (!product || !scores.hasOneUse() ||
      !matchPattern(product.getRhs(), m_ConstantFloat(&factor)) || !factor.isNormal() ||
      factor.isNegative() || getPrecision(product) != Precision::fast)
    return;
  if (VarianceAnalysis variance(map); mayHoldFill(product.getLhs(), variance))
    return;
  map.getBody()->getTerminator()->setOperand(0, product.getLhs());
  ImplicitLocOpBuilder b(step.getLoc(), step);
  step.getScaleMutable().assign(
      b.createOrFold<arith::MulFOp>(step.getScale(), constantF32(b, factor.convertToFloat())));
}

/// A lazy softmax's factor is 1 on most steps, so multiplying by it is worth a branch.
void skipUnitRescales(MapOp map) {
  auto scaling = matchRowScaling(map);
  auto step = scaling ? scaling->second.getDefiningOp<SoftmaxStepOp>() : nullptr;
  if (step && scaling->second == step.getRescale())
    IRRewriter(map).replaceOpWithNewOp<RescaleOp>(map, scaling->first, scaling->second);
}

struct FoldScales : impl::FoldScalesBase<FoldScales> {
  void runOnOperation() override {
    getOperation().walk(mergeFactors);
    getOperation().walk(foldIntoExponent);
    if (getOperation().getSchedule().getLazyRescale() != 0)
      getOperation().walk(skipUnitRescales);
  }
};

} // namespace
} // namespace kiln::compiler
