// Scalar operations. There is no math library to link, and LLVM ends the process when it meets an
// operation that would need one, so each is either built here or on a list known to be native.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Real.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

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

static Value emitPow(Emitter &e, Real base, Real exponent) {
  Real magnitude(e.b, emitExp2(e, exponent * emitLog2(e, base.apply<math::AbsFOp>())));
  auto isWhole = [](Real x) { return x.equals(x.apply<math::FloorOp>()); };
  Real ofNegative = (-magnitude)
                        .unless(isWhole(exponent * 0.5), magnitude)
                        .unless(!isWhole(exponent), std::numeric_limits<double>::quiet_NaN());
  return magnitude.unless(base < 0.0, ofNegative)
      .unless(exponent.equals(0.0) | base.equals(1.0), 1.0);
}

/// The hardware's sine and cosine are accurate only within one period of zero.
static Real reducePeriod(Real x) {
  constexpr double period = 2 * std::numbers::pi;
  constexpr double high = static_cast<float>(period);
  Real turns = (x * (1 / period)).apply<math::RoundEvenOp>();
  return fma(turns, high - period, fma(turns, -high, x));
}

/// Abramowitz and Stegun's formula 7.1.26, with an absolute error under 1.5e-7.
static Value emitErf(Emitter &e, Real x) {
  Real t = emitReciprocal(e, fma(x.apply<math::AbsFOp>(), 0.3275911, 1.0));
  Real series = t.constant(1.061405429);
  for (double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
    series = fma(series, t, coefficient);
  Real magnitude = fma(-(series * t), emitExp2(e, x * x * -std::numbers::log2e), 1.0);
  return magnitude.apply<math::CopySignOp>(Value(x));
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

/// Whether a division is by 1 + exp(x). That is approximate already, and never a subnormal.
static bool isLogistic(Operation &division) {
  return matchPattern(division.getOperand(1),
                      m_Op<arith::AddFOp>(m_Op<math::ExpOp>(), m_OneFloat()));
}

/// Null for an op that needs no expansion.
static Value expand(Emitter &e, Operation &op) {
  if (Value converted = emitFloat8Op(e, op))
    return converted;
  if (isa<arith::ExtFOp>(op))
    return widenInPlace(e, e.getScalar(op.getOperand(0)));
  if (llvm::any_of(op.getOperandTypes(), llvm::IsaPred<Float16Type, BFloat16Type>))
    return {};
  auto real = [&](unsigned index) { return Real(e.b, e.getScalar(op.getOperand(index))); };
  auto divide = [&] {
    return emitFloorDivision(e.getScalar(op.getOperand(0)), e.getScalar(op.getOperand(1)));
  };
  return llvm::TypeSwitch<Operation *, Value>(&op)
      .Case([&](FloorDivOp) { return divide().first; })
      .Case([&](FloorModOp) { return divide().second; })
      .Case([&](arith::DivFOp) {
        return isLogistic(op) ? real(0) * emitReciprocal(e, real(1)) : Value();
      })
      .Case([&](math::Exp2Op) { return emitExp2(e, real(0)); })
      .Case([&](math::ExpOp) { return emitExp2(e, real(0) * std::numbers::log2e); })
      .Case([&](math::Log2Op) { return emitLog2(e, real(0)); })
      .Case([&](math::LogOp) { return Real(e.b, emitLog2(e, real(0))) * std::numbers::ln2; })
      .Case([&](math::PowFOp) { return emitPow(e, real(0), real(1)); })
      .Case([&](math::RsqrtOp) { return callUnary(e, "llvm.nvvm.rsqrt.approx.f", real(0)); })
      .Case([&](math::SinOp) {
        return callUnary(e, "llvm.nvvm.sin.approx.f", reducePeriod(real(0)));
      })
      .Case([&](math::CosOp) {
        return callUnary(e, "llvm.nvvm.cos.approx.f", reducePeriod(real(0)));
      })
      .Case([&](math::ErfOp) { return emitErf(e, real(0)); })
      .Case([&](math::TanhOp) { return real(0).apply<math::TanhOp>(arith::FastMathFlags::afn); })
      .Case([&](arith::FPToSIOp cast) {
        // The conversion saturates, but turns NaN into the smallest integer.
        Scalar whole(e.b, e.emitIntrinsic("llvm.nvvm.f2ll.rz", e.b.getI64Type(), Value(real(0))));
        unsigned bits = cast.getType().getIntOrFloatBitWidth();
        whole = clamp(whole, llvm::minIntN(bits), llvm::maxIntN(bits));
        return select(real(0).equals(real(0)), whole, 0).to(cast.getType());
      })
      .Default(Value());
}

static bool isNative(Operation &op) {
  if (isa<arith::ArithDialect, NVVM::NVVMDialect>(op.getDialect()))
    return !isa<arith::RemFOp>(op);
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp, math::CountLeadingZerosOp,
             math::CountTrailingZerosOp, math::CtPopOp, math::FloorOp, math::FmaOp, math::SqrtOp>(
      op);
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
  // LLVM would turn select(a && b) into two selects, where the hardware combines predicates free.
  if (auto choice = dyn_cast<arith::SelectOp>(op);
      choice && isa_and_present<arith::AndIOp, arith::OrIOp>(choice.getCondition().getDefiningOp()))
    operands.map(choice.getCondition(),
                 LLVM::FreezeOp::create(e.b, e.getScalar(choice.getCondition())).getResult());
  Operation *copy = e.b.clone(op, operands);
  if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op))
    copy->setAttr(cast<arith::ArithFastMathInterface>(copy).getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(op.getContext(), arith::FastMathFlags::contract));
  for (auto [result, lowered] : llvm::zip(op.getResults(), copy->getResults()))
    e.set(result, lowered);
}

} // namespace kiln::compiler
