// Happens-before, by vector clocks.
//
// An agent is anything that touches memory in an order of its own: a thread, one of its
// queues of asynchronous work, or an mbarrier, which stands for the copies that signal it. A Clock
// holds, for each agent, the last of its times that is known to be over. Arriving at a barrier
// releases the thread's clock into it, and waiting there acquires what was released. So whether two
// accesses race depends on the kernel's synchronization, not on the order that they ran in.
//
// Each cluster numbers its own agents. What crosses from one to another, through global memory, is
// a LaunchClock.
#pragma once

#include "emulator/machine/lanes.h"

#include <memory>
#include <vector>

namespace kiln::emulator {

using Agent = uint32_t;
using Time = int32_t; ///< Starts at 1.

class Clock;

/// A Clock for each cluster that anything is known of. In these, `fenced` is about global memory.
/// Copies share their Clocks, which never change.
class LaunchClock {
public:
  bool empty() const { return clusters_.empty(); }
  const Clock &of(uint32_t cluster) const;

  void join(const LaunchClock &other);
  void join(uint32_t cluster, const std::shared_ptr<const Clock> &clock);
  void fence_proxy();

  bool operator==(const LaunchClock &) const = default;

private:
  std::vector<std::shared_ptr<const Clock>> clusters_;
};

class Clock {
public:
  struct Entry {
    Time seen = 0;
    Time fenced = 0; ///< What a proxy fence has since made visible to TMA and wgmma.

    bool operator==(const Entry &) const = default;
  };

  Clock() = default;
  /// What an agent of `cluster` knows, who knows `launch`.
  Clock(const LaunchClock &launch, uint32_t cluster);
  /// The reverse, for a Clock of `cluster`.
  LaunchClock for_launch(uint32_t cluster) const;
  const LaunchClock &launch() const { return launch_; }

  Entry operator[](Agent agent) const {
    return agent < entries_.size() ? entries_[agent] : Entry{};
  }

  void advance(Agent agent, Entry entry);
  void set(Agent agent, Entry entry);
  void join(const Clock &other);
  void fence_proxy();

  bool operator==(const Clock &) const = default;

private:
  /// Without what it knows of proxy fences, which are for one state space.
  std::vector<Entry> seen_entries() const;

  std::vector<Entry> entries_;
  LaunchClock launch_;
};

/// What each lane of a warp knows. Lanes that know the same share one Clock, so a lane's own
/// progress is kept beside its view and enters a Clock only on release.
class WarpClock {
public:
  explicit WarpClock(Agent first_lane);

  Agent first_lane() const { return first_lane_; }
  Time now() const { return now_; }
  const Clock &view(int lane) { return *snapshot(lane); }
  /// The view as it is now, which nothing changes.
  const std::shared_ptr<const Clock> &snapshot(int lane) {
    if (contains(own_copies_.lanes, lane))
      enter_own_copies(only(lane));
    return views_[lane];
  }

  /// All that `lanes` know and have done.
  Clock release(Lanes lanes);
  /// Calls `visit(lane, clock)` with what each of `lanes` would release alone.
  template <class Visit>
  void release_each(Lanes lanes, Visit visit);
  void acquire(Lanes lanes, const Clock &clock);
  void learn(Lanes lanes, Agent agent, Time time);
  /// Each of `lanes` learns its own time of the agent `first + lane`.
  void learn_each(Lanes lanes, Agent first, const PerLane<Time> &times);
  void fence_proxy(Lanes lanes);

private:
  /// What learn_each has yet to put in the views of `lanes`. That would give each a Clock of its
  /// own, and usually a barrier comes first and tells all of them everything.
  struct OwnCopies {
    Lanes lanes = 0;
    Agent first = 0;
    PerLane<Time> times{};
  };

  template <class Change>
  void update(Lanes lanes, Change change);
  void enter_own_copies(Lanes lanes);

  Agent first_lane_;
  Time now_ = 1;
  PerLane<Time> fenced_at_{};
  PerLane<std::shared_ptr<const Clock>> views_;
  OwnCopies own_copies_;
};

template <class Visit>
void WarpClock::release_each(Lanes lanes, Visit visit) {
  const Clock *copied = nullptr;
  Clock clock;
  for (const int lane : Each(lanes)) {
    if (&view(lane) != copied) {
      copied = &view(lane);
      clock = *copied;
    }
    const Agent self = first_lane_ + lane;
    clock.set(self, {.seen = now_, .fenced = fenced_at_[lane]});
    visit(lane, clock);
    clock.set(self, (*copied)[self]);
  }
  ++now_;
}

} // namespace kiln::emulator
