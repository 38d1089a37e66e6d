#pragma once

#include "dsl/trace.h"
#include "runtime/jit.h"
#include "runtime/operands.h"

#include <kiln/kernel.h>

#include <span>

namespace kiln {

struct Kernel::State {
  State(trace::Kernel traced, Schedule schedule, std::optional<runtime::Target> only_target,
        std::shared_ptr<runtime::Program> exported = nullptr)
      : traced(std::move(traced)), schedule(std::move(schedule)), only_target(only_target),
        programs(std::move(exported)) {}

  static State &of(const Kernel &kernel) { return *kernel.state_; }
  static Kernel wrap(std::shared_ptr<State> state) { return Kernel(std::move(state)); }
  static const Plan::State &of(const Plan &plan) { return *plan.state_; }
  static Plan wrap(std::shared_ptr<Plan::State> state) { return Plan(std::move(state)); }

  /// Where no tensor says which.
  runtime::Target default_target() const {
    return only_target ? *only_target : target_of(runtime::default_device());
  }
  runtime::Target target_for(const runtime::DeviceProperties &device) const {
    return only_target ? *only_target : target_of(device);
  }
  runtime::Program &program() { return programs.get(traced, schedule, default_target()); }
  runtime::Program &program_for(const runtime::DeviceProperties &device) {
    return programs.get(traced, schedule, target_for(device));
  }

  /// A kernel from an exported file has only its name and parameters here.
  const trace::Kernel traced;
  const Schedule schedule;
  /// Set where the schedule was chosen for one target. Otherwise each device gets its own.
  const std::optional<runtime::Target> only_target;
  runtime::LazyPrograms programs;
};

namespace runtime {

Kernel trace_for(Target target, std::string_view name, const std::function<void()> &body,
                 const Schedule &schedule);

/// Kernel's `launch`, for a caller that has found the place. `plan` may be null.
void launch(const Kernel &kernel, const Place &place, const ParameterValues &values, Stream stream,
            const Plan *plan = nullptr);

/// Finds or compiles the kernels' programs, and assembles them for any `gpu`, all in parallel.
void compile_together(std::span<const Kernel> kernels, Device *gpu = nullptr);

} // namespace runtime
} // namespace kiln
