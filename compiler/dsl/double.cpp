#include <kiln/double.h>

#include "compiler/dsl/scope.h"

namespace kiln {

using detail::apply;
using detail::ScalarOp;
using In = const DoubleOperand &;

Value detail::constant(double value, Where where) {
  return Value(trace::make_constant(DType::f64, value, where));
}

Double::Double(const Int &value, Where where)
    : Double(apply<Double, ScalarOp::to_double>(IntOperand(value, where))) {}

Double::Double(const Float &value, Where where)
    : Double(apply<Double, ScalarOp::to_double>(FloatOperand(value, where))) {}

Double::Double(const Bool &value, Where where) : Double(Float(value, where), where) {}

Float::Float(const Double &value, Where where)
    : Float(apply<Float, ScalarOp::to_float>(DoubleOperand(value, where))) {}

Double operator+(In a, In b) { return apply<Double, ScalarOp::add>(a, b); }
Double operator-(In a, In b) { return apply<Double, ScalarOp::subtract>(a, b); }
Double operator*(In a, In b) { return apply<Double, ScalarOp::multiply>(a, b); }
Double operator/(In a, In b) { return apply<Double, ScalarOp::divide>(a, b); }
Double operator-(In x) { return apply<Double, ScalarOp::negate>(x); }

Bool operator==(In a, In b) { return apply<Bool, ScalarOp::equal>(a, b); }
Bool operator!=(In a, In b) { return apply<Bool, ScalarOp::not_equal>(a, b); }
Bool operator<(In a, In b) { return apply<Bool, ScalarOp::less>(a, b); }
Bool operator<=(In a, In b) { return apply<Bool, ScalarOp::less_equal>(a, b); }
Bool operator>(In a, In b) { return b < a; }
Bool operator>=(In a, In b) { return b <= a; }

Double select(const BoolOperand &condition, In a, In b) {
  return apply<Double, ScalarOp::select>(condition, a, b);
}
Double abs(In x) { return apply<Double, ScalarOp::abs>(x); }
Double min(In a, In b) { return apply<Double, ScalarOp::min>(a, b); }
Double max(In a, In b) { return apply<Double, ScalarOp::max>(a, b); }
Double clamp(In x, In low, In high) { return min(DoubleOperand(max(x, low), x.where), high); }
Double minimum(In a, In b) { return apply<Double, ScalarOp::minimum>(a, b); }
Double maximum(In a, In b) { return apply<Double, ScalarOp::maximum>(a, b); }
Double clamp_min(In x, In low) { return apply<Double, ScalarOp::clamp_min>(x, low); }
Double clamp_max(In x, In high) { return apply<Double, ScalarOp::clamp_max>(x, high); }

Double floor(In x) { return apply<Double, ScalarOp::floor>(x); }
Double rint(In x) { return apply<Double, ScalarOp::rint>(x); }
Double fmod(In a, In b) { return apply<Double, ScalarOp::fmod>(a, b); }
Double sqrt(In x) { return apply<Double, ScalarOp::sqrt>(x); }
Double exp(In x) { return apply<Double, ScalarOp::exp>(x); }
Double exp2(In x) { return apply<Double, ScalarOp::exp2>(x); }
Double expm1(In x) { return apply<Double, ScalarOp::expm1>(x); }
Double log(In x) { return apply<Double, ScalarOp::log>(x); }
Double log2(In x) { return apply<Double, ScalarOp::log2>(x); }
Double log1p(In x) { return apply<Double, ScalarOp::log1p>(x); }
Double tanh(In x) { return apply<Double, ScalarOp::tanh>(x); }
Double atan2(In y, In x) { return apply<Double, ScalarOp::atan2>(y, x); }

Double sigmoid(In x) {
  const DoubleOperand one(1, x.where);
  return one / (one + exp(DoubleOperand(-x, x.where)));
}

} // namespace kiln
