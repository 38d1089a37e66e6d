#pragma once

// Where kernels come from: the disk cache, and the compiler.

#include <kiln/api.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

struct CacheEntry {
  std::string file; ///< Its name within the folder.
  uint64_t bytes = 0;
  std::chrono::system_clock::time_point last_used;
};

struct CacheContents {
  std::string folder; ///< Empty where there is no cache.
  uint64_t max_bytes = 0;
  std::vector<CacheEntry> entries; ///< The most recently used first.
};

KILN_API CacheContents list_cache();
/// Removes Kiln's own files from the folder, and no others. Loaded kernels stay loaded.
KILN_API void clear_cache();

/// While set, a kernel that is neither in memory nor in the disk cache throws ErrorKind::compile,
/// in every thread. KILN_NO_COMPILE=1 does the same, whatever is set here.
KILN_API void forbid_compiling(bool forbidden = true);

} // namespace kiln
