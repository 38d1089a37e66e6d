#pragma once

// A traced f64, for decisions that an f32 cannot resolve, such as the order of two timestamps.

#include <kiln/scalar.h>

namespace kiln {

using DoubleOperand = Operand<Double>;

/// An f64. A number, an Int or a Float beside one becomes a Double, and `Float(x)` rounds it back.
/// It has the operations of a Float, except `pow`, `log10`, `erf`, `sin` and `cos`.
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
#define KILN_UNARY(Result, name, op) \
  friend Result name(In x) { return detail::apply<Result, detail::ScalarOp::op>(x); }
#define KILN_BINARY(Result, name, op) \
  friend Result name(In a, In b) { return detail::apply<Result, detail::ScalarOp::op>(a, b); }

  KILN_BINARY(Double, operator+, add)
  KILN_BINARY(Double, operator-, subtract)
  KILN_BINARY(Double, operator*, multiply)
  KILN_BINARY(Double, operator/, divide)
  KILN_BINARY(Double, min, min)
  KILN_BINARY(Double, max, max)
  KILN_UNARY(Double, operator-, negate)
  KILN_UNARY(Double, abs, abs)
  KILN_BINARY(Bool, operator==, equal)
  KILN_BINARY(Bool, operator!=, not_equal)
  KILN_BINARY(Bool, operator<, less)
  KILN_BINARY(Bool, operator<=, less_equal)

#define KILN_OF_floats(arity, name) arity(Double, name, name)
#define KILN_OF_f32(arity, name)
#define KILN_FUNCTION(enumerator, value, name, arity, types, ...) KILN_OF_##types(KILN_##arity, name)
#include <kiln/operations.def>

#undef KILN_OF_floats
#undef KILN_OF_f32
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
