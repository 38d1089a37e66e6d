#include "emulator/machine/tensor_pipeline.h"

#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

using TensorUse = TensorAccess::Kind;

std::string_view describe(TensorUse kind) {
  constexpr std::array names{"tcgen05.ld", "tcgen05.st", "MMA's read of A", "MMA's write",
                             "tcgen05.dealloc"};
  return names[static_cast<size_t>(kind)];
}

std::string remedy(TensorUse earlier, bool same_warp) {
  if (earlier != TensorUse::load && earlier != TensorUse::store)
    return "a tcgen05.commit or a wait for its mbarrier is missing";
  return concat("a tcgen05.wait::", earlier == TensorUse::load ? "ld" : "st",
                same_warp ? "" : ", a fence::before_thread_sync after it, or a barrier",
                " is missing");
}

} // namespace

TensorPipeline::TensorPipeline(Warp &warp)
    : warp_(warp), loads_{.agent = warp.cluster.new_agents(1)},
      stores_{.agent = warp.cluster.new_agents(1)} {
  synced_.fill(std::make_shared<const Clock>());
}

TensorAccess TensorPipeline::issue_transfer(TensorUse kind) {
  Transfers &queue = transfers(kind);
  return {.kind = kind, .agent = queue.agent, .time = ++queue.issued, .site = warp_.site()};
}

void TensorPipeline::wait(TensorUse kind) { transfers(kind).awaited = transfers(kind).issued; }

CopyQueue &TensorPipeline::mmas() {
  if (!mmas_) {
    mmas_.emplace(warp_.cluster.new_agents(warp_size));
    first_issuer_ = warp_.cluster.new_agents(warp_size);
  }
  return *mmas_;
}

TensorAccess TensorPipeline::issue_mma(int lane, uint64_t accumulator) {
  CopyQueue &queue = mmas();
  return {.kind = TensorUse::mma_result,
          .agent = queue.first_lane() + lane,
          .time = queue.issue(only(lane), warp_.site()),
          .site = warp_.site(),
          .issuer = first_issuer_ + lane,
          .accumulator = accumulator};
}

void TensorPipeline::fence_before_sync(Lanes lanes) {
  const auto publish = [&](Lanes by, Agent agent, Time time) {
    Lanes behind = 0;
    for (const int lane : Each(by))
      behind |= warp_.clock.view(lane)[agent].seen < time ? only(lane) : 0;
    warp_.clock.learn(behind, agent, time);
  };
  for (const Transfers &queue : {loads_, stores_})
    publish(lanes, queue.agent, queue.awaited);
  for (const int lane : Each(mmas_ ? lanes : 0))
    publish(only(lane), first_issuer_ + lane, mmas_->last_issued(lane));
}

void TensorPipeline::fence_after_sync(Lanes lanes) {
  for (const int lane : Each(lanes))
    synced_[lane] = warp_.clock.snapshot(lane);
}

void TensorPipeline::check_allocated(Lanes lanes, uint32_t column) {
  const TensorMemory::Allocation &allocation = warp_.block.tensor_memory.allocation_of(column);
  if (allocation.site.warp == warp_.index_in_cluster)
    return;
  for (const int lane : Each(lanes))
    if (warp_.clock.view(lane)[allocation.agent].seen < allocation.time)
      throw Fault("tensor-memory race", "this use of column ", column,
                  " is not ordered after its allocation; a barrier is missing")
          .after(allocation.site);
}

TensorMemory::OrderCheck TensorPipeline::order_check(Lanes lanes, const TensorAccess &access) {
  return
      [this, lanes, &access](const TensorAccess &earlier) { check_order(lanes, earlier, access); };
}

void TensorPipeline::check_order(Lanes lanes, const TensorAccess &earlier,
                                 const TensorAccess &access) {
  for (const Transfers &queue : {loads_, stores_})
    if (earlier.agent == queue.agent && earlier.time <= queue.awaited)
      return;
  const bool pipelined = earlier.kind == TensorUse::mma_result &&
                         access.kind == TensorUse::mma_result &&
                         earlier.accumulator == access.accumulator;
  if (pipelined && earlier.agent == access.agent)
    return;

  const auto follows = [&](const Clock &view) {
    return view[earlier.agent].seen >= earlier.time ||
           (pipelined && view[earlier.issuer].seen >= earlier.time);
  };
  for (const int lane : Each(lanes)) {
    if (follows(*synced_[lane]))
      continue;
    if (!follows(warp_.clock.view(lane)))
      throw Fault("tensor-memory race", "this ", describe(access.kind),
                  " is not ordered after an earlier ", describe(earlier.kind), "; ",
                  remedy(earlier.kind, earlier.site.warp == warp_.index_in_cluster))
          .after(earlier.site);
    // The fence holds back asynchronous instructions, and a deallocation is none.
    if (access.kind != TensorUse::deallocation)
      throw Fault("missing tcgen05.fence", "no fence::after_thread_sync stands between this ",
                  describe(access.kind), " and the wait that orders it after an earlier ",
                  describe(earlier.kind))
          .after(earlier.site);
  }
}

} // namespace kiln::emulator
