#pragma once

#include "dsl/node.h"

#include <string>
#include <string_view>

namespace kiln::trace {

/// A body that this thread is tracing, for as long as the object lives.
class Scope {
public:
  enum class Kind { kernel, loop, function };

  /// `role` names the body in errors.
  Scope(Kind kind, std::string_view role);
  ~Scope();
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;

  /// The innermost scope, or null.
  static Scope *current();
  /// How many scopes all threads have opened. Every later one has a larger id.
  static ScopeId opened();

  ScopeId id() const { return region_.scope; }
  Kind kind() const { return kind_; }
  const std::string &role() const { return role_; }
  /// Whether nodes made in scope `id` may be used here.
  bool sees(ScopeId id) const;
  bool is_in_kernel() const { return kind_ == Kind::kernel || (outer_ && outer_->is_in_kernel()); }
  /// Multiplies the limits on size and depth. A kernel wraps a user's function in more operations,
  /// and that must not push a function that was within the limits past them.
  int headroom() const;

  NodePtr add_argument(Type type, Where where);
  void add_statement(NodePtr statement) { region_.statements.push_back(std::move(statement)); }
  size_t statements() const { return region_.statements.size(); }
  std::shared_ptr<const Region> close(std::vector<NodePtr> results, Where where);

private:
  Kind kind_;
  std::string role_;
  Scope *outer_;
  Region region_;
};

/// Places the node in the current scope, having checked its operands' scopes and its depth.
NodePtr make(Node node);
/// The same, for an operation that only a kernel's own code may hold.
NodePtr make_in_kernel(Node node);
/// The same, for one that the function of a kernel's map may hold as well. A mask or score function
/// may not: it is also saved, and evaluated on the host.
NodePtr make_under_kernel(Node node);
NodePtr make_result(const NodePtr &of, int64_t index, Type type);
NodePtr make_constant(DType dtype, Number value, Where where);
NodePtr make_parameter(Parameter parameter);

/// A kernel's name becomes part of a folder's name, which may have at most 255 bytes.
constexpr size_t longest_name = 200;
bool is_identifier(std::string_view name);

} // namespace kiln::trace
