#include "support/location.h"

#include "support/fork.h"

#include <bit>
#include <map>
#include <mutex>
#include <string>

namespace kiln {
namespace {

/// What a std::source_location points to. The standard has no way to make one, but this layout is
/// that of __builtin_source_location, on which g++, clang and their libraries must all agree.
struct Record {
  const char *file;
  const char *function;
  uint32_t line;
  uint32_t column;
};

} // namespace

std::source_location location_at(std::string_view file, uint32_t line) {
  // Locations are copied freely, so their records last as long as the process.
  static auto &files = *new std::map<std::string, std::map<uint32_t, Record>>;
  static Mutex mutex;
  const std::scoped_lock lock(mutex);
  auto &[name, lines] = *files.try_emplace(std::string(file)).first;
  const Record &record = lines.try_emplace(line, Record{name.c_str(), "", line, 0}).first->second;
  return std::bit_cast<std::source_location>(&record);
}

} // namespace kiln
