// Turns a routine's parts into its interface and its recipe.

#include "dsl/fail.h"
#include "dsl/scope.h"
#include "dsl/text.h"
#include "runtime/export/json.h"
#include "runtime/routines/sizes.h"
#include "runtime/routines/state.h"
#include "support/digest.h"

namespace kiln::runtime {
namespace {

using trace::fail_at;

/// How a routine's kernels use one scalar or tensor.
struct Usage {
  trace::Parameter declared;
  const trace::Kernel *first_writer = nullptr;
  bool starts_by_adding = false;
  std::optional<Where> read_unwritten; ///< A read that no write comes before.
};

std::string describe_type(const trace::Parameter &parameter) {
  return concat(name_of(parameter.dtype), ' ',
                parameter.rank() == 0 ? "scalar" : trace::extents_of(parameter));
}

/// Narrows `known` to what `other` also accepts.
void unify(trace::Parameter &known, const trace::Parameter &other) {
  const auto agree = [](auto a, auto b) { return !a || !b || a == b; };
  if (known.dtype != other.dtype || !std::ranges::equal(known.extents, other.extents, agree))
    fail_at(other.location, "'", other.name, "' is ", describe_type(other), " here, but '",
            known.name, "' is ", describe_type(known), " at ", trace::to_string(known.location),
            "; they must agree");
  for (int dim = 0; dim < known.rank(); ++dim)
    if (!known.extents[dim])
      known.extents[dim] = other.extents[dim];
  known.is_table &= other.is_table;
}

class Definition {
public:
  Definition(std::string_view name, const RoutineParts &parts) : parts_(parts) {
    interface.name = name;
    for (const Kernel &kernel : parts.kernels)
      study(Kernel::State::of(kernel).traced);
    list_parameters();
    for (const auto *tensors : {&parts.inputs, &parts.outputs})
      for (const Shaped &tensor : *tensors)
        for (const Size &size : sizes_of(tensor))
          interface.parameters[*index_of(tensor.name)].shape.push_back(size.expression());
    write_recipe();
  }

  Interface interface;
  Recipe recipe;

private:
  void study(const trace::Kernel &kernel) {
    interface.kernels.push_back(kernel.name);
    meaning_ += kernel.text;
    for (const trace::Parameter &parameter : kernel.parameters) {
      const auto [known, is_new] = usages_.try_emplace(parameter.name, Usage{parameter});
      unify(known->second.declared, parameter);
      if (is_new)
        used_names_.push_back(parameter.name);
    }
    using trace::Op;
    const auto usage_behind = [&](const trace::NodePtr &tensor) -> Usage & {
      return usages_.at(trace::viewed(*tensor).parameter->name);
    };
    for (const trace::Node *node : trace::operands_first(*kernel.body)) {
      if (node->op == Op::load || node->op == Op::lookup) {
        if (Usage &usage = usage_behind(node->operands[0]); !usage.first_writer)
          usage.read_unwritten = node->where;
      } else if (node->op == Op::store || node->op == Op::scatter || node->op == Op::atomic) {
        Usage &usage = usage_behind(node->operands[1]);
        usage.first_writer = usage.first_writer ? usage.first_writer : &kernel;
        if (usage.first_writer == &kernel && (node->op != Op::store || node->integer() == 1))
          usage.starts_by_adding = true;
      } else if (node->op == Op::checked) {
        list_faults(*node);
      }
    }
  }

  /// The code of a check may be a choice among several.
  void list_faults(const trace::Node &check) {
    constexpr size_t first_detail = 3;
    for (const trace::Node *code : trace::operands_first({.results = {check.operands[2]}}))
      if (code->op == trace::Op::constant && !trace::is_real(*code))
        if (const std::optional<std::string> fault = name_of_fault(code->integer()))
          interface.checks.push_back(
              {*fault, trace::to_string(check.where), check.operands.size() - first_detail});
  }

  const Usage &usage_of(const Shaped &tensor) {
    const auto found = usages_.find(tensor.name);
    if (found == usages_.end())
      fail_at(tensor.where, "none of the routine's kernels uses '", tensor.name, "'");
    const trace::Parameter &declared = found->second.declared;
    const auto suits = [](const std::optional<int64_t> &fixed, const Int &size) {
      return !fixed || size.node()->op != trace::Op::constant || size.node()->integer() == *fixed;
    };
    if (!std::ranges::equal(declared.extents, tensor.shape, suits))
      fail_at(tensor.where, "this shape does not suit '", tensor.name, "', which is ",
              describe_type(declared), " at ", trace::to_string(declared.location));
    if (!shaped_.insert(tensor.name).second)
      fail_at(tensor.where, "'", tensor.name, "' is listed twice");
    return found->second;
  }

