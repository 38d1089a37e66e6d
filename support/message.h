#pragma once

#include <kiln/error.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace kiln {

template <class... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail_argument(const Parts &...parts) {
  throw Error(ErrorKind::argument, concat(parts...));
}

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

} // namespace kiln
