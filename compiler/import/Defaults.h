#pragma once

#include "dialect/Dialect.h"
#include "support/target.h"

#include <kiln/schedule.h>

#include <vector>

namespace kiln::compiler {

/// The options that suit a sequential kernel whose author has not chosen them.
Schedule suggestSchedule(ir::KernelOp kernel, Target target);

/// `named`, and then what else to try for the options that it leaves open, should the suggestions
/// not fit.
std::vector<Schedule> listFallbacks(const Schedule &named);

} // namespace kiln::compiler