  /// For an output or a temporary.
  bool needs_zeros(const Shaped &tensor, const Usage &usage) {
    if (!usage.first_writer)
      fail_at(tensor.where, "none of the routine's kernels writes '", tensor.name, "'");
    if (usage.read_unwritten && tensor.contents != Contents::zeros)
      fail_at(*usage.read_unwritten, "this reads '", tensor.name,
              "' before any kernel has written ",
              "it; reorder the kernels, or start it as Contents::zeros");
    made_.insert(tensor.name);
    return tensor.contents == Contents::zeros || usage.starts_by_adding;
  }

  Interface::Parameter &add_parameter(const trace::Parameter &declared, bool is_written) {
    const Where where = declared.location;
    return interface.parameters.emplace_back(
        Interface::Parameter{declared, where.file_name(), where.line(), is_written});
  }

  void list_parameters() {
    for (const Shaped &input : parts_.inputs) {
      const Usage &usage = usage_of(input);
      if (input.contents != Contents::any)
        fail_at(input.where, "'", input.name,
                "' is an input, so it holds what the caller put there");
      for (int dim = 0; dim < std::ssize(input.shape); ++dim)
        if (const auto &scalar = input.shape[dim].node()->parameter)
          inferred_.try_emplace(scalar->name, HostExpression::Op::extent,
                                std::ssize(interface.parameters), dim);
      add_parameter(usage.declared, usage.first_writer != nullptr);
    }
    for (const Shaped &output : parts_.outputs) {
      const Usage &usage = usage_of(output);
      Interface::Parameter &parameter = add_parameter(usage.declared, true);
      parameter.is_output = true;
      parameter.is_zeroed = needs_zeros(output, usage);
    }
    for (const Shaped &temporary : parts_.temporaries)
      if (needs_zeros(temporary, usage_of(temporary)))
        zeroed_temporaries_.push_back(temporary.name);
    for (const std::string &name : used_names_)
      if (!shaped_.contains(name) && !inferred_.contains(name))
        add_parameter(usages_.at(name).declared, usages_.at(name).first_writer != nullptr);
  }

  std::optional<size_t> index_of(std::string_view name) const {
    for (size_t index = 0; index < interface.parameters.size(); ++index)
      if (interface.parameters[index].declared.name == name)
        return index;
    return std::nullopt;
  }

  /// A scalar or tensor that only sizes read becomes a parameter too.
  Size size_of(const Value &traced) {
    return to_size(*traced.node(), [&](const trace::Node &node, int dim, Where use) {
      const trace::Parameter &read = *node.parameter;
      if (made_.contains(read.name))
        fail_at(use, "a size cannot depend on '", read.name, "', which is not an input");
      if (read.rank() == 0 && inferred_.contains(read.name))
        return inferred_.at(read.name);
      if (!index_of(read.name))
        add_parameter(read, false);
      const size_t index = *index_of(read.name);
      unify(interface.parameters[index].declared, read);
      return Size(read.rank() == 0 ? HostExpression::Op::scalar : HostExpression::Op::extent,
                  static_cast<int64_t>(index), dim);
    });
  }

  Sizes sizes_of(const Shaped &tensor) {
    Sizes sizes;
    for (const Int &size : tensor.shape)
      sizes.push_back(size_of(size));
    return sizes;
  }

  void write_recipe() {
    std::vector<Sizes> cuts;
    for (const Shaped &temporary : parts_.temporaries)
      cuts.push_back(sizes_of(temporary));
    Sizes conditions;
    for (const Requirement &requirement : parts_.requirements)
      conditions.push_back(size_of(requirement.holds));

    // The parameters come first, so that sizes find them by the same indices as in the interface.
    RecipeBuilder builder;
    for (const Interface::Parameter &parameter : interface.parameters)
      builder.input(parameter.declared.name);
    for (const auto &[name, size] : inferred_)
      builder.define(name, size);
    for (size_t i = 0; i < cuts.size(); ++i) {
      const std::string &name = parts_.temporaries[i].name;
      builder.define(name, builder.cut(usages_.at(name).declared.dtype, cuts[i]));
      note_meaning(cuts[i]);
    }
    for (size_t i = 0; i < conditions.size(); ++i) {
      const Requirement &requirement = parts_.requirements[i];
      builder.limit(1 - conditions[i], 0,
                    concat(trace::to_string(requirement.where), ": ", requirement.message));
    }
    for (const Interface::Parameter &parameter : interface.parameters)
      if (parameter.is_zeroed)
        builder.zero(builder[parameter.declared.name]);
    for (const std::string &name : zeroed_temporaries_) {
      builder.zero(builder[name]);
      meaning_ += name;
    }
    for (const Kernel &kernel : parts_.kernels)
      builder.launch(kernel);
    recipe = builder.finish(interface.name);

    note_meaning(conditions);
    interface.fingerprint = digest({meaning_, serialize(Exported{.routines = {interface}})});
  }

  void note_meaning(const Sizes &sizes) {
    for (const Size &size : sizes)
      meaning_ += to_postfix(size.expression(), interface) + '\n';
  }

