// Scalar operations. There is no math library to link, and LLVM ends the process when it meets an
// operation that would need one, so each is either built here or on a list known to be native.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/PreciseMath.h"
#include "compiler/support/Precision.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static Real callUnary(Emitter &e, StringRef name, Value x) {
  return {e.b, e.emitIntrinsic(name, x.getType(), x)};
}

static Real emitReciprocal(Emitter &e, Real x) {
  return {e.b, NVVM::RcpApproxFtzF32Op::create(e.b, e.b.getF32Type(), x)};
}

Value emitExp2(Emitter &e, Value x) { return callUnary(e, "llvm.nvvm.ex2.approx.ftz", x); }
Value emitLog2(Emitter &e, Value x) { return callUnary(e, "llvm.nvvm.lg2.approx.f", x); }

Value emitPolynomialExp2(Emitter &e, Value x) {
  // From 2^23 up, floats are whole, so adding and rounding down leaves the floor in the last bits,
  // here with an exponent's bias. The least, -127, makes an exponent of 0 and so a result of 0.
  constexpr double shift = 0x1.8p23 + 127;
  Real clamped = Real(e.b, x).apply<arith::MaximumFOp>(constantF32(e.b, -127));
  Real shifted(
      e.b, e.emitIntrinsic("llvm.nvvm.add.rm.f", x.getType(), {clamped, clamped.constant(shift)}));
  Real fraction = clamped - (shifted - shift);
  Real power = fraction.constant(0.07711909);
  for (double coefficient : {0.22756439, 0.69514614, 1.0})
    power = fma(power, fraction, coefficient);
  Scalar exponent = Scalar(e.b, arith::BitcastOp::create(e.b, e.b.getI32Type(), shifted)) << 23;
  return power * arith::BitcastOp::create(e.b, x.getType(), exponent).getResult();
}

/// `magnitude` is exp2(exponent * log2(|base|)).
static Real finishPow(Real base, Real exponent, Real magnitude) {
  auto isWhole = [](Real x) { return x.equals(x.apply<math::FloorOp>()); };
  magnitude = magnitude.unless(exponent.equals(0.0) | abs(base).equals(1.0), 1.0);
  Scalar isOdd = isWhole(exponent) & !isWhole(exponent * 0.5);
  return magnitude.unless(isOdd, magnitude.apply<math::CopySignOp>(Value(base)))
      .unless((base < 0.0) & (base > -INFINITY) & !isWhole(exponent), NAN);
}

/// The hardware's sine and cosine are accurate only within one period of zero.
static Real reducePeriod(Real x) {
  constexpr double period = 2 * std::numbers::pi;
  constexpr double high = static_cast<float>(period);
  Real turns = (x * (1 / period)).apply<math::RoundEvenOp>();
  return fma(turns, high - period, fma(turns, -high, x));
}

