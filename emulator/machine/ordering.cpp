#include "emulator/machine/ordering.h"

#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

Reach reach_of(const Warp &warp, Scope scope) {
  return {
      .cluster = warp.cluster.index, .rank = static_cast<uint8_t>(warp.block.rank), .scope = scope};
}

LaunchClock publish(Warp &warp, int lane) {
  return warp.clock.release(only(lane)).for_launch(warp.cluster.index);
}

void take_in(Warp &warp, int lane, const LaunchClock &clock) {
  if (!clock.empty())
    warp.clock.acquire(only(lane), Clock(clock, warp.cluster.index));
}

Release release_by(Warp &warp, int lane, Scope scope) {
  return {.reach = reach_of(warp, scope),
          .thread = warp.clock.first_lane() + lane,
          .clock = publish(warp, lane)};
}

bool may_be_global(Space space) { return space == Space::global || space == Space::generic; }

} // namespace

GlobalOrdering::GlobalOrdering(Warp &warp, const MemoryUse &use) : warp_(warp), use_(use) {
  if (use.order.scope != Scope::none && may_be_global(use.space))
    flags_lock_ = std::unique_lock(warp.cluster.grid.flags.mutex);
}

void GlobalOrdering::record(Lanes lanes, const PerLane<uint64_t> &addresses, Lanes unchanged) {
  if (!may_be_global(use_.space))
    return;
  while (lanes != 0) {
    const int lane = first_of(lanes);
    const uint64_t address = addresses[lane];
    Lanes alike = only(lane);
    if (warp_.cluster.grid.history.watches(address)) {
      // A warp often reads one word with all its lanes, and one record serves them.
      if (use_.kind == Access::Kind::read && !flags_lock_)
        for (const int other : Each(lanes)) {
          if (addresses[other] != address || &warp_.clock.view(other) != &warp_.clock.view(lane))
            break;
          alike |= only(other);
        }
      record_access(alike, address, contains(unchanged, lane));
      // This comes second, so that no access is excused by an acquire that it happened to make.
      if (flags_lock_)
        synchronize(lane, address);
    }
    lanes &= ~alike;
  }
}

void GlobalOrdering::record_access(Lanes lanes, uint64_t address, bool changes_nothing) {
  const Grid &grid = warp_.cluster.grid;
  GlobalAccess access{warp_.access(use_.kind, first_of(lanes)), reach_of(warp_, use_.order.scope)};
  access.lanes = lanes;
  access.non_coherent = use_.non_coherent;
  // The model lets any atom observe. But which sums one sees depends on the order of the blocks.
  const bool observes = use_.kind == Access::Kind::atomic && use_.returns_value &&
                        grid.flags.by_address.contains(address);
  grid.history.record(address, use_.bytes, access, warp_.clock.view(first_of(lanes)),
                      {.changes_nothing = changes_nothing, .observes = observes});
}

void GlobalOrdering::synchronize(int lane, uint64_t address) {
  auto &flags = warp_.cluster.grid.flags.by_address;
  OpenPatterns &patterns = warp_.open_patterns[lane];
  const MemoryOrder &order = use_.order;
  if (const auto found = flags.find(address); found != flags.end()) {
    Releases &flag = found->second;
    // An atomic passes on the releases before it, but a store hides those of other threads.
    if (use_.kind == Access::Kind::write)
      flag.keep_only(warp_.cluster.index, warp_.clock.first_lane() + lane);
    if (use_.returns_value)
      patterns.observed.add(flag);
    if (use_.returns_value && order.acquires)
      take_in(warp_, lane, flag.acquired_by(reach_of(warp_, order.scope)));
  }
  if (use_.kind != Access::Kind::read && !patterns.fenced.empty())
    flags[address].add(patterns.fenced);
  if (order.releases)
    flags[address].add(release_by(warp_, lane, order.scope));
}

void record_global_copy(Warp &warp, uint64_t address, uint32_t size, const Access &access,
                        const Clock &view) {
  GlobalHistory &history = warp.cluster.grid.history;
  const Scope scope = access.kind == Access::Kind::atomic ? Scope::device : Scope::none;
  if (size != 0 && history.watches(address))
    history.record(address, size, {access, reach_of(warp, scope)}, view, {});
}

void fence_memory(Warp &warp, Lanes lanes, MemoryOrder order) {
  for (const int lane : Each(lanes)) {
    OpenPatterns &patterns = warp.open_patterns[lane];
    if (order.acquires)
      take_in(warp, lane, patterns.observed.acquired_by(reach_of(warp, order.scope)));
    if (order.releases)
      patterns.fenced.add(release_by(warp, lane, order.scope));
  }
}

void fence_global_proxy(Warp &warp, Lanes lanes) {
  for (const int lane : Each(lanes)) {
    LaunchClock clock = publish(warp, lane);
    clock.fence_proxy();
    take_in(warp, lane, clock);
  }
}

} // namespace kiln::emulator
