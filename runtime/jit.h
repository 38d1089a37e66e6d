#pragma once

// From a traced kernel to code on a device, through the memory and disk caches.

#include "dsl/compile.h"
#include "runtime/targets.h"
#include "support/device.h"
#include "support/once_map.h"

#include <kiln/kernel.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace kiln::runtime {

/// A program's entries on one device, as its manifest lists them.
struct Functions {
  const Device *device = nullptr;
  std::vector<std::unique_ptr<Function>> planners;
  std::unique_ptr<Function> main;
};

/// How many programs stay in memory that no kernel or plan holds.
constexpr size_t most_idle_programs = 128;

/// A compiled kernel.
class Program : public std::enable_shared_from_this<Program> {
public:
  Program(compiler::Compiled compiled, Target target)
      : compiled_(std::move(compiled)), target_(target) {}

  Target target() const { return target_; }
  const std::string &ptx() const { return compiled_.ptx; }
  const compiler::Manifest &manifest() const { return compiled_.manifest; }

  /// Assembles and loads the program the first time that it is wanted on `device`. Throws
  /// ErrorKind::device if that cannot run its target.
  const Functions &on(Device &device);

  /// Makes the program last as long as the process.
  void keep();

private:
  compiler::Compiled compiled_;
  Target target_;
  OnceMap<Device *, Functions> loaded_;
  std::atomic<const Functions *> last_used_ = nullptr; ///< Saves a warm launch two locks.
  std::once_flag is_kept_;
  std::shared_ptr<Program> self_;
};

/// The programs of one kernel and schedule, each looked up on its target's first use.
class LazyPrograms {
public:
  /// Given a program, it never looks for one of that target.
  explicit LazyPrograms(std::shared_ptr<Program> program) {
    if (program)
      hold(std::move(program));
  }

  Program &get(const trace::Kernel &kernel, const Schedule &schedule, Target target);
  bool is_found(Target target) { return slot(target).program != nullptr; }

private:
  struct Slot {
    std::atomic<Program *> program = nullptr;
    std::shared_ptr<Program> owner; ///< Set by the thread that set `program`.
  };

  Slot &slot(Target target) { return slots_[static_cast<int>(target)]; }
  Program &hold(std::shared_ptr<Program> program);

  std::array<Slot, std::size(compiler::targets)> slots_;
};

/// The program for code from an exported file. Equal code gives the same program.
std::shared_ptr<Program> adopt(const compiler::Compiled &compiled, Target target);

/// The name of the setting that does, or null.
const char *what_forbids_compiling();

/// Runs the compiler, whatever the caches hold.
std::vector<Stage> compile_stages(const trace::Kernel &kernel, const Schedule &schedule,
                                  Target target);

} // namespace kiln::runtime
