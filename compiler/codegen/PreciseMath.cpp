// Each function brings its argument into a short interval without losing a bit, and sums a Taylor
// series there. A fitted polynomial would save a term or two, but anyone can check these.

#include "compiler/codegen/PreciseMath.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace kiln::compiler::precise {
namespace {

using std::numbers::ln2, std::numbers::log2e, std::numbers::pi, std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Format {
  int64_t fractionBits;
  int64_t bias;
};

Format getFormat(Real x) { return x.isDouble() ? Format{52, 1023} : Format{23, 127}; }

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// coefficient(0) + coefficient(1) x + ..., with the count of terms for x's type.
Real sumSeries(Real x, int termsInF32, int termsInF64, function_ref<double(int)> coefficient) {
  int n = (x.isDouble() ? termsInF64 : termsInF32) - 1;
  Real sum = x.constant(coefficient(n));
  while (n-- > 0)
    sum = fma(sum, x, coefficient(n));
  return sum;
}

/// For a divisor well within f32's range. Unlike a division, it has no slow path.
Real quotient(Real dividend, Real divisor) {
  ImplicitLocOpBuilder &b = divisor.getBuilder();
  Real inverse(b, NVVM::RcpApproxFtzF32Op::create(b, b.getF32Type(), divisor.to(b.getF32Type())));
  inverse = inverse.to(divisor.getType());
  if (divisor.isDouble())
    inverse = fma(fma(-divisor, inverse, 1.0), inverse, inverse);
  Real estimate = dividend * inverse;
  return fma(fma(-estimate, divisor, dividend), inverse, estimate);
}

/// Clamps `x` to [-size, size], and keeps a NaN.
Real limit(Real x, double size) { return x.unless(x > size, size).unless(x < -size, -size); }

/// An integer whose low bits are those of the whole number `n + offset`.
Scalar toLastBits(Real n, int64_t offset) {
  return (n + (std::ldexp(1.5, static_cast<int>(getFormat(n).fractionBits)) +
               static_cast<double>(offset)))
      .getBits();
}

/// 2^n, for a whole n that gives a normal number.
Real powerOfTwo(Real n) {
  Format format = getFormat(n);
  return n.withBits(toLastBits(n, format.bias) << format.fractionBits);
}

/// x * 2^n. Two factors reach both infinity and the subnormals.
Real scale(Real x, Real n) {
  Real half = (n * 0.5).apply<math::FloorOp>();
  return x * powerOfTwo(half) * powerOfTwo(n - half);
}

/// x - n * (high + low), where the sum is a constant of twice f64's precision.
Real subtractMultiple(Real x, Real n, double high, double low) {
  if (x.isDouble())
    return fma(n, -low, fma(n, -high, x));
  for (int part = 0; part < 3; ++part) {
    double leading = static_cast<float>(high);
    x = fma(n, -leading, x);
    high = high - leading + std::exchange(low, 0);
  }
  return x;
}

/// 2^exponent * (1 + excess).
struct Power {
  Real exponent;
  Real excess;

  Real getValue() const { return scale(excess + 1.0, exponent); }
};

/// For |x| up to ln(2) / 2.
Real expm1NearZero(Real x) {
  return fma(x * x, sumSeries(x, 6, 12, [](int n) { return 1 / factorial(n + 2); }), x);
}

/// An exponent past which every power of two is 0 or infinite.
double getHugeExponent(Real x) { return 1.5 * static_cast<double>(getFormat(x).bias); }

Power splitExp(Real x) {
  constexpr double restOfLn2 = 2.3190468138462996e-17;
  x = limit(x, getHugeExponent(x) * ln2);
  Real exponent = (x * log2e).apply<math::RoundEvenOp>();
  return {exponent, expm1NearZero(subtractMultiple(x, exponent, ln2, restOfLn2))};
}

/// x with a normal exponent, and the power of two by which it has grown.
std::pair<Real, Real> normalize(Real x) {
  Format format = getFormat(x);
  Scalar isTiny = x < std::ldexp(1.0, static_cast<int>(1 - format.bias));
  return {x.unless(isTiny, x * 0x1p60), x.constant(0).unless(isTiny, 60.0)};
}

/// `combine(n, log(m))`, where x = 2^n * m and m is within a factor sqrt(2) of 1.
Real logarithm(Real x, function_ref<Real(Real, Real)> combine) {
  ImplicitLocOpBuilder &b = x.getBuilder();
  auto [normal, growth] = normalize(x);
  int64_t shift = getFormat(x).fractionBits;
  Scalar distance = normal.getBits() - x.constant(sqrt2 / 2).getBits();
  Scalar exponent(b, arith::ShRSIOp::create(b, distance, distance.constant(shift)));
  Real m = x.withBits(normal.getBits() - (exponent << shift));

  // log(m) = 2 atanh(s)
  Real s = quotient(m - 1.0, m + 1.0);
  Real series = sumSeries(s * s, 4, 10, [](int n) { return 2.0 / (2 * n + 3); });
  Real n(b, arith::SIToFPOp::create(b, x.getType(), exponent.toI32()));
  return combine(n - growth, fma(s * s * s, series, s + s))
      .unless(!(x < kInfinity), x)
      .unless(x < 0.0, kNaN)
      .unless(x.equals(0.0), -kInfinity);
}

/// An angle of `quarters` * pi / 2 + `rest`, where |rest| is at most about pi / 4.
struct Angle {
  Real quarters;
  Real rest;
};

/// Payne and Hanek's reduction. An f32 times 28 bits of 2 / pi is exact in f64, so the whole turns
/// can be dropped from each product.
Angle splitLargeAngle(Real x) {
  Real wide = x.to(x.getBuilder().getF64Type());
  Real sum = wide.constant(0);
  int place = 0;
  for (int digits : {0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F}) {
    place -= 28;
    Real product = wide * std::ldexp(digits, place);
    sum = sum + fma((product * 0.25).apply<math::RoundEvenOp>(), -4.0, product);
  }
  Real quarters = sum.apply<math::RoundEvenOp>();
  return {quarters.to(x.getType()), ((sum - quarters) * (pi / 2)).to(x.getType())};
}

Angle splitAngle(Real x) {
  constexpr double restOfHalfPi = 6.123233995736766e-17;
  ImplicitLocOpBuilder &b = x.getBuilder();
  auto yield = [&](Angle angle) {
    scf::YieldOp::create(b, ValueRange{angle.quarters, angle.rest});
  };
  auto branch = scf::IfOp::create(
      b, abs(x) > 0x1p15, [&](OpBuilder &, Location) { yield(splitLargeAngle(x)); },
      [&](OpBuilder &, Location) {
        Real quarters = (x * (2 / pi)).apply<math::RoundEvenOp>();
        yield({quarters, subtractMultiple(x, quarters, pi / 2, restOfHalfPi)});
      });
  return {{b, branch.getResult(0)}, {b, branch.getResult(1)}};
}

} // namespace

