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
  friend KILN_API Double operator+(In a, In b);
  friend KILN_API Double operator-(In a, In b);
  friend KILN_API Double operator*(In a, In b);
  friend KILN_API Double operator/(In a, In b);
  friend KILN_API Double operator-(In x);
  friend KILN_API Bool operator==(In a, In b);
  friend KILN_API Bool operator!=(In a, In b);
  friend KILN_API Bool operator<(In a, In b);
  friend KILN_API Bool operator<=(In a, In b);
  friend KILN_API Bool operator>(In a, In b);
  friend KILN_API Bool operator>=(In a, In b);
  friend KILN_API Double select(const BoolOperand &condition, In a, In b);
  friend KILN_API Double abs(In x);
  friend KILN_API Double min(In a, In b);
  friend KILN_API Double max(In a, In b);
  friend KILN_API Double clamp(In x, In low, In high);
  friend KILN_API Double minimum(In a, In b);
  friend KILN_API Double maximum(In a, In b);
  friend KILN_API Double clamp_min(In x, In low);
  friend KILN_API Double clamp_max(In x, In high);
  friend KILN_API Double floor(In x);
  friend KILN_API Double rint(In x);
  friend KILN_API Double fmod(In a, In b);
  friend KILN_API Double sqrt(In x);
  friend KILN_API Double exp(In x);
  friend KILN_API Double exp2(In x);
  friend KILN_API Double expm1(In x);
  friend KILN_API Double log(In x);
  friend KILN_API Double log2(In x);
  friend KILN_API Double log1p(In x);
  friend KILN_API Double tanh(In x);
  friend KILN_API Double sigmoid(In x);
  friend KILN_API Double atan2(In y, In x);
};

} // namespace kiln
