#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>

namespace kiln {

/// A line of a file that is not C++, such as a saved variant or a Python program.
std::source_location location_at(std::string_view file, uint32_t line);

} // namespace kiln
