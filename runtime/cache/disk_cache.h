#pragma once

// Named byte strings in KILN_CACHE_DIR, or else the XDG cache folder.
//
// An entry appears whole, by a rename, and carries a checksum, so any number of processes share
// the folder without locks. The cache only ever saves time: when it fails, it makes a note and
// behaves as if it were empty. Each write removes the least recently used entries beyond its cap.

#include <optional>
#include <string>
#include <string_view>

namespace kiln::runtime::disk_cache {

std::optional<std::string> read(const std::string &name);
void write(const std::string &name, std::string_view content);

} // namespace kiln::runtime::disk_cache
