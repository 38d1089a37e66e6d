#pragma once

#include "dialect/Dialect.h"
#include "support/target.h"

#include <kiln/schedule.h>

namespace kiln::compiler {

/// The options that suit a sequential kernel whose author has not chosen them.
Schedule suggestSchedule(ir::KernelOp kernel, Target target);

} // namespace kiln::compiler
