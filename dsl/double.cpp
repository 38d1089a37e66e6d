#include <kiln/double.h>

#include "dsl/scope.h"

namespace kiln {

using detail::ScalarOp;

Value detail::constant(double value, Where where) {
  return Value(trace::make_constant(DType::f64, value, where));
}

Double::Double(const Int &value, Where where)
    : Double(detail::apply<Double, ScalarOp::to_double>(IntOperand(value, where))) {}

Double::Double(const Float &value, Where where)
    : Double(detail::apply<Double, ScalarOp::to_double>(FloatOperand(value, where))) {}

Double::Double(const Bool &value, Where where) : Double(Float(value, where), where) {}

Float::Float(const Double &value, Where where)
    : Float(detail::apply<Float, ScalarOp::to_float>(DoubleOperand(value, where))) {}

} // namespace kiln