/// Abramowitz and Stegun's formula 7.1.26, with an absolute error under 1.5e-7.
static Real emitErf(Emitter &e, Real x) {
  Real t = emitReciprocal(e, fma(x.apply<math::AbsFOp>(), 0.3275911, 1.0));
  Real series = t.constant(1.061405429);
  for (double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
    series = fma(series, t, coefficient);
  Real magnitude = fma(-(series * t), emitExp2(e, x * x * -std::numbers::log2e), 1.0);
  return magnitude.apply<math::CopySignOp>(Value(x));
}

/// Near 0, where that formula's error would be all of the result, a Taylor series takes over.
static Real emitAccurateErf(Emitter &e, Real x) {
  Real series = x.constant(1.0 / 685440);
  for (double divisor : {-75600, 9360, -1320, 216, -42, 10, -3, 1})
    series = fma(series, x * x, 1 / divisor);
  return emitErf(e, x).unless(abs(x) < 0.8, x * (series * (2 * std::numbers::inv_sqrtpi)));
}

/// The hardware's exp2 is within 2 ulps, but x * log2(e) needs more bits than an f32 has.
static Real emitAccurateExp(Emitter &e, Real x) {
  constexpr double high = static_cast<float>(std::numbers::log2e);
  Real lost = fma(x, std::numbers::log2e - high, fma(x, high, -(x * high)));
  return callUnary(e, "llvm.nvvm.ex2.approx", x * high) *
         fma(lost.unless(abs(x) > 128.0, 0.0), std::numbers::ln2, 1.0);
}

/// The quotient and the remainder. With magnitudes, neither -1 nor the smallest integer is special.
static std::pair<Scalar, Scalar> emitFloorDivision(Scalar lhs, Scalar rhs) {
  auto negate = [](Scalar x) { return x.constant(0) - x; };
  auto magnitude = [&](Scalar x) { return select(x < 0, negate(x), x); };
  Scalar byZero = rhs.equals(0);
  Scalar divisor = magnitude(rhs) | byZero.to(Value(rhs).getType());
  Scalar truncated = magnitude(lhs) / divisor;
  Scalar inexact = (truncated * divisor).differs(magnitude(lhs));
  Scalar quotient =
      select((lhs ^ rhs) < 0, negate(truncated) - inexact.to(Value(rhs).getType()), truncated);
  return {select(!byZero, quotient, 0), select(!byZero, lhs - quotient * rhs, 0)};
}

/// A bf16 in one half of a word becomes an f32 with one instruction, where LLVM would take two.
static Value widenInPlace(Emitter &e, Value element) {
  auto half = element.getDefiningOp<LLVM::ExtractElementOp>();
  auto pair = half ? half.getVector().getDefiningOp<LLVM::BitcastOp>() : nullptr;
  if (!pair || !element.getType().isBF16())
    return {};
  Scalar word(e.b, pair.getArg());
  return arith::BitcastOp::create(e.b, e.b.getF32Type(),
                                  matchPattern(half.getPosition(), m_Zero()) ? word << 16
                                                                             : word & -(1 << 16));
}

static bool isFast(Operation &op) {
  return getPrecision(&op) == Precision::fast && !op.getResult(0).getType().isF64();
}

/// Whether a division is by 1 + exp(x). That is approximate already, and never a subnormal.
static bool isLogistic(Operation &division) {
  return isFast(division) && matchPattern(division.getOperand(1),
                                          m_Op<arith::AddFOp>(m_Op<math::ExpOp>(), m_OneFloat()));
}

/// Whether a division is 1 / the sum of a softmax, which is far from both ends of a float's range.
static bool invertsSoftmaxSum(Operation &division) {
  auto element = dyn_cast<BlockArgument>(division.getOperand(1));
  auto map = element ? dyn_cast<MapOp>(element.getOwner()->getParentOp()) : nullptr;
  if (!map || !matchPattern(division.getOperand(0), m_OneFloat()))
    return false;
  Value column = map.getInputs()[element.getArgNumber()];
  auto finish = column.getDefiningOp<SoftmaxFinishOp>();
  return finish && finish.getSum() == column;
}

/// This is `rcp.rn` without its subroutine for subnormals. A kernel that calls any subroutine takes
/// ptxas a tenth longer.
static Real emitReciprocalOfNormal(Emitter &e, Real x) {
  Real estimate = emitReciprocal(e, x);
  return fma(estimate, fma(-x, estimate, 1.0), estimate);
}

/// LLVM would compute in 16 bits whatever it saw rounded to them, and approximate a division there.
static Value emitRoundToHalf(Emitter &e, Value x, Type half) {
  StringRef name = half.isF16() ? "llvm.nvvm.ff2f16x2.rn" : "llvm.nvvm.ff2bf16x2.rn";
  return LLVM::ExtractElementOp::create(
      e.b, e.emitIntrinsic(name, VectorType::get(2, half), {x, x}), constantI32(e.b, 0));
}

/// Null for a function that the hardware has no approximation of. `y` is the last operand.
static Value emitFastFunction(Emitter &e, Operation &op, Real x, Real y) {
  return llvm::TypeSwitch<Operation *, Value>(&op)
      .Case([&](math::Exp2Op) { return emitExp2(e, x); })
      .Case([&](math::ExpOp) { return emitExp2(e, x * std::numbers::log2e); })
      .Case([&](math::Log2Op) { return emitLog2(e, x); })
      .Case([&](math::LogOp) { return Real(e.b, emitLog2(e, x)) * std::numbers::ln2; })
      .Case([&](math::PowFOp) {
        return finishPow(x, y, Real(e.b, emitExp2(e, y * emitLog2(e, abs(x)))));
      })
      .Case([&](math::RsqrtOp) { return callUnary(e, "llvm.nvvm.rsqrt.approx.f", x); })
      .Case([&](math::SinOp) { return callUnary(e, "llvm.nvvm.sin.approx.f", reducePeriod(x)); })
      .Case([&](math::CosOp) { return callUnary(e, "llvm.nvvm.cos.approx.f", reducePeriod(x)); })
      .Case([&](math::ErfOp) { return emitErf(e, x); })
      .Case([&](math::TanhOp) { return x.apply<math::TanhOp>(arith::FastMathFlags::afn); })
      .Default(Value());
}

/// The result has the operands' type or a wider one.
static Value emitPreciseFunction(Emitter &e, Operation &op, Real x, Real y) {
  Type f64 = e.b.getF64Type();
  return llvm::TypeSwitch<Operation *, Value>(&op)
      .Case([&](math::Exp2Op) {
        return x.isDouble() ? precise::exp2(x) : callUnary(e, "llvm.nvvm.ex2.approx", x);
      })
      .Case([&](math::ExpOp) { return x.isDouble() ? precise::exp(x) : emitAccurateExp(e, x); })
      .Case([&](math::ExpM1Op) { return precise::expm1(x); })
      .Case([&](math::LogOp) { return precise::log(x); })
      .Case([&](math::Log2Op) { return precise::log2(x); })
      .Case([&](math::Log10Op) { return precise::log(x.to(f64)) * std::numbers::log10e; })
      .Case([&](math::Log1pOp) { return precise::log1p(x); })
      .Case([&](math::PowFOp) {
        Real magnitude = precise::exp2(y.to(f64) * precise::log2(abs(x).to(f64)));
        return finishPow(x, y, magnitude.to(x.getType()));
      })
      .Case([&](math::SinOp) { return precise::sin(x, 0); })
      .Case([&](math::CosOp) { return precise::sin(x, 1); })
      .Case([&](math::Atan2Op) { return precise::atan2(x, y); })
      .Case([&](math::ErfOp) { return emitAccurateErf(e, x.to(e.b.getF32Type())); })
      .Case([&](math::TanhOp) { return precise::tanh(x); })
      .Default(Value());
}

static Value emitFunction(Emitter &e, Operation &op, Real x, Real y) {
  if (Value approximate = isFast(op) ? emitFastFunction(e, op, x, y) : Value())
    return approximate;
  Type type = getPrecision(&op) == Precision::exact ? e.b.getF64Type() : x.getType();
  Value result = emitPreciseFunction(e, op, x.to(type), y.to(type));
  return result ? Value(Real(e.b, result).to(x.getType())) : Value();
}

static bool isNative(Operation &op) {
  if (isa<arith::ArithDialect, NVVM::NVVMDialect>(op.getDialect()))
    return !isa<arith::RemFOp>(op);
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp, math::CountLeadingZerosOp,
             math::CountTrailingZerosOp, math::CtPopOp, math::FloorOp, math::FmaOp,
             math::RoundEvenOp, math::SqrtOp>(op);
}

/// Null for an op that needs no expansion.
static Value expand(Emitter &e, Operation &op) {
  if (Value converted = emitFloat8Op(e, op))
    return converted;
  if (isa<arith::ExtFOp>(op) && op.getResult(0).getType().isF32())
    return widenInPlace(e, e.getScalar(op.getOperand(0)));
  if (llvm::any_of(op.getOperandTypes(), llvm::IsaPred<Float16Type, BFloat16Type>))
    return {};
  auto real = [&](unsigned index) { return Real(e.b, e.getScalar(op.getOperand(index))); };
  if (isa<math::MathDialect>(op.getDialect()) && !isNative(op) &&
      isa<Float32Type, Float64Type>(op.getOperand(0).getType()))
    return emitFunction(e, op, real(0), real(op.getNumOperands() - 1));
  auto divide = [&] {
    return emitFloorDivision(e.getScalar(op.getOperand(0)), e.getScalar(op.getOperand(1)));
  };
  return llvm::TypeSwitch<Operation *, Value>(&op)
      .Case([&](FloorDivOp) { return divide().first; })
      .Case([&](FloorModOp) { return divide().second; })
      .Case([&](arith::DivFOp) -> Value {
        if (invertsSoftmaxSum(op))
          return emitReciprocalOfNormal(e, real(1));
        return isLogistic(op) ? real(0) * emitReciprocal(e, real(1)) : Value();
      })
      .Case([&](arith::RemFOp) { return precise::fmod(real(0), real(1)); })
      .Case([&](arith::TruncFOp cast) {
        return cast.getRoundingmode()
                   ? emitRoundToHalf(e, real(0).to(e.b.getF32Type()), cast.getType())
                   : Value();
      })
      .Case([&](arith::FPToSIOp cast) {
        // The conversion saturates, but turns NaN into the smallest integer.
        StringRef name = real(0).isDouble() ? "llvm.nvvm.d2ll.rz" : "llvm.nvvm.f2ll.rz";
        Scalar whole(e.b, e.emitIntrinsic(name, e.b.getI64Type(), Value(real(0))));
        unsigned bits = cast.getType().getIntOrFloatBitWidth();
        whole = clamp(whole, llvm::minIntN(bits), llvm::maxIntN(bits));
        return select(real(0).equals(real(0)), whole, 0).to(cast.getType());
      })
      .Default(Value());
}

/// A product and a sum fuse if both allow it. So an accurate product may join a sum with the score,
/// and no other.
static bool mayFuse(Operation &op) {
  if (isa<arith::MulFOp>(op) && getPrecision(&op) == Precision::accurate)
    return true;
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) && isFast(op);
}

