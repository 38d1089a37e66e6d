#include "runtime/recipes/builder.h"

#include "support/message.h"

namespace kiln::runtime {

Size::Size(Op op, int64_t value, int dim) : expression_{{{op, value, dim}}} {}

Size::Size(const Size &left, Op op, const Size &right) : expression_(left.expression_) {
  // Builders multiply and divide by counts that are mostly 1, and every call would do so again.
  const HostExpression::Step &last = right.expression_.steps.back();
  if ((op == Op::multiply || op == Op::floor_divide) && last.op == Op::constant && last.value == 1)
    return;
  auto &steps = expression_.steps;
  steps.insert(steps.end(), right.expression_.steps.begin(), right.expression_.steps.end());
  steps.push_back({op});
}

Sizes ValueRef::shape(int rank) const {
  Sizes sizes;
  for (int dim = 0; dim < rank; ++dim)
    sizes.push_back(extent(dim));
  return sizes;
}

void expect_no_clash(std::string_view own, const Names &users) {
  if (users.contains(own))
    throw Error(ErrorKind::trace,
                concat("this call has a parameter '", own, "' of its own; rename the variant's"));
}

ValueRef RecipeBuilder::add(Kind kind, const Sizes &sizes, ValueRef source, DType dtype) {
  Recipe::Value &value = recipe_.values.emplace_back(kind, "", source.index, dtype);
  for (const Size &size : sizes)
    value.sizes.push_back(size.expression());
  return {static_cast<int>(recipe_.values.size() - 1)};
}

ValueRef RecipeBuilder::input(std::string_view name) {
  std::vector<Recipe::Value> &values = recipe_.values;
  for (int index = 0; index < std::ssize(values); ++index)
    if (values[index].kind == Kind::input && values[index].name == name)
      return {index};
  const ValueRef added = add(Kind::input, {});
  values.back().name = name;
  return added;
}

ValueRef RecipeBuilder::operator[](std::string_view name) {
  const auto found = defined_.find(name);
  return found != defined_.end() ? found->second : input(name);
}

ValueRef RecipeBuilder::define(std::string_view name, ValueRef value) {
  expect_no_clash(name, users_);
  if (std::string &first_name = recipe_.values[value.index].name; first_name.empty())
    first_name = name;
  return defined_[std::string(name)] = value;
}

Size RecipeBuilder::define(std::string_view name, const Size &size) {
  return define(name, add(Kind::number, {size})).number();
}

ValueRef RecipeBuilder::column(ValueRef source, int rank) {
  Sizes shape = source.shape(rank);
  shape.emplace_back(1);
  return resized(source, shape);
}

void RecipeBuilder::limit(const Size &amount, int64_t most, std::string message) {
  recipe_.limits.push_back({amount.expression(), most, std::move(message)});
}

void RecipeBuilder::zero(ValueRef tensor) {
  recipe_.steps.push_back({std::nullopt, {tensor.index}, Size(1).expression()});
}

void RecipeBuilder::launch(const Kernel &kernel, const Size &condition) {
  Recipe::Step step{kernel, {}, condition.expression()};
  for (const trace::Parameter &parameter : Kernel::State::of(kernel).traced.parameters)
    step.arguments.push_back(users_.contains(parameter.name) ? Recipe::Step::from_bindings
                                                             : (*this)[parameter.name].index);
  recipe_.steps.push_back(std::move(step));
}

void RecipeBuilder::launch_planner(const Kernel &kernel) {
  launch(kernel);
  recipe_.steps.back().is_planning = true;
}

Recipe RecipeBuilder::finish(std::string name, bool specializes) {
  recipe_.name = std::move(name);
  recipe_.specializes = specializes;
  return std::move(recipe_);
}

} // namespace kiln::runtime
