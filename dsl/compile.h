#pragma once

// The one function through which the runtime reaches the compiler. This header needs no LLVM.

#include "support/manifest.h"
#include "support/target.h"

#include <kiln/schedule.h>

#include <functional>
#include <string>
#include <string_view>

namespace kiln::trace {
struct Kernel;
} // namespace kiln::trace

namespace kiln::compiler {

struct Options {
  Target target = Target::sm90;
  Schedule schedule;
  /// If set, receives the program after each stage, in order. `stage` is "sequential", a pass's
  /// name, "scheduled", "remarks", "nvvm", "llvm" or "ptx"; `extension` is "mlir", "txt", "ll" or
  /// "ptx".
  std::function<void(std::string_view stage, std::string_view extension, std::string_view text)>
      on_stage;
};

struct Compiled {
  std::string ptx;
  Manifest manifest;
};

/// Thread-safe. Throws kiln::Error of kind trace, schedule or compile.
Compiled compile(const trace::Kernel &kernel, const Options &options);

} // namespace kiln::compiler
