#include "dsl/node.h"

#include <algorithm>
#include <map>

namespace kiln::trace {
namespace {

struct DepthFirst {
  void visit(const Region &region) {
    visit(region.statements);
    visit(region.results);
  }

  void visit(const std::vector<NodePtr> &nodes) {
    for (const NodePtr &node : nodes) {
      if (!seen.insert(node.get()).second)
        continue;
      visit(node->operands);
      if (node->region)
        visit(*node->region);
      order.push_back(node.get());
    }
  }

  std::unordered_set<const Node *> seen;
  std::vector<const Node *> order;
};

} // namespace

std::vector<const Node *> operands_first(const Region &region) {
  DepthFirst search;
  search.visit(region);
  return std::move(search.order);
}

Boxes order_of(const Node &view) {
  std::vector<int64_t> numbers;
  for (const NodePtr &number : std::span(view.operands).subspan(1))
    numbers.push_back(number->integer());
  const size_t axes = numbers.size() / 2;
  return {Dims(std::span(numbers).first(axes)), Dims(std::span(numbers).last(axes))};
}

std::unordered_set<const Node *> written_by(const std::vector<const Node *> &nodes) {
  std::unordered_set<const Node *> written;
  for (const Node *node : nodes)
    if (node->op == Op::store || node->op == Op::scatter || node->op == Op::atomic)
      written.insert(&viewed(*node->operands[1]));
  return written;
}

EmissionOrder::EmissionOrder(const Kernel &kernel) {
  const std::vector<const Node *> all = operands_first(*kernel.body);
  written_ = written_by(all);
  for (const Node *node : all)
    if (node->op != Op::argument)
      nodes_[node->scope == 0 ? kernel.body->scope : node->scope].push_back(node);
  if (std::ranges::any_of(all, [&](const Node *node) { return is_ordered_load(*node); }))
    keep_between_statements(*kernel.body);
}

/// A load that only a later statement needs must still not follow a store that it preceded.
void EmissionOrder::keep_between_statements(const Region &region) {
  std::vector<const Node *> &nodes = nodes_[region.scope];
  std::multimap<std::pair<size_t, bool>, const Node *> by_place;
  for (const Node *node : nodes) {
    const size_t place = node->earlier_statements;
    const bool is_statement =
        place < region.statements.size() && region.statements[place].get() == node;
    by_place.emplace(std::pair(place, is_statement), node);
  }
  std::ranges::transform(by_place, nodes.begin(), [](const auto &entry) { return entry.second; });
  for (const Node *node : nodes)
    if (node->region)
      keep_between_statements(*node->region);
}

size_t parameter_index(const Kernel &kernel, const Node &node) {
  return std::ranges::find(kernel.parameters, node.parameter->name, &Parameter::name) -
         kernel.parameters.begin();
}

} // namespace kiln::trace
