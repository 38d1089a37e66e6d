#pragma once

#include "support/target.h"

#include <kiln/kernel.h>

namespace kiln::kernels {

/// Traces one kernel with a schedule. It may be called many times, or never.
using TraceWith = std::function<Kernel(const Schedule &)>;

/// The `named` options over the `defaults`, of which as few as will do are shrunk until the
/// compiler accepts the kernel. Throws ErrorKind::schedule if it never does.
Schedule fit_schedule(compiler::Target target, const Schedule &named, const Schedule &defaults,
                      const TraceWith &trace);

} // namespace kiln::kernels
