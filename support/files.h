#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <sys/types.h>

namespace kiln {

/// An environment variable's value, which is empty if it is not set.
inline std::string_view environment(const char *variable) {
  const char *value = std::getenv(variable);
  return value ? value : "";
}

/// What a draft has after its file's name, before six random characters.
constexpr std::string_view draft_suffix = ".draft-";

/// Writes a draft and renames it, so that the file appears whole. Returns 0 or an errno.
int write_atomically(const std::string &path, std::string_view bytes, mode_t mode);

/// For a file that the user names. Both throw ErrorKind::argument.
std::string read_file(const std::string &path);
void write_file(const std::string &path, std::string_view bytes);

} // namespace kiln
