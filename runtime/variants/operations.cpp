#include "runtime/variants/operations.h"

#include "compiler/dsl/fail.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

using detail::ScalarOp;
using trace::fail_at;
using trace::Type;

/// The operands of one operation, each of which converts to the C++ type that is asked for.
class Operands {
public:
  Operands(std::string_view name, std::span<const Value> values, Where where)
      : name_(name), values_(values), where_(where) {}

  bool is(size_t index, DType dtype) const {
    return values_[index].node()->type == Type::scalar(dtype);
  }
  bool any(DType dtype) const {
    return std::ranges::any_of(
        values_, [&](const Value &value) { return value.node()->type == Type::scalar(dtype); });
  }

  template <class T>
  Operand<T> get(size_t index) const {
    const trace::NodePtr &node = values_[index].node();
    constexpr DType own = std::same_as<T, Bool>    ? DType::boolean
                          : std::same_as<T, Int>   ? DType::i64
                          : std::same_as<T, Float> ? DType::f32
                                                   : DType::f64;
    if constexpr (own == DType::f32 || own == DType::f64) {
      if (is(index, DType::i64) && node->op == trace::Op::constant)
        return {node->integer(), where_}; // As a literal does in C++.
      if (is(index, DType::i64))
        return {Int(node), where_};
      if (is(index, DType::f32))
        return {Float(node), where_};
    }
    if (own == DType::f32 && is(index, DType::f64))
      fail_at(where_, "'", name_, "' is not implemented for f64; convert its operands to f32");
    if (!is(index, own))
      refuse(index, own == DType::boolean ? "a boolean"
                    : own == DType::i64   ? "an integer"
                                          : "a number");
    return {T(node), where_};
  }

  Where where() const { return where_; }

private:
  [[noreturn]] void refuse(size_t index, const char *wanted) const {
    fail_at(where_, "operand ", index + 1, " of '", name_, "' must be ", wanted, ", but it is ",
            is(index, DType::boolean)         ? "a boolean; convert it"
            : is(index, DType::i64)           ? "an integer; compare it"
            : is_real(*values_[index].node()) ? "a float; convert or compare it"
                                              : "a table; read an element of it");
  }

  std::string_view name_;
  std::span<const Value> values_;
  Where where_;
};

struct Operation {
  kiln_op op;
  std::string_view name;
  size_t operand_count;
  std::optional<ScalarOp> recorded_as; ///< Unless it is made of other operations.
  Value (*apply)(const Operands &);
};

// clang-format off
#define KILN_A o.get<T>(0)
#define KILN_B o.get<T>(1)
#define KILN_C o.get<T>(2)
#define KILN_AS(Type, expression) [&]<class T = Type>() -> Value { return expression; }()
#define KILN_ON(Type, expression) [](const Operands &o) { return KILN_AS(Type, expression); }
#define KILN_ON_REALS(expression) \
  (o.any(DType::f64) ? KILN_AS(Double, expression) : KILN_AS(Float, expression))
#define KILN_REAL(expression) [](const Operands &o) { return KILN_ON_REALS(expression); }
#define KILN_ON_NUMBERS(expression) \
  (o.any(DType::f32) || o.any(DType::f64) ? KILN_ON_REALS(expression) : KILN_AS(Int, expression))
#define KILN_NUMERIC(expression) [](const Operands &o) { return KILN_ON_NUMBERS(expression); }
#define KILN_LOGICAL(on_booleans, on_integers) [](const Operands &o) { \
    return o.is(0, DType::boolean) ? KILN_AS(Bool, on_booleans) : KILN_AS(Int, on_integers); }
#define KILN_ON_ANY(index, expression) [](const Operands &o) { \
    return o.is(index, DType::boolean) ? KILN_AS(Bool, expression) : KILN_ON_NUMBERS(expression); }

template <class To>
Value convert(const Operands &o) {
  if (o.is(0, DType::boolean))
    return To(Bool(o.get<Bool>(0)), o.where());
  if (o.is(0, DType::i64))
    return Operand<To>(Int(o.get<Int>(0)), o.where());
  if constexpr (!std::same_as<To, Double>)
    if (o.is(0, DType::f64))
      return To(Double(o.get<Double>(0)), o.where());
  if constexpr (std::same_as<To, Int>)
    return Int(Float(o.get<Float>(0)), o.where());
  else
    return o.get<To>(0);
}

