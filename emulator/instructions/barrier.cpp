// Warp, block and cluster barriers, and fences.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/members.h"
#include "emulator/machine/cluster.h"
#include "emulator/machine/ordering.h"

namespace kiln::emulator {
namespace {

using types::u32;

Action warp_barrier(Decoder &d) {
  d.expect({"sync"});
  return with_members(d.source(0, types::b32), [](Warp &warp, Lanes members) {
    warp.clock.acquire(members, warp.clock.release(members));
  });
}

/// Ends the warp's wait for `round`, and returns it, if it is complete.
std::shared_ptr<Barrier::Round> await(Warp &warp, std::shared_ptr<Barrier::Round> &round) {
  if (round->complete) {
    warp.clock.acquire(warp.live(), round->clock);
    return std::exchange(round, nullptr);
  }
  warp.wait_for([&round] {
    return concat("a barrier that ", round->arrived.count(), " of ",
                  round->expected_warps == 0 ? "the live" : concat(round->expected_warps),
                  " warps have reached");
  });
  return nullptr;
}

Action cluster_barrier(Decoder &d) {
  d.ignore({"relaxed", "acquire", "release"});
  if (d.accept("wait"))
    return [](Warp &warp, Lanes active) {
      if (!warp.cluster_round)
        throw Fault("barrier misuse", "this wait follows no barrier.cluster.arrive");
      if (warp.gather(active))
        await(warp, warp.cluster_round);
    };
  d.expect({"arrive"});
  return [](Warp &warp, Lanes active) {
    if (warp.cluster_round)
      throw Fault("barrier misuse", "no barrier.cluster.wait followed the previous arrival");
    if (!warp.gather(active))
      return;
    Cluster &cluster = warp.cluster;
    warp.cluster_round =
        cluster.barrier.arrive(warp.index_in_cluster, 0, warp.clock.release(active));
    cluster.barrier.settle(cluster.live_warps);
    cluster.note_progress();
  };
}

/// The operands that name one of a block's barriers.
struct NamedBarrier {
  Operand id, threads;

  std::shared_ptr<Barrier::Round> arrive(Warp &warp) const {
    const int lane = first_of(warp.live());
    const uint32_t index = warp.registers[id.slot][lane];
    const uint32_t count = warp.registers[threads.slot][lane];
    if (index >= warp.block.barriers.size() || count % warp_size != 0)
      throw Fault("barrier misuse", "barrier ", index, " for ", count,
                  " threads: the id must be below 16 and the count a multiple of 32");
    Barrier &barrier = warp.block.barriers[index];
    auto round =
        barrier.arrive(warp.index_in_cluster, count / warp_size, warp.clock.release(warp.live()));
    barrier.settle(warp.block.live_warps);
    warp.cluster.note_progress();
    return round;
  }
};

NamedBarrier named_barrier(Decoder &d, size_t first, size_t count) {
  return {.id = d.source(first, u32),
          .threads = count > 1 ? d.source(first + 1, u32) : d.constant(0, u32)};
}

Action reducing_barrier(Decoder &d) {
  using Tally = uint32_t (*)(const Barrier::Round &);
  const auto tally = d.one_of<Tally>({
      {"popc", [](const Barrier::Round &r) { return r.votes; }},
      {"and", [](const Barrier::Round &r) -> uint32_t { return r.votes == r.voters ? 1 : 0; }},
      {"or", [](const Barrier::Round &r) -> uint32_t { return r.votes != 0 ? 1 : 0; }},
  });
  const Operand result = d.result(0, d.type());
  const NamedBarrier barrier = named_barrier(d, 1, d.operand_count() - 2);
  const Operand vote = d.source(d.operand_count() - 1, types::pred);
  return [=](Warp &warp, Lanes active) {
    if (!warp.gather(active))
      return;
    if (!warp.block_round) {
      warp.block_round = barrier.arrive(warp);
      warp.block_round->voters += std::popcount(active);
      warp.block_round->votes += std::popcount(active & warp.registers.read_predicate(vote));
    }
    if (const auto round = await(warp, warp.block_round))
      warp.registers.fill(result, tally(*round), active);
  };
}

Action barrier(Decoder &d) {
  d.ignore({"cta", "aligned"});
  if (d.accept("warp"))
    return warp_barrier(d);
  if (d.accept("cluster"))
    return cluster_barrier(d);
  if (d.accept("red"))
    return reducing_barrier(d);
  const bool waits = d.one_of<bool>({{"sync", true}, {"arrive", false}});
  return [waits, barrier = named_barrier(d, 0, d.operand_count())](Warp &warp, Lanes active) {
    if (!warp.gather(active))
      return;
    if (!warp.block_round)
      warp.block_round = barrier.arrive(warp);
    if (waits)
      await(warp, warp.block_round);
    else
      warp.block_round = nullptr;
  };
}

void fence_mbarrier_inits(Warp &warp, Lanes active) {
  const Clock view = warp.clock.release(active);
  for (auto &[offset, mbarrier] : warp.block.mbarriers)
    if (mbarrier.init().seen_by(view))
      mbarrier.fence_init();
}

Action proxy_fence(Decoder &d) {
  d.expect({"async"});
  return [space = d.space()](Warp &warp, Lanes active) {
    if (space != Space::global)
      warp.clock.fence_proxy(active);
    if (space == Space::global || space == Space::generic)
      fence_global_proxy(warp, active);
  };
}

Action fence(Decoder &d) {
  if (d.accept("proxy"))
    return proxy_fence(d);
  MemoryOrder order = d.memory_order(/*is_always_strong=*/true);
  if (d.accept("mbarrier_init"))
    return fence_mbarrier_inits;
  if (!order.acquires && !order.releases)
    order.acquires = order.releases = true;
  return [order](Warp &warp, Lanes active) { fence_memory(warp, active, order); };
}

} // namespace

InstructionSet barrier_instructions() {
  return {{"bar", barrier}, {"barrier", barrier}, {"fence", fence}, {"membar", fence}};
}

} // namespace kiln::emulator
