#pragma once

#include <kiln/schedule.h>

#include <string>

namespace kiln::trace {

/// The options that are fields of `#kiln.schedule`, each as ", name = value".
std::string compiler_options(const Schedule &schedule);

} // namespace kiln::trace
