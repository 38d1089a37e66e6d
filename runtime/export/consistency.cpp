#include "runtime/export/file.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

using compiler::Argument;
using trace::Parameter;

constexpr bool is_within(int64_t number, int64_t least, int64_t most) {
  return least <= number && number <= most;
}

/// Whether each operation has its operands. `can_read` judges the steps that read something.
template <class CanRead>
bool is_well_formed(const HostExpression &expression, const CanRead &can_read) {
  using Op = HostExpression::Op;
  constexpr size_t most_steps = 4096; // Evaluation is recursive.
  int depth = 0;
  for (const HostExpression::Step &step : expression.steps) {
    const bool reads = step.op == Op::scalar || step.op == Op::extent;
    depth += reads || step.op == Op::constant ? 1 : -1;
    if (depth < 1 || (reads && !can_read(step)))
      return false;
  }
  return expression.steps.size() <= most_steps;
}

class KernelCheck {
public:
  explicit KernelCheck(const ExportedKernel &kernel)
      : parameters_(kernel.parameters), manifest_(kernel.compiled.manifest) {}

  bool passes() const {
    return std::ranges::all_of(parameters_, *this) &&
           std::ranges::all_of(manifest_.tensors, *this) &&
           std::ranges::all_of(manifest_.planners, *this) && (*this)(manifest_.main) &&
           (*this)(manifest_.plan_bytes);
  }

  bool operator()(const Parameter &parameter) const {
    return parameter.kind == Parameter::Kind::scalar ? parameter.rank() == 0
                                                     : is_within(parameter.rank(), 1, max_rank);
  }

  bool operator()(const compiler::TensorUse &use) const { return has_dim(use.parameter, 0); }

  bool operator()(const compiler::Entry &entry) const {
    return is_within(entry.threads, 1, 1024) && is_within(entry.shared_bytes, 0, 1 << 20) &&
           is_within(entry.blocks_per_multiprocessor, 1, 32) && is_within(entry.cluster, 1, 16) &&
           std::ranges::all_of(entry.arguments, *this);
  }

  bool operator()(const compiler::BoxAxis &axis) const {
    return is_within(axis.step, 1, compiler::max_extent) &&
           is_within(axis.extent, 0, compiler::max_extent) && is_within(axis.size, 1, 256);
  }

  bool operator()(const Argument &argument) const {
    if (argument.kind == Argument::Kind::counter || argument.kind == Argument::Kind::plan ||
        argument.kind == Argument::Kind::faults)
      return true;
    if (argument.kind == Argument::Kind::scalar)
      return is_scalar(argument.parameter);
    const bool is_used = std::ranges::count(manifest_.tensors, argument.parameter,
                                            &compiler::TensorUse::parameter) > 0;
    if (argument.is_tensor_map())
      return is_used && has_dim(argument.parameter, 1) && is_within(argument.box_rows, 1, 256) &&
             is_within(argument.box_columns, 1, 256) && argument.box_axes.size() <= 3 &&
             std::ranges::all_of(argument.box_axes, *this);
    return has_dim(argument.parameter, argument.dim);
  }

  bool operator()(const HostExpression &expression) const {
    return is_well_formed(expression, [&](const HostExpression::Step &step) {
      if (step.op == HostExpression::Op::extent)
        return has_dim(step.value, step.dim);
      return is_scalar(step.value) && (parameters_[step.value].dtype == DType::i32 ||
                                       parameters_[step.value].dtype == DType::i64);
    });
  }

private:
  bool exists(int64_t index) const { return is_within(index, 0, std::ssize(parameters_) - 1); }
  bool is_scalar(int64_t index) const { return exists(index) && parameters_[index].rank() == 0; }
  bool has_dim(int64_t index, int dim) const {
    return exists(index) && is_within(dim, 0, parameters_[index].rank() - 1);
  }

  const std::vector<Parameter> &parameters_;
  const compiler::Manifest &manifest_;
};

/// Only the first `known` values may be read.
bool is_sound(const HostExpression &expression, int64_t known) {
  return is_well_formed(expression, [&](const HostExpression::Step &step) {
    return is_within(step.value, 0, known - 1) && is_within(step.dim, 0, max_rank - 1);
  });
}

bool is_sound(const Recipe &recipe, int index) {
  using enum Recipe::Value::Kind;
  const auto &[kind, name, source, dtype, sizes] = recipe.values[index];
  const bool is_view = kind == transposed || kind == resized || kind == reshaped;
  return sizes.size() <= max_rank && (kind != number || sizes.size() == 1) &&
         (kind != input || !name.empty()) && (!is_view || is_within(source, 0, index - 1)) &&
         (kind != reshaped || recipe.values[source].kind == cut) &&
         std::ranges::all_of(sizes, [&](const auto &size) { return is_sound(size, index); });
}

bool is_sound(const Recipe &recipe, const Recipe::Step &step) {
  using enum Recipe::Value::Kind;
  const int64_t known = std::ssize(recipe.values);
  const auto suits = [&](int index) {
    if (!is_within(index, 0, known - 1))
      return step.kernel && index == Recipe::Step::from_bindings;
    const Recipe::Value::Kind kind = recipe.values[index].kind;
    return step.kernel || kind == input || kind == cut || kind == workspace;
  };
  return is_sound(step.condition, known) && std::ranges::all_of(step.arguments, suits) &&
         (!step.kernel ||
          step.arguments.size() == Kernel::State::of(*step.kernel).traced.parameters.size());
}

} // namespace

bool is_consistent(const ExportedKernel &kernel) { return KernelCheck(kernel).passes(); }

bool is_consistent(const Interface &interface) {
  ExportedKernel whole;
  for (const Interface::Parameter &parameter : interface.parameters)
    whole.parameters.push_back(parameter.declared);
  const KernelCheck check(whole);
  return std::ranges::all_of(interface.parameters, [&](const Interface::Parameter &parameter) {
    return check(parameter.declared) && std::ranges::all_of(parameter.shape, check) &&
           (parameter.shape.empty() ? !parameter.is_output
                                    : parameter.shape.size() == parameter.declared.extents.size());
  });
}

bool is_consistent(const Recipe &recipe) {
  const int known = static_cast<int>(recipe.values.size());
  for (int index = 0; index < known; ++index)
    if (!is_sound(recipe, index))
      return false;
  return std::ranges::all_of(recipe.limits,
                             [&](const auto &limit) { return is_sound(limit.amount, known); }) &&
         std::ranges::all_of(recipe.steps,
                             [&](const auto &step) { return is_sound(recipe, step); }) &&
         !recipe.kernels().empty();
}

} // namespace kiln::runtime
