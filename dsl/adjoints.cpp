// Plain reverse mode hands the untaken side of a select a 0, and then multiplies that by slopes
// that may be NaN there. So each adjoint here carries the condition under which it counts, and
// becomes 0 by a select only after the last multiplication.

#include "dsl/adjoints.h"

#include "dsl/fail.h"
#include "dsl/precision.h"

#include <kiln/double.h>

#include <numbers>
#include <ranges>
#include <unordered_set>

namespace kiln::trace {
namespace {

using detail::ScalarOp;

/// The choices that lead from the result to a node, innermost first. Null always holds.
struct Path;
using PathPtr = std::shared_ptr<const Path>;

struct Path {
  PathPtr outer;
  Bool choice;
  bool side;
  Bool holds; ///< `choice == side`, and all that is outside it.
};

bool implies(const PathPtr &inner, const PathPtr &outer) {
  return inner == outer || (inner && implies(inner->outer, outer));
}

bool are_opposite_sides(const Path &a, const Path &b) {
  return a.outer == b.outer && a.choice.node() == b.choice.node() && a.side != b.side;
}

/// d(result) / d(a node): `value` where `path` holds, and 0 elsewhere.
struct Adjoint {
  Float value;
  PathPtr path;

  Adjoint where(const Bool &choice, bool side = true) const {
    const Bool taken = side ? choice : !choice;
    return {value, std::make_shared<const Path>(
                       Path{path, choice, side, path ? path->holds && taken : taken})};
  }

  Adjoint times(const Float &factor) const {
    return {is_constant(value, 1) ? factor : is_constant(factor, 1) ? value : value * factor, path};
  }

  Adjoint over(const Float &divisor) const { return {value / divisor, path}; }

  Adjoint negated() const {
    const Node &node = *value.node();
    return {node.op == Op::constant ? Float(-std::get<double>(node.value)) : -value, path};
  }