  const RoutineParts &parts_;
  std::map<std::string, Usage> usages_;
  std::vector<std::string> used_names_; ///< In the order of their first use.
  Names shaped_;
  Names made_; ///< The outputs and the temporaries.
  std::map<std::string, Size> inferred_;
  std::vector<std::string> zeroed_temporaries_;
  std::string meaning_; ///< What the fingerprint covers beside the interface.
};

/// Hosts connect a routine and its backward by names alone, so each name must mean one thing.
void check_backward(const Interface &forward, const Routine &backward, Where where) {
  const auto find = [&](std::string_view name) -> const Interface::Parameter * {
    for (const Interface::Parameter &parameter : forward.parameters)
      if (parameter.declared.name == name)
        return &parameter;
    return nullptr;
  };
  const Interface &interface = Routine::State::of(backward).interface;
  if (backward.backward())
    fail_at(where, "the backward '", interface.name, "' has a backward of its own; remove that");
  for (const Interface *direction : {&forward, &interface})
    for (const Interface::Parameter &parameter : direction->parameters)
      if (parameter.is_written && !parameter.is_output)
        fail_at(where, "'", direction->name, "' writes '", parameter.declared.name, "' in place, ",
                "which cannot be differentiated; list it among the outputs");

  bool takes_gradient = false;
  for (const Interface::Parameter &parameter : interface.parameters) {
    const trace::Parameter &declared = parameter.declared;
    const auto *primal = declared.name.starts_with('d') ? find(declared.name.substr(1)) : nullptr;
    if (primal && (primal->is_output == parameter.is_output || primal->declared.rank() == 0))
      primal = nullptr;
    if (parameter.is_output) {
      if (!primal)
        fail_at(declared.location, "the backward's output '", declared.name, "' must be 'd' and ",
                "the name of an input tensor of '", forward.name, "'");
      continue;
    }
    const Interface::Parameter *same = find(declared.name);
    if (same && primal)
      fail_at(declared.location, "'", declared.name, "' names both a parameter of '", forward.name,
              "' and the gradient of one of its outputs; rename one");
    if (!same && !primal)
      fail_at(declared.location, "the backward reads '", declared.name, "', which is neither a ",
              "parameter of '", forward.name, "' nor 'd' and the name of one of its outputs");
    trace::Parameter given = (same ? same : primal)->declared;
    unify(given, declared);
    takes_gradient |= primal != nullptr;
  }
  if (!takes_gradient)
    fail_at(where, "the backward '", interface.name, "' reads the gradient of no output; name ",
            "that of 'out' 'dout'");
}

class TracedRoutine : public Routine::State {
public:
  TracedRoutine(const Definition &definition, const std::optional<Routine> &backward)
      : State(definition.interface, backward), recipe_(definition.recipe) {}

  Recipe recipe_for(Target target) const override {
    Recipe recipe = recipe_;
    for (Recipe::Step &step : recipe.steps)
      if (step.kernel)
        step.kernel = retargeted(*step.kernel, target, step.kernel->schedule());
    return recipe;
  }

  std::vector<Stage> stages(size_t kernel, Target target) const override {
    return stages_and_report(recipe_for(target).kernels()[kernel]);
  }

private:
  const Recipe recipe_;
};

std::shared_ptr<Routine::State> define_routine(std::string_view name, const RoutineParts &parts,
                                               Where where) {
  if (!trace::is_identifier(name))
    fail_at(where, "a routine's name must be a C identifier, unlike '", name, "'");
  if (parts.kernels.empty())
    fail_at(where, "the routine '", name, "' has no kernels");
  for (const Kernel &kernel : parts.kernels) {
    const trace::Kernel &traced = Kernel::State::of(kernel).traced;
    if (!traced.body)
      fail_at(where, "the kernel '", traced.name,
              "' comes from an exported file, which holds only ", "its PTX");
  }
  const Definition definition(name, parts);
  if (parts.backward)
    check_backward(definition.interface, *parts.backward, where);
  return std::make_shared<TracedRoutine>(definition, parts.backward);
}

} // namespace

Kernel retargeted(const Kernel &kernel, Target target, const Schedule &schedule) {
  const Kernel::State &state = Kernel::State::of(kernel);
  if (state.only_target && state.only_target != target)
    fail_argument("the kernel '", state.traced.name, "' was scheduled for ",
                  facts_of(*state.only_target).name, " alone, and is wanted for ",
                  facts_of(target).name);
  return Kernel::State::wrap(std::make_shared<Kernel::State>(state.traced, schedule, target));
}

} // namespace kiln::runtime

kiln::Routine::Routine(std::string_view name, const RoutineParts &parts, Where where)
    : state_(runtime::define_routine(name, parts, where)) {}

kiln::Routine::Routine(const Kernel &kernel, Where where)
    : Routine(Kernel::State::of(kernel).traced.name, {.kernels = {kernel}}, where) {}
