#include "dsl/saved_variant/operations.h"

#include "dsl/fail.h"

#include <algorithm>

namespace kiln::trace {
namespace {

using detail::ScalarOp;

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

/// <kiln/operations.def> describes these.
enum class Types { integers, bits, f32, floats, numbers, any, choice };
enum Arity : size_t { UNARY = 1, BINARY, TERNARY };

/// Gives `expression` three arguments: the operands as values of type T, and then nulls.
template <class T, Arity arity, Types types>
Value apply_as(const Operands &o, const auto &expression) {
  const auto a = o.get<std::conditional_t<types == Types::choice, Bool, T>>(0);
  if constexpr (arity == UNARY)
    return expression(a, nullptr, nullptr);
  else if constexpr (arity == BINARY)
    return expression(a, o.get<T>(1), nullptr);
  else
    return expression(a, o.get<T>(1), o.get<T>(2));
}

/// Chooses the type that the operands have in common.
template <Arity arity, Types types>
Value apply_promoted(const Operands &o, const auto &expression) {
  if constexpr (types == Types::bits || types == Types::any || types == Types::choice)
    if (o.is(types == Types::choice ? 1 : 0, DType::boolean))
      return apply_as<Bool, arity, types>(o, expression);
  if constexpr (types == Types::integers || types == Types::bits) {
    return apply_as<Int, arity, types>(o, expression);
  } else {
    if constexpr (types != Types::f32)
      if (o.any(DType::f64))
        return apply_as<Double, arity, types>(o, expression);
    if constexpr (types != Types::f32 && types != Types::floats)
      if (!o.any(DType::f32))
        return apply_as<Int, arity, types>(o, expression);
    return apply_as<Float, arity, types>(o, expression);
  }
}

Bool operator~(const BoolOperand &x) { return !x; }

template <class To, class From>
To convert(const Operand<From> &x) {
  if constexpr (std::same_as<To, From>)
    return x;
  else
    return To(From(x), x.where);
}

struct Operation {
  kiln_op op;
  std::string_view enumerator;
  size_t operand_count;
  Value (*apply)(const Operands &);

  std::string name() const {
    std::string word(enumerator.substr(std::string_view("KILN_OP_").size()));
    for (char &letter : word) // std::tolower would follow the host's locale.
      if (letter >= 'A' && letter <= 'Z')
        letter += 'a' - 'A';
    return word;
  }
};

const Operation operations[] = {
#define KILN_OPERATION(enumerator, value, name, arity, types, expression)                          \
  {enumerator, #enumerator, arity, [](const Operands &o) {                                         \
     return apply_promoted<arity, Types::types>(                                                   \
         o, [](const auto &a, const auto &b, const auto &c) { return expression; });               \
   }},
#include <kiln/operations.def>
};

const Operation &operation_of(kiln_op op) {
  const Operation *found = std::ranges::find(operations, op, &Operation::op);
  if (found == std::end(operations))
    fail_argument("there is no operation ", op, "; pass a KILN_OP_...");
  return *found;
}

} // namespace

std::vector<Value> fields_of(const Position &p) {
  return {p.b, p.h, p.q, p.k, p.q_pos, p.q_len, p.k_len};
}

std::string name_of(ScalarOp op) { return operation_of(static_cast<kiln_op>(op)).name(); }

std::optional<kiln_op> find_operation(std::string_view name) {
  const Operation *found = std::ranges::find(operations, name, &Operation::name);
  return found == std::end(operations) ? std::nullopt : std::optional(found->op);
}

Value apply_operation(kiln_op op, std::span<const Value> operands, Where where) {
  const Operation &operation = operation_of(op);
  const std::string name = operation.name();
  if (const size_t count = operation.operand_count; operands.size() != count)
    fail_at(where, "'", name, "' takes ", count, count == 1 ? " operand" : " operands", ", not ",
            operands.size());
  return operation.apply({name, operands, where});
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

Value search_list(const Value &last, const Value &value, Where where) {
  const Type integer = Type::scalar(DType::i64);
  if (last.node()->op != Op::lookup || last.node()->type != integer ||
      value.node()->type != integer)
    fail_at(where, "'contains' takes a read of a table of integers, and then an integer");
  return Value(make({.op = Op::contains,
                     .type = Type::scalar(DType::boolean),
                     .operands = {last.node(), value.node()},
                     .where = where}));
}

} // namespace kiln::trace
