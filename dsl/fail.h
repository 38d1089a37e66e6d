#pragma once

#include "support/message.h"

#include <source_location>

namespace kiln::trace {

/// "file:line"
inline std::string to_string(const std::source_location &where) {
  return concat(where.file_name(), ':', where.line());
}

/// Reports a malformed mask, score function or kernel at the user's line.
template <class... Parts>
[[noreturn]] void fail_at(const std::source_location &where, const Parts &...parts) {
  throw Error(ErrorKind::trace, concat(to_string(where), ": ", parts...));
}

} // namespace kiln::trace
