#pragma once

#include <string>
#include <vector>

namespace kiln::runtime {

/// The bytes of a program that is the C++ file at the absolute path `source`, linked with this very
/// library, with `detail::answer_host` as its `main`. They come from the disk cache unless the
/// library, or a file that the compiler read, has changed. Throws ErrorKind::trace with the
/// compiler's errors.
std::string build_program(const std::string &source, const std::vector<std::string> &flags);

} // namespace kiln::runtime
