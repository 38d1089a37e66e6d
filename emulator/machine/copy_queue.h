#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace kiln::emulator {

/// The copies of one kind that a warp's lanes commit in groups and wait for: cp.async, or bulk
/// stores. Each lane is an agent of its own, and the time is the number of instructions issued.
class CopyQueue {
public:
  explicit CopyQueue(Agent first_lane) : first_lane_(first_lane) {}

  Agent first_lane() const { return first_lane_; }
  Time last_issued(int lane) const { return lanes_[lane].issued; }

  Time issue(Lanes lanes, Site site) {
    ++now_;
    for (const int lane : Each(lanes)) {
      lanes_[lane].issued = now_;
      lanes_[lane].site = site;
    }
    return now_;
  }

  void commit(Lanes lanes) {
    for (const int lane : Each(lanes))
      lanes_[lane].group_ends.push_back(lanes_[lane].issued);
  }

  /// Returns the time up to which the lane's copies are over once `groups_left` remain.
  Time wait(int lane, size_t groups_left) {
    Lane &state = lanes_[lane];
    if (state.group_ends.size() > groups_left)
      state.awaited =
          std::max(state.awaited, state.group_ends[state.group_ends.size() - groups_left - 1]);
    return state.awaited;
  }

  std::optional<Site> unawaited(int lane) const {
    const Lane &state = lanes_[lane];
    return state.awaited < state.issued ? std::optional(state.site) : std::nullopt;
  }

private:
  struct Lane {
    Time issued = 0, awaited = 0;
    Site site;
    std::vector<Time> group_ends;
  };

  Agent first_lane_;
  Time now_ = 0;
  PerLane<Lane> lanes_;
};

} // namespace kiln::emulator