/// Saved variants hold these names, so none may ever change.
const Operation operations[] = {
    {KILN_OP_ADD, "add", 2, ScalarOp::add, KILN_NUMERIC(KILN_A + KILN_B)},
    {KILN_OP_SUBTRACT, "subtract", 2, ScalarOp::subtract, KILN_NUMERIC(KILN_A - KILN_B)},
    {KILN_OP_MULTIPLY, "multiply", 2, ScalarOp::multiply, KILN_NUMERIC(KILN_A * KILN_B)},
    {KILN_OP_DIVIDE, "divide", 2, ScalarOp::divide, KILN_NUMERIC(KILN_A / KILN_B)},
    {KILN_OP_MODULO, "modulo", 2, ScalarOp::modulo, KILN_ON(Int, KILN_A % KILN_B)},
    {KILN_OP_NEGATE, "negate", 1, ScalarOp::negate, KILN_NUMERIC(-KILN_A)},
    {KILN_OP_ABS, "abs", 1, ScalarOp::abs, KILN_NUMERIC(abs(KILN_A))},
    {KILN_OP_MIN, "min", 2, ScalarOp::min, KILN_NUMERIC(min(KILN_A, KILN_B))},
    {KILN_OP_MAX, "max", 2, ScalarOp::max, KILN_NUMERIC(max(KILN_A, KILN_B))},
    {KILN_OP_CLAMP, "clamp", 3, {}, KILN_NUMERIC(clamp(KILN_A, KILN_B, KILN_C))},
    {KILN_OP_AND, "and", 2, ScalarOp::bit_and, KILN_LOGICAL(KILN_A & KILN_B, KILN_A & KILN_B)},
    {KILN_OP_OR, "or", 2, ScalarOp::bit_or, KILN_LOGICAL(KILN_A | KILN_B, KILN_A | KILN_B)},
    {KILN_OP_XOR, "xor", 2, ScalarOp::bit_xor, KILN_LOGICAL(KILN_A ^ KILN_B, KILN_A ^ KILN_B)},
    {KILN_OP_NOT, "not", 1, {}, KILN_LOGICAL(!KILN_A, ~KILN_A)},
    {KILN_OP_SHIFT_LEFT, "shift_left", 2, ScalarOp::shift_left, KILN_ON(Int, KILN_A << KILN_B)},
    {KILN_OP_SHIFT_RIGHT, "shift_right", 2, ScalarOp::shift_right, KILN_ON(Int, KILN_A >> KILN_B)},
    {KILN_OP_EQUAL, "equal", 2, ScalarOp::equal, KILN_ON_ANY(0, KILN_A == KILN_B)},
    {KILN_OP_NOT_EQUAL, "not_equal", 2, ScalarOp::not_equal, KILN_ON_ANY(0, KILN_A != KILN_B)},
    {KILN_OP_LESS, "less", 2, ScalarOp::less, KILN_NUMERIC(KILN_A < KILN_B)},
    {KILN_OP_LESS_EQUAL, "less_equal", 2, ScalarOp::less_equal, KILN_NUMERIC(KILN_A <= KILN_B)},
    {KILN_OP_GREATER, "greater", 2, {}, KILN_NUMERIC(KILN_A > KILN_B)},
    {KILN_OP_GREATER_EQUAL, "greater_equal", 2, {}, KILN_NUMERIC(KILN_A >= KILN_B)},
    {KILN_OP_SELECT, "select", 3, ScalarOp::select,
     KILN_ON_ANY(1, select(o.get<Bool>(0), KILN_B, KILN_C))},
    {KILN_OP_TO_INT, "to_int", 1, ScalarOp::to_int, convert<Int>},
    {KILN_OP_TO_FLOAT, "to_float", 1, ScalarOp::to_float, convert<Float>},
    {KILN_OP_EXP, "exp", 1, ScalarOp::exp, KILN_REAL(exp(KILN_A))},
    {KILN_OP_EXP2, "exp2", 1, ScalarOp::exp2, KILN_REAL(exp2(KILN_A))},
    {KILN_OP_LOG, "log", 1, ScalarOp::log, KILN_REAL(log(KILN_A))},
    {KILN_OP_POW, "pow", 2, ScalarOp::pow, KILN_ON(Float, pow(KILN_A, KILN_B))},
    {KILN_OP_SQRT, "sqrt", 1, ScalarOp::sqrt, KILN_REAL(sqrt(KILN_A))},
    {KILN_OP_TANH, "tanh", 1, ScalarOp::tanh, KILN_REAL(tanh(KILN_A))},
    {KILN_OP_ERF, "erf", 1, ScalarOp::erf, KILN_ON(Float, erf(KILN_A))},
    {KILN_OP_SIN, "sin", 1, ScalarOp::sin, KILN_ON(Float, sin(KILN_A))},
    {KILN_OP_COS, "cos", 1, ScalarOp::cos, KILN_ON(Float, cos(KILN_A))},
    {KILN_OP_SIGMOID, "sigmoid", 1, {}, KILN_REAL(sigmoid(KILN_A))},
    {KILN_OP_MINIMUM, "minimum", 2, ScalarOp::minimum, KILN_REAL(minimum(KILN_A, KILN_B))},
    {KILN_OP_MAXIMUM, "maximum", 2, ScalarOp::maximum, KILN_REAL(maximum(KILN_A, KILN_B))},
    {KILN_OP_CLAMP_MIN, "clamp_min", 2, ScalarOp::clamp_min, KILN_REAL(clamp_min(KILN_A, KILN_B))},
    {KILN_OP_CLAMP_MAX, "clamp_max", 2, ScalarOp::clamp_max, KILN_REAL(clamp_max(KILN_A, KILN_B))},
    {KILN_OP_FLOOR, "floor", 1, ScalarOp::floor, KILN_REAL(floor(KILN_A))},
    {KILN_OP_RINT, "rint", 1, ScalarOp::rint, KILN_REAL(rint(KILN_A))},
    {KILN_OP_FMOD, "fmod", 2, ScalarOp::fmod, KILN_REAL(fmod(KILN_A, KILN_B))},
    {KILN_OP_EXPM1, "expm1", 1, ScalarOp::expm1, KILN_REAL(expm1(KILN_A))},
    {KILN_OP_LOG2, "log2", 1, ScalarOp::log2, KILN_REAL(log2(KILN_A))},
    {KILN_OP_LOG10, "log10", 1, ScalarOp::log10, KILN_ON(Float, log10(KILN_A))},
    {KILN_OP_LOG1P, "log1p", 1, ScalarOp::log1p, KILN_REAL(log1p(KILN_A))},
    {KILN_OP_ATAN2, "atan2", 2, ScalarOp::atan2, KILN_REAL(atan2(KILN_A, KILN_B))},
    {KILN_OP_TO_DOUBLE, "to_double", 1, ScalarOp::to_double, convert<Double>},
    {KILN_OP_ROUND_TO_F16, "round_to_f16", 1, ScalarOp::round_to_f16,
     KILN_ON(Float, round_to_f16(KILN_A))},
    {KILN_OP_ROUND_TO_BF16, "round_to_bf16", 1, ScalarOp::round_to_bf16,
     KILN_ON(Float, round_to_bf16(KILN_A))},
};
// clang-format on

} // namespace

