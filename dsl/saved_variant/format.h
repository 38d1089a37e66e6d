#pragma once

#include <string_view>

namespace kiln::trace {

/// A saved variant's first line is this and a version. Raise the version when the writer gains
/// anything that an older reader would refuse or misread, and keep reading every earlier one.
constexpr std::string_view variant_tag = "kiln variant";

/// Version 2 added f64, and the operations from `minimum` on. A variant without them is written
/// as version 1.
constexpr int variant_version = 2;

} // namespace kiln::trace
