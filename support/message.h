#pragma once

#include <kiln/error.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace kiln {

/// Nearly every message has a `concat` of its own, so the stream's code is kept out of that.
struct MessageStream {
  [[gnu::noinline]] MessageStream() { stream.imbue(std::locale::classic()); }
  [[gnu::noinline]] ~MessageStream() = default;
  [[gnu::noinline]] std::string text() const { return stream.str(); }

  std::ostringstream stream;
};

template <class... Parts>
std::string concat(const Parts &...parts) {
  MessageStream message;
  (message.stream << ... << parts);
  return message.text();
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