void emitScalarOp(Emitter &e, Operation &op) {
  if (Value expanded = expand(e, op))
    return e.set(op.getResult(0), expanded);
  if (!isNative(op) ||
      !llvm::all_of(op.getResultTypes(), [](Type type) { return type.isIntOrFloat(); })) {
    op.emitOpError("has no lowering: it is not part of the scheduled form");
    return e.fail();
  }

  IRMapping operands;
  for (Value operand : op.getOperands())
    operands.map(operand, Value(e.getScalar(operand)));
  // LLVM would turn select(a && b) into two selects, where the hardware combines predicates for
  // free.
  if (auto choice = dyn_cast<arith::SelectOp>(op);
      choice && isa_and_present<arith::AndIOp, arith::OrIOp>(choice.getCondition().getDefiningOp()))
    operands.map(choice.getCondition(),
                 LLVM::FreezeOp::create(e.b, e.getScalar(choice.getCondition())).getResult());
  Operation *copy = e.b.clone(op, operands);
  copy->removeAttr(kAccurateAttribute);
  copy->removeAttr(kExactAttribute);
  if (mayFuse(op))
    copy->setAttr(cast<arith::ArithFastMathInterface>(copy).getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(op.getContext(), arith::FastMathFlags::contract));
  for (auto [result, lowered] : llvm::zip(op.getResults(), copy->getResults()))
    e.set(result, lowered);
}

} // namespace kiln::compiler
