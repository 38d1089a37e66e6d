#pragma once

#include "runtime/recipes/recipe.h"

#include <map>
#include <set>

namespace kiln::runtime {

/// An integer that each call computes. Division rounds down, and gives 0 for a zero divisor.
class Size {
  using Op = HostExpression::Op;

public:
  Size(int64_t constant) : Size(Op::constant, constant, 0) {}
  Size(Op op, int64_t value, int dim);

  const HostExpression &expression() const { return expression_; }

  friend Size operator+(const Size &a, const Size &b) { return {a, Op::add, b}; }
  friend Size operator-(const Size &a, const Size &b) { return {a, Op::subtract, b}; }
  friend Size operator*(const Size &a, const Size &b) { return {a, Op::multiply, b}; }
  friend Size operator/(const Size &a, const Size &b) { return {a, Op::floor_divide, b}; }
  friend Size min(const Size &a, const Size &b) { return {a, Op::min, b}; }
  friend Size max(const Size &a, const Size &b) { return {a, Op::max, b}; }
  /// 1 or 0.
  friend Size operator>(const Size &a, const Size &b) { return min(max(a - b, 0), 1); }

private:
  Size(const Size &left, Op op, const Size &right);

  HostExpression expression_;
};

using Sizes = std::vector<Size>;

/// One of a recipe's values.
struct ValueRef {
  int index;

  Size number() const { return {HostExpression::Op::scalar, index, 0}; }
  Size extent(int dim) const { return {HostExpression::Op::extent, index, dim}; }
  Sizes shape(int rank) const;
};

using Names = std::set<std::string, std::less<>>;

/// Throws ErrorKind::trace if the user's functions have a parameter with this name of Kiln's own.
void expect_no_clash(std::string_view own, const Names &users);

/// Writes a recipe from top to bottom. A launch gives each parameter the value that has its name at
/// that point, so no name of a value is looked up when the recipe runs.
class RecipeBuilder {
public:
  /// The kernels' parameters that are among `users` come from each call's bindings.
  explicit RecipeBuilder(Names users = {}) : users_(std::move(users)) {}

  ValueRef input(std::string_view name);
  /// The value that was last given this name, or else the input.
  ValueRef operator[](std::string_view name);
  ValueRef define(std::string_view name, ValueRef value);
  Size define(std::string_view name, const Size &size);
  /// Computes `size` once, however often the result is used.
  Size hold(const Size &size) { return add(Kind::number, {size}).number(); }

  // Recipe::Value::Kind describes these.
  ValueRef cut(DType dtype, const Sizes &shape) { return add(Kind::cut, shape, {}, dtype); }
  ValueRef plan_cut(DType dtype, const Sizes &shape) {
    return add(Kind::plan_cut, shape, {}, dtype);
  }
  ValueRef workspace() { return add(Kind::workspace, {}); }
  ValueRef transposed(ValueRef source, const Size &dim_a, const Size &dim_b) {
    return add(Kind::transposed, {dim_a, dim_b}, source);
  }
  ValueRef resized(ValueRef source, const Sizes &shape) {
    return add(Kind::resized, shape, source);
  }
  ValueRef reshaped(ValueRef source, DType dtype, const Sizes &shape) {
    return add(Kind::reshaped, shape, source, dtype);
  }
  /// `source`, which has `rank` dimensions, with a further one of 1.
  ValueRef column(ValueRef source, int rank);

  void limit(const Size &amount, int64_t most, std::string message);
  /// `tensor` must be dense.
  void zero(ValueRef tensor);
  void launch(const Kernel &kernel, const Size &condition = 1);
  void launch_planner(const Kernel &kernel);

  Recipe finish(std::string name, bool specializes = false);

private:
  using Kind = Recipe::Value::Kind;

  ValueRef add(Kind kind, const Sizes &sizes, ValueRef source = {}, DType dtype = DType::f32);

  Names users_;
  std::map<std::string, ValueRef, std::less<>> defined_;
  Recipe recipe_;
};

} // namespace kiln::runtime
