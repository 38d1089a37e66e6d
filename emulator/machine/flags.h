// Synchronization through global memory. A *flag* is an address that threads release into and
// acquire from, such as a counter of the blocks that have arrived.
#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/memory_order.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace kiln::emulator {

/// All that one thread knew and had done at a release.
struct Release {
  Reach reach;
  Agent thread = 0;
  LaunchClock clock;
};

/// Holds one entry for each thread and scope.
class Releases {
public:
  bool empty() const { return releases_.empty(); }

  void add(const Release &release) {
    const auto same = std::ranges::find_if(releases_, [&](const Release &other) {
      return other.reach == release.reach && other.thread == release.thread;
    });
    if (same != releases_.end())
      same->clock.join(release.clock);
    else
      releases_.push_back(release);
  }
  void add(const Releases &others) {
    for (const Release &release : others.releases_)
      add(release);
  }

  void keep_only(uint32_t cluster, Agent thread) {
    std::erase_if(releases_, [&](const Release &release) {
      return release.reach.cluster != cluster || release.thread != thread;
    });
  }

  /// What an acquire with that reach learns from them.
  LaunchClock acquired_by(const Reach &reach) const {
    LaunchClock clock;
    for (const Release &release : releases_)
      if (release.reach.meets(reach))
        clock.join(release.clock);
    return clock;
  }

private:
  std::vector<Release> releases_;
};

/// The halves of one thread's release and acquire patterns that wait for their other halves.
struct OpenPatterns {
  Releases fenced;   ///< By its own fences. Each later strong write passes them on.
  Releases observed; ///< By its strong reads. A later fence acquires them.
};

/// The flags of a launch.
struct Flags {
  /// Held throughout a strong instruction, so that a flag's value and its releases change as one.
  std::mutex mutex;
  std::unordered_map<uint64_t, Releases> by_address;
};

} // namespace kiln::emulator
