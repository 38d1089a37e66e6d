#include <kiln/double.h>
#include <kiln/parameter.h>
#include <kiln/scalar.h>

#include "dsl/fail.h"
#include "dsl/scope.h"

namespace kiln {

using detail::ScalarOp;
using trace::Node;
using trace::Op;
using trace::Type;

namespace {

constexpr int max_unrolled = 64;

DType result_dtype(ScalarOp op, const Node &last_operand) {
  switch (op) {
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
    return DType::boolean;
  case ScalarOp::to_int:
    return DType::i64;
  case ScalarOp::to_float:
    return DType::f32;
  case ScalarOp::to_double:
    return DType::f64;
  default:
    return last_operand.type.dtype;
  }
}

/// Makes an operand of an intermediate result, at the line of the operation that it is part of.
template <class T>
Operand<T> at(const T &value, Where where) {
  return {value, where};
}

bool is_legal_shift(const Int &count) {
  const Node &node = *count.node();
  return node.op == Op::constant && static_cast<uint64_t>(std::get<int64_t>(node.value)) < 64;
}

/// Shift nodes only ever see counts from 0 to 63, on which all devices agree.
template <ScalarOp Shift>
Int clamped_shift(const IntOperand &x, const IntOperand &count) {
  return detail::apply<Int, Shift>(x, is_legal_shift(count) ? Int(count) : clamp(count, 0, 63));
}

template <class Real>
Int saturate_to_int(const Operand<Real> &x) {
  constexpr float bound = 0x1p62F;
  const Bool is_nan = x != at<Real>(x, x.where);
  const Real in_range = select(at(is_nan, x.where), 0, clamp(x, -bound, bound));
  return detail::apply<Int, ScalarOp::to_int>(at(in_range, x.where));
}

} // namespace

Value::Value(std::shared_ptr<const Node> node)
    : node_(std::move(node)), scopes_opened_before_(trace::Scope::opened()) {}

Value::Value(const Value &other) : Value(other.node_) {}

Value::~Value() = default;

Value &Value::operator=(const Value &other) {
  if (this == &other)
    return *this;
  const trace::Scope *scope = trace::Scope::current();
  if (scope && scope->id() > scopes_opened_before_)
    trace::fail_at(other.node_->where, "this value is assigned to a variable from outside the ",
                   scope->role(), ", whose body is traced once; return the value instead");
  node_ = other.node_;
  return *this;
}

Value detail::constant(bool value, Where where) {
  return Value(trace::make_constant(DType::boolean, int64_t{value}, where));
}

Value detail::constant(int64_t value, Where where) {
  return Value(trace::make_constant(DType::i64, value, where));
}

Value detail::constant(float value, Where where) {
  return Value(trace::make_constant(DType::f32, double{value}, where));
}

Value detail::constant(double value, Where where) {
  return Value(trace::make_constant(DType::f64, value, where));
}

Value detail::apply(ScalarOp op, std::initializer_list<Value> operands, Where where) {
  Node node{.op = Op::scalar, .scalar_op = op, .where = where};
  for (const Value &operand : operands)
    node.operands.push_back(operand.node());
  node.type = Type::scalar(result_dtype(op, *node.operands.back()));
  return Value(trace::make(std::move(node)));
}

void detail::check_unrolled(int count, Where where) {
  if (count < 0 || count > max_unrolled)
    trace::fail_at(where, "`any` and `sum` unroll 0 to ", max_unrolled, " terms, not ", count,
                   "; precompute a longer one into a Table");
}

Int::Int(const Float &value, Where where) : Int(saturate_to_int(at(value, where))) {}

Int::Int(const Double &value, Where where) : Int(saturate_to_int(at(value, where))) {}

Int::Int(const Bool &value, Where where) : Int(select(at(value, where), 1, 0)) {}

Float::Float(const Int &value, Where where)
    : Float(detail::apply<Float, ScalarOp::to_float>(at(value, where))) {}

Float::Float(const Bool &value, Where where) : Float(select(at(value, where), 1.0F, 0.0F)) {}

Float::Float(const Double &value, Where where)
    : Float(detail::apply<Float, ScalarOp::to_float>(at(value, where))) {}

Double::Double(const Int &value, Where where)
    : Double(detail::apply<Double, ScalarOp::to_double>(at(value, where))) {}

Double::Double(const Float &value, Where where)
    : Double(detail::apply<Double, ScalarOp::to_double>(at(value, where))) {}

Double::Double(const Bool &value, Where where) : Double(Float(value, where), where) {}

Bool operator!(const Bool &x) { return BoolOperand(x, x.node()->where) ^ true; }

Bool operator==(const BoolOperand &a, const BoolOperand &b) { return !at(a ^ b, a.where); }

Int operator~(const IntOperand &x) { return x ^ -1; }

Int operator<<(const IntOperand &x, const IntOperand &count) {
  Int shifted = clamped_shift<ScalarOp::shift_left>(x, count);
  return is_legal_shift(count) ? shifted : select(at(count < 64, x.where), shifted, 0);
}

Int operator>>(const IntOperand &x, const IntOperand &count) {
  return clamped_shift<ScalarOp::shift_right>(x, count);
}

Float sigmoid(const FloatOperand &x) {
  const FloatOperand one(1, x.where);
  return one / (one + exp(at(-x, x.where)));
}

} // namespace kiln
