#include "dsl/precision.h"

#include "dsl/scope.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace kiln::trace {
namespace {

using detail::ScalarOp;

/// The `value` of a comparison that `as_computed` made.
constexpr int64_t no_decision = -1;

} // namespace

bool decides(const Node &node) {
  if (node.op != Op::scalar || node.integer() == no_decision)
    return false;
  return !is_real(node) || node.scalar_op == ScalarOp::floor || node.scalar_op == ScalarOp::rint ||
         node.scalar_op == ScalarOp::fmod;
}

Precision precision_of(const Node &node) {
  return node.op == Op::scalar ? static_cast<Precision>(node.integer()) : Precision::fast;
}

Precisions find_precisions(const Region &function) {
  std::vector<const Node *> nodes = operands_first(function);
  // Nodes of the kernel around the function keep their own precision.
  std::erase_if(
      nodes, [&](const Node *node) { return node->scope != 0 && node->scope != function.scope; });

  std::unordered_set<const Node *> decisive;
  for (const Node *node : std::views::reverse(nodes))
    if (decides(*node) || decisive.contains(node))
      for (const NodePtr &operand : node->operands)
        if (is_real(*operand))
          decisive.insert(operand.get());

  std::unordered_set<const Node *> of_score;
  Precisions precisions;
  for (const Node *node : nodes) {
    if (!is_real(*node))
      continue;
    const auto is_of_score = [&](const NodePtr &operand) {
      return of_score.contains(operand.get());
    };
    if (node->op == Op::argument || std::ranges::any_of(node->operands, is_of_score))
      of_score.insert(node);
    const Precision needed = decisive.contains(node)   ? Precision::exact
                             : of_score.contains(node) ? Precision::fast
                                                       : Precision::accurate;
    if (node->op == Op::scalar)
      precisions[node] = std::max(needed, precision_of(*node));
  }
  return precisions;
}

Bool as_computed(const Bool &comparison) {
  Node copy = *comparison.node();
  copy.value = no_decision;
  return Bool(make(std::move(copy)));
}

} // namespace kiln::trace
