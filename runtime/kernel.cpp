#include "dsl/text.h"
#include "runtime/device/host_device.h"
#include "runtime/jobs.h"
#include "runtime/launcher.h"
#include "runtime/operands.h"
#include "runtime/plan_state.h"
#include "support/message.h"

#include <kiln/kernel.h>

#include <algorithm>
#include <bit>
#include <set>

namespace kiln {

using namespace runtime;

namespace {

/// A checked request to run a kernel. It lives on the stack, and so do its lists unless the kernel
/// has very many parameters.
class Call {
  alignas(TensorMap) std::byte storage_[16384];
  std::pmr::monotonic_buffer_resource memory_{storage_, sizeof storage_};

public:
  Call(Kernel::State &kernel, const Place &place, const ParameterValues &values)
      : operands(kernel.traced, values, memory_), device(operands.find_device(place)),
        program(kernel.program_for((device ? *device : host_device()).properties())) {
    operands.check_against(program.manifest());
  }

  bool has_output() const {
    return std::ranges::any_of(program.manifest().tensors, [&](const compiler::TensorUse &use) {
      return use.written && operands[use.parameter].has_elements();
    });
  }

  Launcher launcher(Stream stream, std::span<std::byte> kept_plan = {}) {
    return {program, operands, *device, stream, memory_, kept_plan};
  }

