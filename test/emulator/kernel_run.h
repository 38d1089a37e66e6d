#pragma once

#include "dsl/compile.h"
#include "dsl/trace.h"
#include "emulator/emulator.h"
#include "runtime/launcher.h"

#include <functional>
#include <string>

namespace kiln::emulator::test {

using compiler::Target;

/// A kernel and its tensors, compiled as the product compiles it. Unlike the public API, it lets
/// the caller choose the emulator's options and change the PTX.
class KernelRun {
public:
  virtual ~KernelRun() = default;

  Target target() const { return target_; }
  const std::string &ptx() const { return compiled_.ptx; }

  virtual Counters launch(const std::string &ptx, const Options &options) const = 0;
  /// Whether the last launch's output is as accurate as it must be.
  virtual bool is_accurate() const = 0;

protected:
  explicit KernelRun(Target target) : target_(target) {}

  void compile(const Schedule &schedule, const std::function<void()> &body) {
    traced_ = trace::record("kernel", body);
    compiled_ = compiler::compile(traced_, {.target = target_, .schedule = schedule});
  }

  Counters launch_on_emulator(const Bindings &bindings, const std::string &ptx,
                              const Options &options) const {
    std::pmr::monotonic_buffer_resource memory;
    const runtime::Operands operands(traced_, bindings, memory);
    const std::unique_ptr<Emulator> device = make_emulator(options);
    // The runtime takes any emulator but the library's own for an H100, and would refuse sm100.
    const auto program = std::make_shared<runtime::Program>(
        compiler::Compiled{.ptx = ptx, .manifest = compiled_.manifest}, Target::sm90);
    runtime::Launcher launcher(*program, operands, *device, nullptr, memory);
    launcher.run_planners();
    launcher.run_main();
    return device->counters();
  }

private:
  Target target_;
  trace::Kernel traced_;
  compiler::Compiled compiled_;
};

} // namespace kiln::emulator::test
