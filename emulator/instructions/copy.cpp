// cp.async, and the groups that it and the bulk stores are waited for in.

#include "emulator/instructions/bulk_copy.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/machine/cluster.h"
#include "emulator/machine/ordering.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

using Kind = Access::Kind;
using QueueOf = CopyQueue &(Warp::*)();

/// One lane's cp.async.
struct Piece {
  std::byte *to = nullptr;
  const std::byte *from = nullptr;
  uint32_t valid_bytes = 0;
};

/// How many bytes come from global memory, the rest being zeros.
struct ValidBytes {
  Operand operand;
  uint32_t size;

  uint32_t given(uint64_t value) const {
    if (operand.type == types::pred)
      return value != 0 ? 0 : size;
    if (value > size)
      throw Fault("invalid copy", "a source size of ", value, " in a copy of ", size, " bytes");
    return static_cast<uint32_t>(value);
  }
};

Action async_copy(Decoder &d) {
  d.require(d.space() == Space::shared);
  d.expect({"global"});
  const auto size = static_cast<uint32_t>(d.immediate(2));
  d.require(d.accept("ca") ? size == 4 || size == 8 || size == 16 : d.accept("cg") && size == 16);
  size_t operands = d.operand_count();
  if (d.accept("L2::cache_hint"))
    d.source(--operands, types::b64);
  d.accept_prefix("L2::");
  const ValidBytes valid{.operand = operands > 3
                                        ? d.source(3, d.is_predicate(3) ? types::pred : types::u32)
                                        : d.constant(size, types::u32),
                         .size = size};

  return [=, to = d.address(0, Space::shared), from = d.address(1, Space::global)](Warp &warp,
                                                                                   Lanes active) {
    const PerLane<uint64_t> targets = to.read(warp.registers);
    const PerLane<uint64_t> sources = from.read(warp.registers);
    CopyQueue &queue = warp.async_copies();
    const Time time = queue.issue(active, warp.site());
    PerLane<Piece> pieces;
    const PerLane<uint64_t> valid_operands = warp.registers.read(valid.operand);
    warp.clock.release_each(active, [&](int lane, const Clock &issuer) {
      require_aligned(targets[lane], size, "the copy's shared address");
      Access access{.kind = Kind::write,
                    .by_cp_async = true,
                    .first = queue.first_lane(),
                    .lanes = only(lane),
                    .time = time,
                    .site = warp.site()};
      Piece &piece = pieces[lane];
      piece.to = warp.block.shared.touch(locate_shared(warp, Space::shared, targets[lane]).offset,
                                         size, access, issuer);
      poison({piece.to, size});
      piece.valid_bytes = valid.given(valid_operands[lane]);
      if (piece.valid_bytes == 0)
        return;
      require_aligned(sources[lane], size, "the copy's global address");
      piece.from = warp.cluster.meter.global.touch(sources[lane], piece.valid_bytes, Kind::read);
      access.kind = Kind::read;
      record_global_copy(warp, sources[lane], piece.valid_bytes, access, issuer);
    });
    const auto land = [=] {
      for (const int lane : Each(active)) {
        const Piece &piece = pieces[lane];
        std::fill(std::copy_n(piece.from, piece.valid_bytes, piece.to), piece.to + size,
                  std::byte{0});
      }
    };
    warp.cluster.defer(
        {.land = land, .site = warp.site(), .queue = &queue, .lanes = active, .time = time});
  };
}

/// cp.async.mbarrier.arrive: an arrival once the lane's earlier cp.async have landed. It releases
/// those copies, and none of the thread's own accesses.
Action arrive_after_copies(Decoder &d) {
  d.expect({"arrive", "b64"});
  const bool increments = !d.accept("noinc");
  return [increments, address = d.address(0, d.space())](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    CopyQueue &queue = warp.async_copies();
    const Time time = queue.issue(active, warp.site());
    warp.clock.release_each(active, [&](int lane, const Clock &issuer) {
      const SharedLocation location = locate_shared(warp, address.space, addresses[lane]);
      mbarrier_at(location).check_initialized(issuer);
      const Agent thread = warp.clock.first_lane() + lane;
      if (increments)
        mbarrier_at(location).expect_arrival(
            {.agent = thread, .time = issuer[thread].seen, .site = warp.site()});
      const Event arrival{.agent = queue.first_lane() + lane, .time = time, .site = warp.site()};
      location.block.copy_arrivals.add(arrival);
      Clock clock = warp.cluster.phases_in(issuer);
      clock.advance(arrival.agent, {.seen = time});
      auto land = [=, clock = std::move(clock), &cluster = warp.cluster, &queue] {
        cluster.drain(queue, only(lane), time);
        mbarrier_at(location).arrive(1, clock);
      };
      warp.cluster.defer({.land = std::move(land),
                          .site = warp.site(),
                          .queue = &queue,
                          .lanes = only(lane),
                          .time = time});
    });
  };
}

/// With `sources_only`, the copies need only have read their shared memory.
Action wait(QueueOf queue_of, uint64_t groups_left, bool commits, bool sources_only) {
  return [=](Warp &warp, Lanes active) {
    CopyQueue &queue = (warp.*queue_of)();
    if (commits)
      queue.commit(active);
    PerLane<Time> times{};
    for (const int lane : Each(active))
      times[lane] = queue.wait(lane, groups_left);
    // A lane's copy may land before it must. Only the clocks say what a lane can count on.
    if (!sources_only)
      warp.cluster.drain(queue, active, std::ranges::max(times));
    if (!sources_only && queue_of == &Warp::bulk_stores)
      for (const auto &[lane, writer] : warp.bulk_writers)
        warp.clock.learn(active & only(lane), writer, times[lane]);
    warp.clock.learn_each(active, queue.first_lane(), times);
  };
}

Action copy(Decoder &d) {
  d.expect({"async"});
  const bool bulk = d.accept("bulk");
  const QueueOf queue_of = bulk ? &Warp::bulk_stores : &Warp::async_copies;
  if (d.accept("commit_group"))
    return [queue_of](Warp &warp, Lanes active) { (warp.*queue_of)().commit(active); };
  if (d.accept("wait_group"))
    return wait(queue_of, d.immediate(0), false, bulk && d.accept("read"));
  if (bulk)
    return bulk_copy(d);
  if (d.accept("wait_all"))
    return wait(queue_of, 0, true, false);
  return d.accept("mbarrier") ? arrive_after_copies(d) : async_copy(d);
}

} // namespace

InstructionSet copy_instructions() { return {{"cp", copy}}; }

} // namespace kiln::emulator
