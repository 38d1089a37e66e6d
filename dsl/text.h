#pragma once

#include "dsl/node.h"

#include <string>

namespace kiln::trace {

/// See Kernel::text.
std::string canonical_text(const Kernel &kernel);

/// Floats get as many digits as tell them apart.
std::string to_string(const Number &number);
/// "128x64 bf16"
std::string to_string(const Type &type);
/// "[?, ?, 128]"
std::string extents_of(const Parameter &parameter);

} // namespace kiln::trace