std::vector<Value> fields_of(const Position &p) {
  return {p.b, p.h, p.q, p.k, p.q_pos, p.q_len, p.k_len};
}

std::string_view name_of(ScalarOp op) {
  const Operation *found = std::ranges::find(operations, op, &Operation::recorded_as);
  if (found == std::end(operations))
    throw std::logic_error("a scalar operation has no name in saved variants");
  return found->name;
}

std::optional<kiln_op> find_operation(std::string_view name) {
  const Operation *found = std::ranges::find(operations, name, &Operation::name);
  return found == std::end(operations) ? std::nullopt : std::optional(found->op);
}

Value apply_operation(kiln_op op, std::span<const Value> operands, Where where) {
  const Operation *found = std::ranges::find(operations, op, &Operation::op);
  if (found == std::end(operations))
    trace::fail_argument("there is no operation ", op, "; pass a KILN_OP_...");
  if (operands.size() != found->operand_count)
    fail_at(where, "'", found->name, "' takes ", found->operand_count,
            found->operand_count == 1 ? " operand" : " operands", ", not ", operands.size());
  return found->apply({found->name, operands, where});
}

Value declare(const VariantParameter &parameter, Where where) {
  const auto &[name, dtype, rank] = parameter;
  if (rank < 0 || rank > 4)
    fail_at(where, "table '", name, "' must have rank 1 to 4, not ", rank);
  if (rank > 0)
    return detail::declare_table(name, dtype, rank, where);
  if (size_of(dtype) < 4)
    fail_at(where, "scalar '", name, "' must be i32, i64, f32 or f64, not ", kiln::name_of(dtype));
  return detail::declare_scalar(name, dtype, where);
}

Value read_table(const Value &table, std::span<const Value> indices, Where where) {
  const trace::Parameter *parameter = table.node()->parameter.get();
  if (!parameter || !parameter->is_table)
    fail_at(where, "only a table can be read by index");
  if (std::ssize(indices) != parameter->rank())
    fail_at(where, "table '", parameter->name, "' has rank ", parameter->rank(),
            ", so it takes as many indices, not ", indices.size());
  const Operands operands(parameter->name, indices, where);
  const auto at = [&](size_t index) { return operands.get<Int>(index); };
  switch (indices.size()) {
  case 1:
    return detail::lookup(table, {at(0)});
  case 2:
    return detail::lookup(table, {at(0), at(1)});
  case 3:
    return detail::lookup(table, {at(0), at(1), at(2)});
  default:
    return detail::lookup(table, {at(0), at(1), at(2), at(3)});
  }
}

} // namespace kiln::runtime
