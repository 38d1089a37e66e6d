#pragma once

#include "compiler/dsl/fail.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace kiln::runtime {

using trace::concat;

/// For what may interest someone who asks. It is printed only under KILN_VERBOSE.
template <class... Parts>
void note(const Parts &...parts) {
  const char *verbose = std::getenv("KILN_VERBOSE");
  if (verbose && *verbose && std::string_view(verbose) != "0")
    std::fprintf(stderr, "kiln: note: %s\n", concat(parts...).c_str());
}

/// Only for a setting of the user's that Kiln cannot follow. It is printed the first time.
class WarnOnce {
public:
  template <class... Parts>
  void operator()(const Parts &...parts) {
    if (!given_.exchange(true))
      std::fprintf(stderr, "kiln: warning: %s\n", concat(parts...).c_str());
  }

private:
  std::atomic<bool> given_ = false;
};

} // namespace kiln::runtime
