// What every routine does, wherever it came from.

#include "dsl/fail.h"
#include "runtime/routines/sizes.h"
#include "runtime/routines/state.h"
#include "support/location.h"

#include <filesystem>

namespace kiln {

using namespace runtime;

namespace {

RoutineParameter to_public(const Interface::Parameter &parameter, const Interface &interface) {
  using enum RoutineParameter::Role;
  const trace::Parameter &declared = parameter.declared;
  std::vector<int64_t> extents;
  for (const std::optional<int64_t> &extent : declared.extents)
    extents.push_back(extent.value_or(dynamic));
  RoutineParameter result{.name = declared.name,
                          .role = parameter.is_output    ? output
                                  : parameter.is_written ? in_place
                                                         : input,
                          .dtype = declared.dtype,
                          .extents = Dims(extents),
                          .is_table = declared.is_table};
  for (const HostExpression &size : parameter.shape)
    result.shape.push_back(to_postfix(size, interface));
  return result;
}

/// How the recipe's kernels together reach each of the routine's parameters.
compiler::Manifest merge_uses(const Recipe &recipe, const Interface &interface) {
  compiler::Manifest merged;
  for (const Recipe::Step &step : recipe.steps) {
    if (!step.kernel)
      continue;
    for (compiler::TensorUse use : Kernel::State::of(*step.kernel).program().manifest().tensors) {
      use.parameter = step.arguments[use.parameter];
      if (use.parameter < 0 || use.parameter >= std::ssize(interface.parameters))
        continue; // It is a temporary.
      const Interface::Parameter &parameter = interface.parameters[use.parameter];
      if (use.written && !parameter.is_written)
        throw Error(ErrorKind::compile, concat("the routine '", interface.name, "' writes '",
                                               parameter.declared.name, "', and does not say so"));
      merged.tensors.push_back(use);
    }
  }
  return merged;
}

bool is_dense(const Tensor &tensor) {
  const Tensor dense(tensor.data(), tensor.dtype(), tensor.shape());
  for (int dim = 0; dim < tensor.rank(); ++dim)
    if (tensor.shape()[dim] > 1 && tensor.strides()[dim] != dense.strides()[dim])
      return tensor.elements() == 0;
  return true;
}

} // namespace

Routine::State::State(Interface given, std::optional<Routine> backward)
    : interface(std::move(given)), backward(std::move(backward)) {
  for (const Interface::Parameter &parameter : interface.parameters) {
    signature_.parameters.emplace_back(parameter.declared).location =
        location_at(parameter.file, parameter.line);
    parameters_.push_back(to_public(parameter, interface));
  }
}

Routine::State::Ready &Routine::State::ready_for(Target target) {
  return ready_.get(target, [&] {
    const Recipe recipe = recipe_for(target);
    compile_together(recipe.kernels());
    return std::make_unique<Ready>(recipe, merge_uses(recipe, interface));
  });
}

Dims Routine::State::shape_of(size_t parameter, const Bindings &bindings) const {
  const auto read = [&](const HostExpression::Step &step) {
    const trace::Parameter &source = signature_.parameters[step.value];
    return step.op == HostExpression::Op::extent
               ? trace::bound_tensor(source, bindings).shape()[step.dim]
               : std::get<int64_t>(trace::bound_scalar(source, bindings));
  };
  Dims shape = parameters_[parameter].extents;
  for (int dim = 0; dim < shape.size(); ++dim)
    shape[dim] = evaluate(interface.parameters[parameter].shape[dim], read);
  return shape;
}

void Routine::State::check_layout(size_t parameter, const Tensor &tensor,
                                  const Bindings &bindings) const {
  const Interface::Parameter &wanted = interface.parameters[parameter];
  const auto refuse = [&](const auto &...parts) {
    fail_argument(trace::to_string(signature_.parameters[parameter].location), ": tensor '",
                  wanted.declared.name, "' has the shape ", tensor.shape().to_string(), parts...);
  };
  if (wanted.is_zeroed && !is_dense(tensor))
    refuse(" and the strides ", tensor.strides().to_string(),
           ", but it starts as zeros, and so must be dense");
  if (wanted.shape.empty())
    return;
  const Dims shape = shape_of(parameter, bindings);
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == tensor.shape()[dim])
      continue;
    for (const HostExpression::Step &step : wanted.shape[dim].steps)
      if (step.op == HostExpression::Op::extent) {
        const trace::Parameter &source = signature_.parameters[step.value];
        refuse(", but it must be ", shape.to_string(), " when '", source.name, "' is ",
               trace::bound_tensor(source, bindings).shape().to_string());
      }
    refuse(", but it must be ", shape.to_string());
  }
}

Routine Routine::load(const std::string &path, const SourceOptions &options) {
  const std::string extension = std::filesystem::path(path).extension();
  for (const char *of_source : {".cpp", ".cc", ".cxx", ".c++", ".C", ".h", ".hpp"})
    if (extension == of_source)
      return load_source_routine(path, options);
  Routine routine = load_exported_routine(path);
  if (!options.name.empty() || !options.constants.empty() || !options.schedule.empty() ||
      !options.flags.empty())
    fail_argument("'", path, "' is an exported file, so it takes no name, constants, schedule or ",
                  "flags; give those when you export it");
  return routine;
}

void Routine::launch(const Bindings &bindings, Stream stream) const {
  alignas(std::max_align_t) std::byte storage[16384];
  std::pmr::monotonic_buffer_resource memory(storage, sizeof storage);

  // Each kernel checks its own operands, but only after those before it have been queued.
  const Operands operands(state_->signature_, bindings, memory);
  std::pmr::vector<Binding> inputs(&memory);
  inputs.reserve(parameters().size());
  for (const runtime::Operand &operand : operands) {
    if (operand.tensor)
      state_->check_layout(inputs.size(), *operand.tensor, bindings);
    inputs.push_back(*bindings.find(operand.parameter->name));
  }
  const Place place({first_tensor(inputs)});
  if (!operands.find_device(place))
    return;
  State::Ready &ready = state_->ready_for(state_->target_for(place.device()));
  operands.check_against(ready.uses);
  Run(ready.runner, place, inputs, {}, stream).finish();
}

Dims Routine::shape_of(std::string_view tensor, const Bindings &bindings) const {
  const auto found = std::ranges::find(parameters(), tensor, &RoutineParameter::name);
  if (found == parameters().end() || found->shape.empty())
    fail_argument("the routine '", name(), "' declares no shape for '", tensor, "'");
  return state_->shape_of(found - parameters().begin(), bindings);
}

std::vector<Stage> Routine::stages(size_t kernel) const {
  if (kernel >= kernel_names().size())
    fail_argument("there is no kernel ", kernel, "; the routine '", name(), "' has ",
                  kernel_names().size(), ", which count from 0");
  return state_->stages(kernel, target_of(default_device()));
}

std::string Routine::report() const {
  std::string text;
  for (size_t kernel = 0; kernel < kernel_names().size(); ++kernel)
    text += stages(kernel).back().text;
  return text;
}

const std::string &Routine::name() const { return state_->interface.name; }

const std::vector<RoutineParameter> &Routine::parameters() const { return state_->parameters_; }

const std::optional<Routine> &Routine::backward() const { return state_->backward; }

const std::vector<std::string> &Routine::kernel_names() const { return state_->interface.kernels; }

std::vector<const Routine::State *> runtime::directions_of(const Routine &routine) {
  std::vector<const Routine::State *> directions{&Routine::State::of(routine)};
  if (routine.backward())
    directions.push_back(&Routine::State::of(*routine.backward()));
  return directions;
}

} // namespace kiln