  const Operands operands;
  runtime::Device *const device;
  Program &program;
};

/// By bits, so that a NaN equals itself.
bool same(const trace::Number &a, const trace::Number &b) {
  auto bits = [](auto value) { return std::bit_cast<int64_t>(value); };
  return std::visit(bits, a) == std::visit(bits, b);
}

/// Whether a plan's size or contents can depend on that scalar.
bool plans_with(const compiler::Manifest &manifest, int parameter) {
  using compiler::Argument, compiler::HostExpression;
  for (const compiler::Entry &planner : manifest.planners)
    for (const Argument &argument : planner.arguments)
      if (argument.kind == Argument::Kind::scalar && argument.parameter == parameter)
        return true;
  return std::ranges::any_of(manifest.plan_bytes.steps, [&](const HostExpression::Step &step) {
    return step.op == HostExpression::Op::scalar && step.value == parameter;
  });
}

void expect_suitable(const Plan::State &plan, const Call &call) {
  auto refuse = [](const auto &...parts) {
    fail_argument("the plan was made ", parts..., "; make a new one, or launch without one");
  };
  // A call with no device differs in its shapes.
  if (plan.device && call.device && plan.device != call.device)
    refuse("on another device or in another context");
  if (plan.program.get() != &call.program)
    refuse("for another kernel, mask or schedule");
  for (int parameter = 0; parameter < std::ssize(plan.assumptions); ++parameter) {
    const runtime::Operand &operand = call.operands[parameter];
    const Plan::State::Assumption &assumed = plan.assumptions[parameter];
    const std::string &name = operand.parameter->name;
    if (operand.tensor && operand.tensor->shape() != assumed.shape)
      refuse("with '", name, "' of shape ", assumed.shape.to_string(), ", not ",
             operand.tensor->shape().to_string());
    if (!same(operand.scalar, assumed.scalar) && plans_with(call.program.manifest(), parameter))
      refuse("with '", name, "' = ", trace::to_string(assumed.scalar), ", not ",
             trace::to_string(operand.scalar));
  }
}

const trace::Kernel &whole_trace(const Kernel::State &kernel) {
  if (!kernel.traced.body)
    fail_argument("the kernel '", kernel.traced.name, "' comes from an exported file, which ",
                  "holds only its PTX; compile its variant instead");
  return kernel.traced;
}

} // namespace

void runtime::compile_together(std::span<const Kernel> kernels, Device *gpu) {
  std::vector<std::future<Program *>> jobs;
  std::set<const Kernel::State *> seen; // A recipe may launch one kernel many times.
  for (const Kernel &kernel : kernels) {
    Kernel::State &state = Kernel::State::of(kernel);
    const Target target = gpu ? state.target_for(gpu->properties()) : state.default_target();
    if (!seen.insert(&state).second)
      continue;
    if (Program *program = state.programs.find(target); program && !gpu) {
      program->count_if_new();
      continue;
    }
    jobs.push_back(start_job([owner = kernel, &state, target, gpu] {
      Program &program = state.programs.get(state.traced, state.schedule, target);
      if (gpu && !is_exiting())
        program.image_for(*gpu);
      return &program;
    }));
  }
  for (std::future<Program *> &job : jobs)
    wait_for(std::move(job))->count_if_new();
}

Kernel runtime::trace_for(Target target, std::string_view name, const std::function<void()> &body,
                          const Schedule &schedule) {
  return Kernel::State::wrap(
      std::make_shared<Kernel::State>(trace::record(name, body), schedule, target));
}

void runtime::launch(const Kernel &kernel, const Place &place, const ParameterValues &values,
                     Stream stream, const Plan *plan) {
  Call call(Kernel::State::of(kernel), place, values);
  const Plan::State *kept = plan ? &Kernel::State::of(*plan) : nullptr;
  if (kept)
    expect_suitable(*kept, call);
  if (!call.has_output())
    return;
  if (kept && kept->tiles)
    return kept->tiles->use(KeptMemory::Access::read, stream,
                            [&] { call.launcher(stream, kept->tiles->span()).run_main(); });
  Launcher launcher = call.launcher(stream);
  launcher.run_planners();
  launcher.run_main();
}

Plan::State runtime::prepare_plan(const Kernel &kernel, const Place &place,
                                  const ParameterValues &values, Stream stream, bool keeps_tiles) {
  const Call call(Kernel::State::of(kernel), place, values);
  Plan::State plan{call.program.shared_from_this(), call.device};
  for (const runtime::Operand &operand : call.operands)
    plan.assumptions.push_back({operand.scalar, operand.tensor ? operand.tensor->shape() : Dims()});
  if (keeps_tiles) {
    const size_t bytes = call.has_output() ? plan_bytes(call.program.manifest(), call.operands) : 0;
    plan.tiles = {bytes == 0 ? nullptr : call.device->keep(bytes, stream), bytes};
  }
  return plan;
}

void runtime::check_plan(const Kernel &kernel, const Place &place, const ParameterValues &values,
                         const Plan::State &plan) {
  expect_suitable(plan, Call(Kernel::State::of(kernel), place, values));
}

void runtime::plan_tiles(const Kernel &kernel, const Place &place, const ParameterValues &values,
                         Stream stream, const Plan::State &plan) {
  if (!plan.tiles || !plan.tiles->memory)
    return;
  Call call(Kernel::State::of(kernel), place, values);
  plan.tiles->use(KeptMemory::Access::write, stream,
                  [&] { call.launcher(stream, plan.tiles->span()).run_planners(); });
}

size_t Plan::bytes() const {
  return state_->cuts.bytes + (state_->tiles ? state_->tiles->bytes : 0);
}

Kernel::Kernel(std::string_view name, const std::function<void()> &body, const Schedule &schedule)
    : state_(std::make_shared<State>(trace::record(name, body), schedule, std::nullopt)) {}

void Kernel::launch(const Bindings &bindings, Stream stream) const {
  runtime::launch(*this, Place(), bindings, stream);
}

Plan Kernel::plan(const Bindings &bindings, Stream stream) const {
  auto plan = std::make_shared<Plan::State>(
      prepare_plan(*this, Place(), bindings, stream, /*keeps_tiles=*/true));
  plan_tiles(*this, Place(), bindings, stream, *plan);
  return Plan(std::move(plan));
}

void Kernel::launch(const Plan &plan, const Bindings &bindings, Stream stream) const {
  runtime::launch(*this, Place(), bindings, stream, &plan);
}

const std::string &Kernel::compile() const {
  Program &program = state_->program();
  program.keep();
  return program.ptx();
}

std::vector<Stage> Kernel::stages() const {
  return compile_stages(whole_trace(*state_), state_->schedule, state_->default_target());
}

Kernel Kernel::specialize(const Bindings &bindings) const {
  return Kernel(std::make_shared<State>(trace::specialize(whole_trace(*state_), bindings),
                                        state_->schedule, state_->only_target));
}

bool Kernel::is_specialized_for(const Bindings &bindings) const {
  return trace::is_specialized_for(state_->traced, bindings);
}

const Schedule &Kernel::schedule() const { return state_->schedule; }

} // namespace kiln
