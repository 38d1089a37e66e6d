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

void check_gathers_are_pure(const std::vector<const Node *> &nodes,
                            const std::unordered_set<const Node *> &written) {
  for (const Node *load : nodes)
    if (load->op == Op::load && load->operands[0]->op == Op::gather &&
        written.contains(&viewed(*load->operands[0])))
      fail_at(load->where, "load_runs cannot read '", viewed(*load->operands[0]).parameter->name,
              "', which the kernel also writes; use `load`, or another tensor");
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
  const std::unordered_set<const Node *> written = written_by(nodes);
  if (written.empty())
    throw Error(ErrorKind::trace,
                concat("the kernel '", name, "' stores nothing, so it would do nothing"));
  check_gathers_are_pure(nodes, written);
  kernel.parameters = parameters_of(nodes);
  kernel.text = canonical_text(kernel);
  return kernel;
}

} // namespace kiln::trace