Real exp(Real x) { return splitExp(x).getValue(); }

Real exp2(Real x) {
  x = limit(x, getHugeExponent(x));
  Real exponent = x.apply<math::RoundEvenOp>();
  return Power{exponent, expm1NearZero((x - exponent) * ln2)}.getValue();
}

Real expm1(Real x) {
  Power power = splitExp(x);
  Real factor = powerOfTwo(limit(power.exponent, 60));
  return fma(factor, power.excess, factor - 1.0)
      .unless(power.exponent > 60.0, power.getValue())
      .unless(x.equals(0.0), x);
}

Real log(Real x) {
  return logarithm(x, [](Real n, Real rest) { return fma(n, ln2, rest); });
}

Real log2(Real x) {
  return logarithm(x, [](Real n, Real rest) { return fma(rest, log2e, n); });
}

Real log1p(Real x) {
  // The second term puts back what the rounding of 1 + x has lost.
  Real sum = x + 1.0;
  Real rough = log(sum);
  return rough.unless((sum > 0.0) & (sum < 0x1p30), rough + quotient(x - (sum - 1.0), sum))
      .unless(sum.equals(1.0), x);
}

Real tanh(Real x) {
  Real grown = expm1(limit(abs(x), 20) * 2.0);
  return quotient(grown, grown + 2.0).apply<math::CopySignOp>(Value(x));
}

Real atan2(Real y, Real x) {
  Scalar isSteep = abs(y) > abs(x);
  Real slope = (abs(y).unless(isSteep, abs(x)) / abs(x).unless(isSteep, abs(y)))
                   .unless(abs(y).equals(abs(x)), x.constant(1).unless(y.equals(0.0), 0.0));
  // Past pi / 8, the angle is measured from the diagonal.
  Scalar isFar = slope > sqrt2 - 1;
  Real t = slope.unless(isFar, quotient(slope - 1.0, slope + 1.0));
  Real angle = t * sumSeries(-(t * t), 9, 20, [](int n) { return 1.0 / (2 * n + 1); });
  angle = angle.unless(isFar, angle + pi / 4);
  angle = angle.unless(isSteep, -angle + pi / 2);
  return angle.unless(x.getBits() < 0, -angle + pi).apply<math::CopySignOp>(Value(y));
}

Real sin(Real x, int quarters) {
  Angle angle = splitAngle(x);
  Real square = -(angle.rest * angle.rest);
  Real sine = angle.rest * sumSeries(square, 5, 8, [](int n) { return 1 / factorial(2 * n + 1); });
  Real cosine = sumSeries(square, 6, 9, [](int n) { return 1 / factorial(2 * n); });
  Scalar quadrant = toLastBits(angle.quarters, quarters);
  Real result = sine.unless((quadrant & 1).differs(0), cosine);
  result = result.unless((quadrant & 2).differs(0), -result);
  return quarters == 0 ? result.unless(x.equals(0.0), x) : result;
}

Real fmod(Real dividend, Real divisor) {
  ImplicitLocOpBuilder &b = dividend.getBuilder();
  int64_t fractionBits = getFormat(dividend).fractionBits;
  int64_t fraction = (int64_t{1} << fractionBits) - 1;
  Real unit = abs(divisor);
  Scalar digits = normalize(unit).first.getBits() & fraction;
  Real start = abs(dividend).unless(!((abs(dividend) < kInfinity) & (unit > 0.0)), kNaN);

  // This is long division, by the divisor times a power of two that keeps each quotient small
  // enough to be exact. One round does unless the whole quotient is in the millions.
  auto loop = scf::WhileOp::create(
      b, dividend.getType(), Value(start),
      [&](OpBuilder &, Location, ValueRange rest) {
        scf::ConditionOp::create(b, Real(b, rest[0]) >= unit, rest);
      },
      [&](OpBuilder &, Location, ValueRange carried) {
        Real rest(b, carried[0]);
        Real step = max(rest.withBits((rest.getBits() & ~fraction) | digits) *
                            std::ldexp(8.0, static_cast<int>(-fractionBits)),
                        unit);
        rest = fma(-(rest / step).apply<math::FloorOp>(), step, rest);
        // The quotient may have been rounded up to a whole number.
        scf::YieldOp::create(b, Value(rest.unless(rest < 0.0, rest + step)));
      });
  return Real(b, loop.getResult(0)).apply<math::CopySignOp>(Value(dividend));
}

} // namespace kiln::compiler::precise
