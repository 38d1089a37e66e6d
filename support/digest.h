#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace kiln {

constexpr size_t digest_length = 32;

/// A 128-bit hash of a sequence of strings, in hexadecimal. Exported files hold one, so it must
/// never change.
std::string digest(std::initializer_list<std::string_view> parts);

/// The linker's hash of the binary that holds the compiler. Empty if it was linked without one.
std::string_view build_id();

} // namespace kiln
