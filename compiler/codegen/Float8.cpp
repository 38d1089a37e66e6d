// Conversions to and from e4m3, which the hardware makes in pairs. Each element is first converted
// alone, which is always right; whatever needs a pair then looks back at how its halves were made,
// and LLVM drops the rest. sm80 has no such instruction, and converts with integer operations.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Real.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr StringLiteral kRoundPair = "llvm.nvvm.ff.to.e4m3x2.rn";

static Value emitRoundPair(Emitter &e, Value low, Value high) {
  return e.emitIntrinsic(kRoundPair, e.b.getI16Type(), {high, low});
}

/// Rounds to nearest even, and saturates.
static Value emitRoundByBits(Emitter &e, Real x) {
  constexpr int64_t droppedBits = 20, biasDifference = 120, notANumber = 0x7f;
  auto getBits = [&](Real y) {
    return Scalar(e.b, arith::BitcastOp::create(e.b, e.b.getI32Type(), y));
  };
  Real magnitude = x.apply<math::AbsFOp>().apply<arith::MinNumFOp>(constantF32(e.b, 448));
  Scalar bits = getBits(magnitude);
  Scalar rounded =
      (bits + ((1 << (droppedBits - 1)) - 1) + ((bits >> droppedBits) & 1)) >> droppedBits;
  // In a sum with 2^14, the last bit is worth 2^-9, which is the step between subnormals.
  Scalar code =
      select(magnitude < 0x1p-6, getBits(magnitude + 0x1p14), rounded - (biasDifference << 3));
  return select(x.equals(x), code | ((getBits(x) >> 24) & 0x80), notANumber).to(e.b.getI8Type());
}

Value emitOddBytesAsHalves(Emitter &e, Scalar word) {
  // One place down, the exponent and mantissa make an f16 that is too small by 2^8. Only NaN, which
  // is all ones, carries into the exponent's top bit, and so stays NaN.
  Scalar magnitudes = (word & 0x7f007f00) >> 1;
  Scalar bits = (word & static_cast<int32_t>(0x80008000)) | magnitudes |
                ((magnitudes + 0x00800080) & 0x40004000);
  auto pair = VectorType::get(2, e.b.getF16Type());
  Value factor =
      arith::ConstantOp::create(e.b, DenseElementsAttr::get(pair, e.b.getF16FloatAttr(256)));
  return LLVM::FMulOp::create(e.b, LLVM::BitcastOp::create(e.b, pair, bits), factor);
}

/// The f32 that an element was rounded from, or null.
static Value findUnrounded(Value element) {
  auto low = element.getDefiningOp<LLVM::TruncOp>();
  auto call = low ? low.getArg().getDefiningOp<LLVM::CallIntrinsicOp>() : nullptr;
  return call && call.getIntrin() == kRoundPair ? call.getArgs()[1] : Value();
}

Value emitBytePair(Emitter &e, Value low, Value high) {
  if (findUnrounded(low) && findUnrounded(high))
    return emitRoundPair(e, findUnrounded(low), findUnrounded(high));
  return LLVM::BitcastOp::create(e.b, e.b.getI16Type(), e.emitVector({low, high}));
}

/// The 16 bits that hold an element, and its place in them.
static std::pair<Value, int64_t> findPair(Emitter &e, Value element) {
  auto extract = element.getDefiningOp<LLVM::ExtractElementOp>();
  int64_t count = extract ? extract.getVector().getType().getNumElements() : 1;
  std::optional<int64_t> place =
      count % 2 == 0 ? getConstantIntValue(extract.getPosition()) : std::nullopt;
  if (!place)
    return {LLVM::BitcastOp::create(e.b, e.b.getI16Type(), e.emitVector({element, element})), 0};
  Value pairs = LLVM::BitcastOp::create(e.b, VectorType::get(count / 2, e.b.getI16Type()),
                                        extract.getVector());
  return {LLVM::ExtractElementOp::create(e.b, pairs, constantI32(e.b, *place / 2)), *place % 2};
}

static Value emitWiden(Emitter &e, Value element) {
  auto [pair, place] = findPair(e, element);
  Value halves;
  if (e.abilities.convertsFloat8) {
    halves =
        e.emitIntrinsic("llvm.nvvm.e4m3x2.to.f16x2.rn", VectorType::get(2, e.b.getF16Type()), pair);
  } else {
    Scalar bytes(e.b, arith::ExtUIOp::create(e.b, e.b.getI32Type(), pair));
    halves = emitOddBytesAsHalves(
        e, Scalar(e.b, e.emitIntrinsic("llvm.nvvm.prmt", e.b.getI32Type(),
                                       {bytes, bytes, bytes.constant(0x1100)})));
  }
  Value own = LLVM::ExtractElementOp::create(e.b, halves, constantI32(e.b, place));
  return arith::ExtFOp::create(e.b, e.b.getF32Type(), own);
}

/// An e4m3 fits a bf16, which is then the upper half of the f32. Rounding would take longer.
static Value emitUpperHalf(Emitter &e, Value x) {
  Scalar bits(e.b, arith::BitcastOp::create(e.b, e.b.getI32Type(), x));
  return arith::BitcastOp::create(e.b, e.b.getBF16Type(), (bits >> 16).to(e.b.getI16Type()));
}

Value emitFloat8Op(Emitter &e, Operation &op) {
  ImplicitLocOpBuilder &b = e.b;
  if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && isFloat8(constant.getType()))
    return arith::ConstantIntOp::create(
        b, b.getI8Type(), cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt());
  if (auto choice = dyn_cast<arith::SelectOp>(op); choice && isFloat8(choice.getType()))
    return select(e.getScalar(choice.getCondition()), e.getScalar(choice.getTrueValue()),
                  e.getScalar(choice.getFalseValue()));
  if (isa<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(op) &&
      isFloat8(op.getResult(0).getType())) {
    Value x = e.getScalar(op.getOperand(0));
    if (isa<arith::SIToFPOp>(op))
      x = arith::SIToFPOp::create(b, b.getF32Type(), x);
    else if (isa<arith::UIToFPOp>(op))
      x = arith::UIToFPOp::create(b, b.getF32Type(), x);
    else if (x.getType().isF64())
      x = arith::TruncFOp::create(b, b.getF32Type(), x);
    else if (!x.getType().isF32())
      x = arith::ExtFOp::create(b, b.getF32Type(), x);
    if (!e.abilities.convertsFloat8)
      return emitRoundByBits(e, Real(b, x));
    return LLVM::TruncOp::create(b, b.getI8Type(), emitRoundPair(e, x, x));
  }
  if (auto widen = dyn_cast<arith::ExtFOp>(op); widen && isFloat8(widen.getIn().getType())) {
    Value x = emitWiden(e, e.getScalar(widen.getIn()));
    return widen.getType().isF32() ? x : arith::TruncFOp::create(b, widen.getType(), x);
  }
  if (auto round = dyn_cast<arith::TruncFOp>(op); round && round.getType().isBF16())
    if (auto widen = round.getIn().getDefiningOp<arith::ExtFOp>();
        widen && widen.getType().isF32() && isFloat8(widen.getIn().getType()))
      return emitUpperHalf(e, e.getScalar(widen));
  return {};
}

} // namespace kiln::compiler
