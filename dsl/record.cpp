#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"

#include <algorithm>

namespace kiln::trace {
namespace {

std::vector<Parameter> parameters_of(const std::vector<const Node *> &nodes) {
  std::vector<Parameter> parameters;
  for (const Node *node : nodes) {
    if (node->op != Op::parameter)
      continue;
    const auto twin = std::ranges::find(parameters, node->parameter->name, &Parameter::name);
    if (twin != parameters.end())
      fail_at(node->where, "the parameter '", twin->name, "' has the name of another, declared at ",
              to_string(twin->location), "; rename one, or use one object for both");
    parameters.push_back(*node->parameter);
  }
  return parameters;
}

bool writes(const Node *node) { return node->op == Op::store || node->op == Op::scatter; }

const Node &viewed(const NodePtr &tensor) {
  return tensor->parameter ? *tensor : *tensor->operands[0];
}

/// Loads are pure only because nothing that a kernel loads is ever stored to.
void check_loads_are_pure(const std::vector<const Node *> &nodes) {
  for (const Node *store : nodes) {
    if (!writes(store))
      continue;
    for (const Node *load : nodes)
      if (load->op == Op::load && &viewed(load->operands[0]) == &viewed(store->operands[1]))
        fail_at(store->where, "this stores to '", viewed(store->operands[1]).parameter->name,
                "', which is loaded at ", to_string(load->where),
                "; a kernel's inputs and outputs must be different tensors");
  }
}

} // namespace

Kernel record(std::string_view name, const std::function<void()> &body) {
  if (!is_identifier(name))
    throw Error(ErrorKind::trace, concat("a kernel's name must be a C identifier of up to ",
                                         longest_name, " characters, unlike '", name, "'"));
  Scope scope(Scope::Kind::kernel, "kernel");
  if (body)
    body();
  Kernel kernel{.name = std::string(name), .body = scope.close({}, {})};

  const std::vector<const Node *> nodes = operands_first(*kernel.body);
  if (std::ranges::none_of(nodes, writes))
    throw Error(ErrorKind::trace,
                concat("the kernel '", name, "' stores nothing, so it would do nothing"));
  check_loads_are_pure(nodes);
  kernel.parameters = parameters_of(nodes);
  kernel.text = canonical_text(kernel);
  return kernel;
}

} // namespace kiln::trace
