// The allocation of tensor memory, and the instructions that order its use.

#include "emulator/instructions/tcgen05.h"

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/members.h"
#include "emulator/machine/cluster.h"

#include <cstring>

namespace kiln::emulator {
namespace {

using TensorUse = TensorAccess::Kind;
using types::u32;

/// An instruction that manages tensor memory. `begin(warp)` returns false to be tried again. In a
/// pair, the warp then waits for one of the peer, as hardware may; that orders no memory, since
/// hardware need not. Last comes `finish(warp)`.
template <class Begin, class Finish>
Action manage(Decoder &d, bool pair, Begin begin, Finish finish) {
  d.expect({"sync", "aligned"});
  return with_whole_warp([=](Warp &warp) {
    if (!warp.pair_round && !begin(warp))
      return;
    if (pair && !warp.pair_round) {
      Block &peer = warp.cluster.peer(warp.block);
      Barrier &barrier = (peer.rank < warp.block.rank ? peer : warp.block).pair_barrier;
      warp.pair_round = barrier.arrive(warp.block.rank, 2, {});
      barrier.settle({});
    }
    if (pair && !warp.pair_round->complete) {
      warp.cluster.peer(warp.block); // Throws if the peer has exited instead.
      warp.wait_for([] { return "a warp of the peer block to do the same"; });
      return;
    }
    warp.pair_round = nullptr;
    finish(warp);
    warp.cluster.note_progress();
  });
}

uint32_t read_count(const Warp &warp, const Operand &count) {
  return uniform(warp.registers.read(count), "counts of columns");
}

Action allocate(Decoder &d) {
  d.expect({"b32"});
  const Address target = d.address(0, d.space());
  const Operand count = d.source(1, u32);
  const auto begin = [=](Warp &warp) {
    TensorMemory::Allocation allocation{.count = read_count(warp, count),
                                        .agent = warp.clock.first_lane(),
                                        .time = warp.clock.now(),
                                        .site = warp.site()};
    if (!warp.block.tensor_memory.allocate(allocation)) {
      warp.wait_for([=] { return concat(allocation.count, " free columns of tensor memory"); });
      return false;
    }
    // Any lane may read the address at once, so each stores it.
    const auto bytes = std::as_bytes(std::span(&allocation.column, 1));
    const uint64_t address = uniform(target.read(warp.registers), "addresses");
    for (int lane = 0; lane < warp_size; ++lane)
      std::memcpy(
          touch(warp, lane, target.space, address, bytes.size(), Access::Kind::write, bytes.data()),
          bytes.data(), bytes.size());
    return true;
  };
  return manage(d, decode_pair(d), begin, [](Warp &) {});
}

Action deallocate(Decoder &d) {
  d.expect({"b32"});
  const bool pair = decode_pair(d);
  const Operand address = d.source(0, u32);
  const Operand count = d.source(1, u32);
  const auto read_address = [=](const Warp &warp) {
    return uniform(warp.registers.read(address), "addresses");
  };
  // In a pair, each warp must know that both blocks are done with the columns.
  const auto check_unused = [=](Warp &warp, const Block &block) {
    const TensorAccess access{.kind = TensorUse::deallocation, .site = warp.site()};
    block.tensor_memory.check_allocation(read_address(warp), read_count(warp, count),
                                         warp.tensor_pipeline().order_check(all_lanes, access));
  };
  const auto begin = [=](Warp &warp) {
    check_unused(warp, warp.block);
    if (pair)
      check_unused(warp, warp.cluster.peer(warp.block));
    return true;
  };
  return manage(d, pair, begin, [=](Warp &warp) {
    check_unused(warp, warp.block); // Other warps have run since the first check.
    warp.block.tensor_memory.deallocate(read_address(warp), read_count(warp, count));
  });
}

Action relinquish(Decoder &d) {
  return manage(
      d, decode_pair(d), [](Warp &) { return true; },
      [](Warp &warp) { warp.block.tensor_memory.relinquish(warp.site()); });
}

/// An arrival on `signal` in each of `ranks`, once the lane's MMAs are over.
void commit_lane(Warp &warp, int lane, uint32_t signal, uint32_t ranks) {
  CopyQueue &queue = warp.tensor_pipeline().mmas();
  const Time time = queue.issue(only(lane), warp.site());
  Clock clock = warp.clock.release(only(lane));
  clock.advance(queue.first_lane() + lane, {.seen = time});
  const auto block_of = [&warp](uint32_t rank) -> Block & {
    return rank == warp.block.rank ? warp.block : warp.cluster.block(rank);
  };
  for (const int rank : Each(ranks)) {
    mbarrier_at({.block = block_of(rank), .offset = signal}).check_initialized(clock);
    block_of(rank).commits.add(
        {.agent = queue.first_lane() + lane, .time = time, .site = warp.site()});
  }
  auto land = [=, clock = std::move(clock), &warp, &queue] {
    warp.cluster.drain(queue, only(lane), time); // A thread's commits arrive in order.
    for (const int rank : Each(ranks))
      mbarrier_at({.block = block_of(rank), .offset = signal}).arrive(1, clock);
  };
  warp.cluster.defer({.land = std::move(land),
                      .site = warp.site(),
                      .queue = &queue,
                      .lanes = only(lane),
                      .time = time});
}

Action commit(Decoder &d) {
  d.expect({"mbarrier::arrive::one", "b64"});
  const bool pair = decode_pair(d);
  const Address signal = d.address(0, d.space());
  const auto multicast =
      d.accept("multicast::cluster") ? std::optional(d.source(1, u32.with_bits(16))) : std::nullopt;
  return [=](Warp &warp, Lanes active) {
    if (pair)
      warp.cluster.peer(warp.block);
    warp.tensor_pipeline().fence_before_sync(active);
    for (const int lane : Each(active)) {
      const auto [block, offset] =
          locate_shared(warp, signal.space, signal.read(warp.registers)[lane]);
      commit_lane(warp, lane, offset,
                  multicast ? warp.registers.read(*multicast)[lane] : 1U << block.rank);
    }
  };
}

template <TensorUse Transfer>
Action wait(Decoder &d) {
  d.expect({"sync", "aligned"});
  return with_whole_warp([](Warp &warp) { warp.tensor_pipeline().wait(Transfer); });
}

template <void (TensorPipeline::*Fence)(Lanes)>
Action fence(Decoder &) {
  return [](Warp &warp, Lanes active) { (warp.tensor_pipeline().*Fence)(active); };
}

Action tcgen05(Decoder &d) {
  return d.one_of<Action (*)(Decoder &)>({
      {"alloc", allocate},
      {"dealloc", deallocate},
      {"relinquish_alloc_permit", relinquish},
      {"mma", tensor_mma},
      {"commit", commit},
      {"ld", tensor_load},
      {"st", tensor_store},
      {"wait::ld", wait<TensorUse::load>},
      {"wait::st", wait<TensorUse::store>},
      {"fence::before_thread_sync", fence<&TensorPipeline::fence_before_sync>},
      {"fence::after_thread_sync", fence<&TensorPipeline::fence_after_sync>},
  })(d);
}

} // namespace

InstructionSet tcgen05_instructions() { return {{"tcgen05", tcgen05}}; }

} // namespace kiln::emulator
