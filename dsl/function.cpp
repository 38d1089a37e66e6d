#include <kiln/function.h>
#include <kiln/variant.h>

#include "dsl/fail.h"
#include "dsl/precision.h"
#include "dsl/scope.h"
#include "dsl/tile_types.h"

#include <algorithm>
#include <unordered_map>

namespace kiln {

using detail::ScalarType;
using trace::Node;
using trace::NodePtr;
using trace::Type;

namespace {

constexpr size_t max_function_size = 4096;

Type type_of(ScalarType type) {
  return Type::scalar(type == ScalarType::boolean   ? DType::boolean
                      : type == ScalarType::integer ? DType::i64
                                                    : DType::f32);
}

const char *noun_for(const Type &type) {
  if (type.kind != Type::Kind::scalar)
    return "a tile";
  if (type.dtype == DType::f64)
    return "a Double";
  return type.dtype == DType::boolean ? "a Bool" : type.dtype == DType::i64 ? "an Int" : "a Float";
}

NodePtr checked_result(const Value &value, const Type &wanted, std::string_view role, Where where) {
  const Type &type = value.node()->type;
  if (type == wanted)
    return value.node();
  if (wanted.dtype == DType::f32 && type == Type::scalar(DType::i64))
    return Float(Int(value.node()), where).node();
  if (wanted.dtype == DType::f32 && type == Type::scalar(DType::f64))
    return Float(Double(value.node()), where).node();
  trace::fail_at(where, "a ", role, " must return ", noun_for(wanted), ", but this one returns ",
                 noun_for(type),
                 wanted.dtype == DType::boolean ? "; compare it, as in `x != 0`"
                                                : "; convert it, or choose with `select`");
}

} // namespace

detail::TracedBody detail::trace_function(std::string_view role, ScalarType result,
                                          std::span<const ScalarType> arguments,
                                          const ScalarBody &body, Where where) {
  return trace::trace_body(role, result, arguments, body, where);
}

detail::TracedBody trace::trace_body(std::string_view role, std::optional<ScalarType> result,
                                     std::span<const ScalarType> arguments,
                                     const detail::ScalarBody &body, Where where) {
  trace::Scope scope(trace::Scope::Kind::function, role);
  std::vector<Value> values;
  for (ScalarType type : arguments)
    values.emplace_back(scope.add_argument(type_of(type), where));
  const Value returned = body(values);
  const Type wanted = type_of(result.value_or(scalar_type_of(returned.node()->type.dtype)));
  detail::TracedBody function = scope.close({checked_result(returned, wanted, role, where)}, where);

  const size_t size = trace::operands_first(*function).size();
  if (const size_t limit = max_function_size * scope.headroom(); size > limit)
    trace::fail_at(where, "this ", role, " has ", size, " operations, and the limit is ", limit,
                   "; precompute part of it into a Table");
  return function;
}

namespace {

/// Records a function's operations again, in the current scope, with any precisions that are given.
class Copier {
public:
  explicit Copier(trace::Precisions precisions = {}) : precisions_(std::move(precisions)) {}

  NodePtr copy(const trace::Region &function, std::span<const Value> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i)
      copies_[function.arguments[i].get()] = arguments[i].node();
    for (const Node *node : trace::operands_first(function))
      if (node->op != trace::Op::argument &&
          (node->scope == function.scope || (node->scope == 0 && changes(*node))))
        copies_[node] = copy(*node);
    return copy_of(function.results.front());
  }

private:
  NodePtr copy_of(const NodePtr &node) const {
    const auto found = copies_.find(node.get());
    return found == copies_.end() ? node : found->second;
  }

  bool changes(const Node &node) const {
    return precisions_.contains(&node) ||
           std::ranges::any_of(node.operands,
                               [&](const NodePtr &operand) { return copy_of(operand) != operand; });
  }

  NodePtr copy(const Node &original) {
    Node node = original;
    if (const auto precision = precisions_.find(&original); precision != precisions_.end())
      node.value = static_cast<int64_t>(precision->second);
    for (NodePtr &operand : node.operands)
      operand = copy_of(operand);
    if (node.region) {
      trace::Scope scope(trace::Scope::Kind::function, "function");
      std::vector<Value> arguments;
      for (const NodePtr &argument : node.region->arguments)
        arguments.emplace_back(scope.add_argument(argument->type, argument->where));
      node.region = scope.close({copy(*node.region, arguments)}, node.where);
    }
    return trace::make(std::move(node));
  }

  trace::Precisions precisions_;
  std::unordered_map<const Node *, NodePtr> copies_;
};

NodePtr call_precisely(const trace::Region &function, std::initializer_list<Value> arguments) {
  return Copier(trace::find_precisions(function)).copy(function, arguments);
}

} // namespace

Value detail::call(const trace::Region *function, std::initializer_list<Value> arguments) {
  if (!function)
    throw Error(ErrorKind::trace, "an empty Function was called; test `empty()` first");
  return Value(Copier().copy(*function, arguments));
}

Score trace::with_accurate_functions(const Score &score) {
  if (score.empty())
    return score;
  using enum detail::ScalarOp;
  const Region &function = *score.traced().region();
  Precisions precisions = find_precisions(function);
  for (auto &[node, precision] : precisions)
    if (std::ranges::count(std::array{add, subtract, multiply, divide}, node->scalar_op) == 0)
      precision = std::max(precision, Precision::accurate);
  return [&](const Float &s, const Position &p) {
    const Value arguments[] = {s, p.b, p.h, p.q, p.k, p.q_pos, p.q_len, p.k_len};
    return Float(Copier(precisions).copy(function, arguments));
  };
}

Position Position::at(const IntOperand &query, const IntOperand &key) const {
  // Keeping the difference lets this follow a position whose q_pos was realigned.
  return {b, h, query, key, query + (q_pos - q), q_len, k_len};
}

Bool Mask::operator()(const Position &p) const {
  if (empty())
    return true;
  return Bool(call_precisely(*traced_.region(), {p.b, p.h, p.q, p.k, p.q_pos, p.q_len, p.k_len}));
}

Float Score::operator()(const Float &score, const Position &p) const {
  if (empty())
    return score;
  return Float(
      call_precisely(*traced_.region(), {score, p.b, p.h, p.q, p.k, p.q_pos, p.q_len, p.k_len}));
}

} // namespace kiln