  /// The adjoint as one value, for use where `known` holds.
  Float given(const PathPtr &known) const {
    return implies(known, path) ? value : select(path->holds, value, 0);
  }
};

Adjoint sum(const Adjoint &a, const Adjoint &b) {
  if (implies(b.path, a.path))
    return {a.value + b.given(a.path), a.path};
  if (implies(a.path, b.path))
    return sum(b, a);
  if (!are_opposite_sides(*a.path, *b.path))
    return Adjoint{a.given(nullptr) + b.given(nullptr)}.where(a.path->holds || b.path->holds);
  if (is_constant(a.value, 1) && is_constant(b.value, 1))
    return {a.value, a.path->outer};
  return {a.path->side ? select(a.path->choice, a.value, b.value)
                       : select(a.path->choice, b.value, a.value),
          a.path->outer};
}

/// Slopes need no more than an f32.
Float as_float(const NodePtr &node) {
  return node->type.dtype == DType::f64 ? Float(Double(node), node->where) : Float(node);
}

/// Compares two floats of one type, and asks no precision of them.
Bool holds(const NodePtr &a, ScalarOp comparison, const NodePtr &b) {
  return as_computed(Bool(detail::apply(comparison, {Value(a), Value(b)}, a->where).node()));
}

Bool is_nonzero(const Float &x) { return as_computed(x != 0); }

/// What operand number `index` of the float operation `result` gets of its adjoint `g`.
Adjoint pull_back(const NodePtr &result, size_t index, const Adjoint &g) {
  const std::vector<NodePtr> &operands = result->operands;
  const bool is_first = index == 0;
  const Float y = as_float(result), a = as_float(operands.front()), b = as_float(operands.back());
  switch (result->scalar_op) {
  case ScalarOp::to_float:
  case ScalarOp::to_double:
  case ScalarOp::round_to_f16:
  case ScalarOp::round_to_bf16:
  case ScalarOp::add:
    return g;
  case ScalarOp::subtract:
    return is_first ? g : g.negated();
  case ScalarOp::negate:
    return g.negated();
  case ScalarOp::multiply:
    return g.times(is_first ? b : a);
  case ScalarOp::divide:
    // A divisor that has overflowed, as a sigmoid's does, has an infinite slope of its own.
    return is_first ? g.over(b) : g.negated().times(y).over(b).where(is_nonzero(y));
  case ScalarOp::abs:
    return g.times(select(as_computed(a < 0), -1.0F, 1.0F)).where(is_nonzero(a));
  case ScalarOp::select:
    return g.where(Bool(operands.front()), index == 1);
  case ScalarOp::min:
  case ScalarOp::max:
  case ScalarOp::clamp_min:
  case ScalarOp::clamp_max:
    return g.where(holds(result, ScalarOp::equal, operands.front()), is_first);
  case ScalarOp::minimum:
  case ScalarOp::maximum:
    return g.times(select(holds(operands.front(), ScalarOp::equal, operands.back()), 0.5F, 1.0F))
        .where(holds(result, ScalarOp::equal, operands[index]));
  case ScalarOp::fmod:
    return is_first ? g : g.times(rint((y - a) / b));
  case ScalarOp::expm1:
    return g.times(exp(a));
  case ScalarOp::log2:
    return g.over(a * std::numbers::ln2);
  case ScalarOp::log10:
    return g.over(a * std::numbers::ln10);
  case ScalarOp::log1p:
    return g.over(1 + a);
  case ScalarOp::atan2:
    return g.times(is_first ? b : -a).over(a * a + b * b).where(is_nonzero(a * a + b * b));
  case ScalarOp::exp:
    return g.times(y);
  case ScalarOp::exp2:
    return g.times(y * std::numbers::ln2);
  case ScalarOp::log:
    return g.over(a);
  case ScalarOp::pow:
    return is_first ? g.times(b * pow(a, b - 1)).where(is_nonzero(b))
                    : g.times(y * log(a)).where(is_nonzero(a));
  case ScalarOp::sqrt:
    return g.times(0.5 / y);
  case ScalarOp::tanh:
    return g.times(1 - y * y);
  case ScalarOp::erf:
    return g.times(exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi));
  case ScalarOp::sin:
    return g.times(cos(a));
  case ScalarOp::cos:
    return g.negated().times(sin(a));
  case ScalarOp::modulo:
  case ScalarOp::bit_and:
  case ScalarOp::bit_or:
  case ScalarOp::bit_xor:
  case ScalarOp::shift_left:
  case ScalarOp::shift_right:
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
  case ScalarOp::to_int:
  case ScalarOp::floor:
  case ScalarOp::rint:
    break;
  }
  fail_at(result->where, "this operation has no derivative");
}

bool is_smooth(const Node &node) {
  return node.op == Op::scalar && is_real(node) && node.scalar_op != ScalarOp::floor &&
         node.scalar_op != ScalarOp::rint;
}

/// The floats that change smoothly with `input`.
std::unordered_set<const Node *> dependents_of(const Node &input,
                                               const std::vector<const Node *> &nodes) {
  std::unordered_set<const Node *> dependents{&input};
  for (const Node *node : nodes)
    for (const NodePtr &operand : node->operands)
      if (is_smooth(*node) && dependents.contains(operand.get()))
        dependents.insert(node);
  return dependents;
}

} // namespace

std::optional<Float> differentiate(const Float &result, const Node &input) {
  const std::vector<const Node *> nodes = nodes_of(result);
  const std::unordered_set<const Node *> dependents = dependents_of(input, nodes);
  if (!dependents.contains(result.node().get()))
    return std::nullopt;

  struct Reached {
    NodePtr primal;
    Adjoint adjoint;
  };
  std::unordered_map<const Node *, Reached> reached{{result.node().get(), {result.node(), {1}}}};
  for (const Node *node : std::views::reverse(nodes)) {
    if (node == &input || !reached.contains(node))
      continue;
    const auto &[primal, adjoint] = reached.at(node);
    for (size_t i = 0; i < node->operands.size(); ++i) {
      const NodePtr &operand = node->operands[i];
      if (!dependents.contains(operand.get()))
        continue;
      const Adjoint part = pull_back(primal, i, adjoint);
      const auto [entry, is_new] = reached.insert({operand.get(), {operand, part}});
      if (!is_new)
        entry->second.adjoint = sum(entry->second.adjoint, part);
    }
  }
  return reached.at(&input).adjoint.given(nullptr);
}

std::vector<const Node *> nodes_of(const Value &value) {
  return operands_first({.results = {value.node()}});
}

bool is_constant(const Float &value, double number) {
  return value.node()->op == Op::constant && value.node()->value == Number(number);
}

} // namespace kiln::trace
