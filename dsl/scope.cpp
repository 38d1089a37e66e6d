#include "dsl/scope.h"

#include "dsl/fail.h"

#include <algorithm>
#include <atomic>

namespace kiln::trace {
namespace {

constexpr int max_depth = 384;

std::atomic<ScopeId> scopes_opened = 0;
thread_local Scope *innermost = nullptr;

void check_visible(const Node &operand, Where use) {
  if (operand.scope != 0 && !(innermost && innermost->sees(operand.scope)))
    fail_at(use, "this uses a value from ", to_string(operand.where),
            ", which belongs to another traced body; return it from there, or compute it here");
}

int deepest(const std::vector<NodePtr> &nodes) {
  int depth = 0;
  for (const NodePtr &node : nodes)
    depth = std::max(depth, node->depth);
  return depth;
}

} // namespace

Scope::Scope(Kind kind, std::string_view role)
    : kind_(kind), role_(role), outer_(innermost), region_{.scope = ++scopes_opened} {
  innermost = this;
}

Scope::~Scope() { innermost = outer_; }

Scope *Scope::current() { return innermost; }

ScopeId Scope::opened() { return scopes_opened; }

bool Scope::sees(ScopeId id) const {
  return id == region_.scope || (kind_ != Kind::kernel && outer_ && outer_->sees(id));
}

int Scope::headroom() const { return is_in_kernel() ? 4 : 1; }

NodePtr Scope::add_argument(Type type, Where where) {
  return region_.arguments.emplace_back(make({.op = Op::argument, .type = type, .where = where}));
}

std::shared_ptr<const Region> Scope::close(std::vector<NodePtr> results, Where where) {
  for (const NodePtr &result : results)
    check_visible(*result, where);
  region_.results = std::move(results);
  return std::make_shared<const Region>(std::move(region_));
}

NodePtr make(Node node) {
  for (const NodePtr &operand : node.operands)
    check_visible(*operand, node.where);
  node.scope = innermost ? innermost->id() : 0;
  node.earlier_statements = innermost ? innermost->statements() : 0;

  node.depth = node.operands.empty() ? 0 : 1 + deepest(node.operands);
  if (node.region)
    node.depth = std::max(
        {node.depth, 1 + deepest(node.region->statements), 1 + deepest(node.region->results)});
  if (const int limit = max_depth * (innermost ? innermost->headroom() : 1); node.depth > limit)
    fail_at(node.where, "this expression is more than ", limit,
            " operations deep; shorten the chain, or precompute part of it into a Table");
  return std::make_shared<const Node>(std::move(node));
}

NodePtr make_in_kernel(Node node) {
  if (!innermost)
    fail_at(node.where, "this operation belongs in the body of a Kernel");
  if (innermost->kind() == Scope::Kind::function)
    fail_at(node.where, "a ", innermost->role(), " may use only scalar operations");
  return make(std::move(node));
}

NodePtr make_under_kernel(Node node) {
  if (!innermost || !innermost->is_in_kernel())
    fail_at(node.where, "this operation belongs in the body of a Kernel");
  return make(std::move(node));
}

NodePtr make_result(const NodePtr &of, int64_t index, Type type) {
  return make(
      {.op = Op::result, .type = type, .operands = {of}, .value = index, .where = of->where});
}

NodePtr make_constant(DType dtype, Number value, Where where) {
  return std::make_shared<const Node>(
      Node{.type = Type::scalar(dtype), .value = value, .where = where});
}

NodePtr make_parameter(Parameter parameter) {
  const Where where = parameter.location;
  if (!is_identifier(parameter.name))
    fail_at(where, "a parameter's name must be a C identifier of up to ", longest_name,
            " characters, unlike '", parameter.name, "'");
  const Type type = parameter.kind == Parameter::Kind::scalar
                        ? Type::scalar(widened(parameter.dtype))
                        : Type{Type::Kind::tensor, parameter.dtype};
  return std::make_shared<const Node>(
      Node{.op = Op::parameter,
           .type = type,
           .parameter = std::make_shared<const Parameter>(std::move(parameter)),
           .where = where});
}

bool is_identifier(std::string_view name) {
  const auto is_letter = [](char c) {
    return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && name.size() <= longest_name && is_letter(name.front()) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

} // namespace kiln::trace
