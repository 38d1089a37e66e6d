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
  /// `source` is the counter of `stats` that says where it came from, if one does.
  Program(compiler::Compiled compiled, Target target, std::atomic<uint64_t> *source = nullptr)
      : compiled_(std::move(compiled)), target_(target), uncounted_source_(source) {}

  Target target() const { return target_; }
  const std::string &ptx() const { return compiled_.ptx; }
  const compiler::Manifest &manifest() const { return compiled_.manifest; }

  /// What `device` can load, which is assembled at most once. It needs no context, and so any
  /// thread may ask during a capture. Throws ErrorKind::device if the device cannot run the target.
  const std::string &image_for(Device &device);
  /// Loads that image the first time that the program is wanted on `device`.
  const Functions &on(Device &device);

  /// Adds to its source's counter and returns true, but only once. Jobs count nothing, so that
  /// `stats` changes only within the host's calls.
  bool count_if_new();

  /// Makes the program last as long as the process.
  void keep();

private:
  compiler::Compiled compiled_;
  Target target_;
  std::atomic<std::atomic<uint64_t> *> uncounted_source_;
  OnceMap<std::string, std::string> images_; ///< By their kind.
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

  /// Adds to one of the counters of `stats`.
  Program &get(const trace::Kernel &kernel, const Schedule &schedule, Target target);
  /// Null until a `get` has returned it.
  Program *find(Target target) { return slot(target).program.load(std::memory_order_acquire); }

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
