#pragma once

// A traced f64, for decisions that an f32 cannot resolve, such as the order of two timestamps.

#include <kiln/scalar.h>

namespace kiln {

using DoubleOperand = Operand<Double>;

/// An f64. A number, an Int or a Float beside one becomes a Double, and `Float(x)` rounds it back.
/// It has the operations of a Float, but for `pow`, `log10`, `erf`, `sin` and `cos`.
class KILN_API Double : public Value {
public:
  using Value::Value;
  Double(detail::Number auto value, Where where = Where::current())
      : Double(detail::constant(static_cast<double>(value), where).node()) {}
  Double(const Int &value, Where where = Where::current());
  Double(const Float &value, Where where = Where::current());
  explicit Double(const Bool &value, Where where = Where::current());

private:
  // A friend is found only through an operand of its class, so these never compete with a Float's.
  using In = const DoubleOperand &;

  // clang-format off
#define KILN_UNARY(name, op) \
  friend Double name(In x) { return detail::apply<Double, detail::ScalarOp::op>(x); }
#define KILN_BINARY(Result, name, op) \
  friend Result name(In a, In b) { return detail::apply<Result, detail::ScalarOp::op>(a, b); }

  KILN_BINARY(Double, operator+, add)
  KILN_BINARY(Double, operator-, subtract)
  KILN_BINARY(Double, operator*, multiply)
  KILN_BINARY(Double, operator/, divide)
  KILN_BINARY(Bool, operator==, equal)
  KILN_BINARY(Bool, operator!=, not_equal)
  KILN_BINARY(Bool, operator<, less)
  KILN_BINARY(Bool, operator<=, less_equal)
  KILN_BINARY(Double, min, min)
  KILN_BINARY(Double, max, max)
  KILN_BINARY(Double, minimum, minimum)
  KILN_BINARY(Double, maximum, maximum)
  KILN_BINARY(Double, clamp_min, clamp_min)
  KILN_BINARY(Double, clamp_max, clamp_max)
  KILN_BINARY(Double, fmod, fmod)
  KILN_BINARY(Double, atan2, atan2)
  KILN_UNARY(operator-, negate)
  KILN_UNARY(abs, abs)
  KILN_UNARY(floor, floor)
  KILN_UNARY(rint, rint)
  KILN_UNARY(sqrt, sqrt)
  KILN_UNARY(exp, exp)
  KILN_UNARY(exp2, exp2)
  KILN_UNARY(expm1, expm1)
  KILN_UNARY(log, log)
  KILN_UNARY(log2, log2)
  KILN_UNARY(log1p, log1p)
  KILN_UNARY(tanh, tanh)

#undef KILN_UNARY
#undef KILN_BINARY
  // clang-format on

  friend Bool operator>(In a, In b) { return b < a; }
  friend Bool operator>=(In a, In b) { return b <= a; }
  friend Double select(const BoolOperand &condition, In a, In b) {
    return detail::apply<Double, detail::ScalarOp::select>(condition, a, b);
  }
  friend Double clamp(In x, In low, In high) {
    return min(DoubleOperand(max(x, low), x.where), high);
  }
  friend Double sigmoid(In x) {
    const DoubleOperand one(1, x.where);
    return one / (one + exp(DoubleOperand(-x, x.where)));
  }
};

} // namespace kiln
