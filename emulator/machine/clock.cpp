#include "emulator/machine/clock.h"

#include "emulator/vector_clones.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

Clock::Entry later(Clock::Entry a, Clock::Entry b) {
  return {.seen = std::max(a.seen, b.seen), .fenced = std::max(a.fenced, b.fenced)};
}

KILN_VECTOR_CLONES void take_later(Clock::Entry *into, const Clock::Entry *from, size_t count) {
  for (size_t i = 0; i < count; ++i)
    into[i] = later(into[i], from[i]);
}

} // namespace

const Clock &LaunchClock::of(uint32_t cluster) const {
  static const Clock nothing;
  return cluster < clusters_.size() && clusters_[cluster] ? *clusters_[cluster] : nothing;
}

void LaunchClock::join(const LaunchClock &other) {
  for (size_t cluster = 0; cluster < other.clusters_.size(); ++cluster)
    if (other.clusters_[cluster])
      join(cluster, other.clusters_[cluster]);
}

void LaunchClock::join(uint32_t cluster, const std::shared_ptr<const Clock> &clock) {
  if (cluster >= clusters_.size())
    clusters_.resize(cluster + 1);
  std::shared_ptr<const Clock> &own = clusters_[cluster];
  if (!own || own == clock) {
    own = clock;
    return;
  }
  // Keeping one of the two wherever it serves makes later joins a comparison of pointers.
  Clock both = *own;
  both.join(*clock);
  if (both == *clock)
    own = both == *own ? std::min(own, clock) : clock;
  else if (both != *own)
    own = std::make_shared<const Clock>(std::move(both));
}

void LaunchClock::fence_proxy() {
  for (std::shared_ptr<const Clock> &clock : clusters_) {
    if (!clock)
      continue;
    Clock fenced = *clock;
    fenced.fence_proxy();
    if (fenced != *clock)
      clock = std::make_shared<const Clock>(std::move(fenced));
  }
}

Clock::Clock(const LaunchClock &launch, uint32_t cluster)
    : entries_(launch.of(cluster).seen_entries()), launch_(launch) {}

LaunchClock Clock::for_launch(uint32_t cluster) const {
  const auto own = std::make_shared<Clock>();
  own->entries_ = seen_entries();
  LaunchClock launch = launch_;
  launch.join(cluster, own);
  return launch;
}

std::vector<Clock::Entry> Clock::seen_entries() const {
  std::vector<Entry> entries = entries_;
  for (Entry &entry : entries)
    entry.fenced = 0;
  return entries;
}

void Clock::advance(Agent agent, Entry entry) { set(agent, later((*this)[agent], entry)); }

void Clock::set(Agent agent, Entry entry) {
  if (agent >= entries_.size())
    entries_.resize(agent + 1);
  entries_[agent] = entry;
}

void Clock::join(const Clock &other) {
  if (entries_.size() < other.entries_.size())
    entries_.resize(other.entries_.size());
  take_later(entries_.data(), other.entries_.data(), other.entries_.size());
  launch_.join(other.launch_);
}

void Clock::fence_proxy() {
  for (Entry &entry : entries_)
    entry.fenced = entry.seen;
}

WarpClock::WarpClock(Agent first_lane) : first_lane_(first_lane) {
  views_.fill(std::make_shared<const Clock>());
}

template <class Change>
void WarpClock::update(Lanes lanes, Change change) {
  while (lanes != 0) {
    const std::shared_ptr<const Clock> before = views_[first_of(lanes)];
    const auto after = std::make_shared<Clock>(*before);
    change(*after);
    for (const int lane : Each(lanes)) {
      if (views_[lane] == before) {
        views_[lane] = after;
        lanes &= ~only(lane);
      }
    }
  }
}

Clock WarpClock::release(Lanes lanes) {
  const Clock *joined = views_[first_of(lanes)].get();
  Clock clock = *joined;
  for (const int lane : Each(lanes)) {
    if (views_[lane].get() != joined) {
      joined = views_[lane].get();
      clock.join(*joined);
    }
    clock.advance(first_lane_ + lane, {.seen = now_, .fenced = fenced_at_[lane]});
  }
  for (const int lane : Each(lanes & own_copies_.lanes))
    clock.advance(own_copies_.first + lane, {.seen = own_copies_.times[lane]});
  ++now_;
  return clock;
}

void WarpClock::acquire(Lanes lanes, const Clock &clock) {
  update(lanes, [&](Clock &view) { view.join(clock); });
  for (const int lane : Each(lanes & own_copies_.lanes))
    if (clock[own_copies_.first + lane].seen >= own_copies_.times[lane])
      own_copies_.lanes &= ~only(lane);
  // After a barrier the lanes usually know the same again, and can go back to sharing a view.
  std::shared_ptr<const Clock> previous;
  for (const int lane : Each(lanes)) {
    if (previous && previous != views_[lane] && *previous == *views_[lane])
      views_[lane] = previous;
    previous = views_[lane];
  }
}

void WarpClock::learn(Lanes lanes, Agent agent, Time time) {
  update(lanes, [&](Clock &view) { view.advance(agent, {.seen = time}); });
}

void WarpClock::learn_each(Lanes lanes, Agent first, const PerLane<Time> &times) {
  if (first != own_copies_.first)
    enter_own_copies(all_lanes);
  own_copies_.first = first;
  for (const int lane : Each(lanes)) {
    if ((*views_[lane])[first + lane].seen < times[lane]) {
      own_copies_.lanes |= only(lane);
      own_copies_.times[lane] = times[lane];
    }
  }
}

void WarpClock::enter_own_copies(Lanes lanes) {
  for (const int lane : Each(lanes & own_copies_.lanes))
    learn(only(lane), own_copies_.first + lane, own_copies_.times[lane]);
  own_copies_.lanes &= ~lanes;
}

void WarpClock::fence_proxy(Lanes lanes) {
  enter_own_copies(lanes);
  update(lanes, [](Clock &view) { view.fence_proxy(); });
  for (const int lane : Each(lanes))
    fenced_at_[lane] = now_;
  ++now_;
}

} // namespace kiln::emulator
