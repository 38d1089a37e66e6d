#pragma once

#include "emulator/machine/clock.h"

#include <bitset>
#include <memory>

namespace kiln::emulator {

inline constexpr uint32_t max_cluster_blocks = 8;
inline constexpr uint32_t max_block_threads = 1024;

/// Warps, by their index in the cluster.
using WarpSet = std::bitset<max_cluster_blocks * max_block_threads / warp_size>;

/// A barrier that counts warps: one of a block's named barriers, or the cluster's.
class Barrier {
public:
  /// One use of the barrier, which its waiters hold on to.
  struct Round {
    WarpSet arrived;
    uint32_t expected_warps = 0; ///< 0 means all that have not exited.
    Clock clock;
    uint32_t voters = 0, votes = 0; ///< Threads, for bar.red.
    bool complete = false;
  };

  std::shared_ptr<Round> arrive(uint32_t warp, uint32_t expected_warps, const Clock &clock);

  /// Ends the round if nobody is missing. To be called after each arrival and each exit.
  void settle(const WarpSet &live);

private:
  std::shared_ptr<Round> round_;
};

} // namespace kiln::emulator
