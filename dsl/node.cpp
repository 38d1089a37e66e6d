#include "dsl/node.h"

#include <algorithm>
#include <unordered_set>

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

EmissionOrder::EmissionOrder(const Kernel &kernel) {
  for (const Node *node : operands_first(*kernel.body))
    if (node->op != Op::argument)
      nodes_[node->scope == 0 ? kernel.body->scope : node->scope].push_back(node);
}

size_t parameter_index(const Kernel &kernel, const Node &node) {
  return std::ranges::find(kernel.parameters, node.parameter->name, &Parameter::name) -
         kernel.parameters.begin();
}

} // namespace kiln::trace
