#pragma once

// A routine is an interface, and a recipe for each target. It is traced in this process
// (definition.cpp), read from an exported file (file.cpp), or traced by a program that was built
// from a C++ file (source.cpp).

#include "runtime/export/file.h"
#include "runtime/recipes/runner.h"
#include "support/once_map.h"

#include <kiln/routine.h>

namespace kiln {

class Routine::State {
public:
  State(runtime::Interface interface, std::optional<Routine> backward);
  virtual ~State() = default;

  static State &of(const Routine &routine) { return *routine.state_; }
  static Routine wrap(std::shared_ptr<State> state) { return Routine(std::move(state)); }

  /// Its kernels are for that target alone, and may not be compiled yet.
  virtual runtime::Recipe recipe_for(runtime::Target target) const = 0;
  virtual std::vector<Stage> stages(size_t kernel, runtime::Target target) const = 0;
  virtual runtime::Target target_for(const runtime::DeviceProperties &device) const {
    return target_of(device);
  }

  const runtime::Interface interface;
  const std::optional<Routine> backward;

private:
  friend class Routine;

  /// The routine, compiled for one target.
  struct Ready {
    Ready(runtime::Recipe recipe, compiler::Manifest uses)
        : runner(std::move(recipe)), uses(std::move(uses)) {}

    runtime::Runner runner;
    /// Only its `tensors`: how all the kernels together reach each of the routine's parameters.
    const compiler::Manifest uses;
  };

  Ready &ready_for(runtime::Target target);
  Dims shape_of(size_t parameter, const Bindings &bindings) const;
  void check_layout(size_t parameter, const Tensor &tensor, const Bindings &bindings) const;

  trace::Kernel signature_; ///< The routine's parameters, as if it were one kernel.
  std::vector<RoutineParameter> parameters_;
  OnceMap<runtime::Target, Ready> ready_;
};

namespace runtime {

/// "a, b, c", or "none".
std::string listed(auto &&names) {
  std::string text;
  for (const auto &name : names)
    text.append(text.empty() ? "" : ", ").append(name);
  return text.empty() ? "none" : text;
}

/// The routine, and then its backward if it has one.
std::vector<const Routine::State *> directions_of(const Routine &routine);

/// The same trace, for one target and with another schedule.
Kernel retargeted(const Kernel &kernel, Target target, const Schedule &schedule);

/// The kernel's stages, and then its report.
std::vector<Stage> stages_and_report(const Kernel &kernel);

Routine load_exported_routine(const std::string &path);
Routine load_source_routine(const std::string &path, const SourceOptions &options);

/// Throws ErrorKind::argument if no file can hold it.
Recipe compiled_for_export(Recipe recipe);
/// The file at `path`, which must hold a routine. Errors call it `shown`.
Exported read_routine_file(const std::string &path, const std::string &shown);

} // namespace runtime
} // namespace kiln
