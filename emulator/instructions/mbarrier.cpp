#include "emulator/instructions/instruction_set.h"
#include "emulator/machine/cluster.h"

namespace kiln::emulator {
namespace {

using types::b64;
using types::u32;

constexpr uint32_t mbarrier_bytes = 8;

void check_initialized(Warp &warp, int lane, const Mbarrier &mbarrier) {
  const bool same_warp = mbarrier.init().first == warp.clock.first_lane();
  mbarrier.check_initialized(warp.clock.view(lane), same_warp ? only(lane) : 0);
}

/// Calls `visit(lane, mbarrier)` for each active lane.
template <class Visit>
void for_each_mbarrier(Warp &warp, Lanes active, const Address &address, Visit visit) {
  const PerLane<uint64_t> addresses = address.read(warp.registers);
  Mbarrier *mbarrier = nullptr;
  uint64_t found_at = 0;
  for (const int lane : Each(active)) {
    // Waiting warps try again and again, with all lanes at one address.
    if (mbarrier == nullptr || addresses[lane] != found_at)
      mbarrier = &mbarrier_at(locate_shared(warp, address.space, addresses[lane]));
    found_at = addresses[lane];
    check_initialized(warp, lane, *mbarrier);
    visit(lane, *mbarrier);
  }
}

Action initialize(Decoder &d, Space space) {
  return [address = d.address(0, space), count = d.source(1, u32)](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    for (const int lane : Each(active)) {
      touch(warp, lane, address.space, addresses[lane], mbarrier_bytes, Access::Kind::mbarrier);
      const auto [block, offset] = locate_shared(warp, address.space, addresses[lane]);
      block.mbarriers.insert_or_assign(offset, Mbarrier(warp.cluster.new_agents(1), offset,
                                                        warp.registers[count.slot][lane],
                                                        warp.access(Access::Kind::mbarrier, lane)));
    }
  };
}

Action invalidate(Decoder &d, Space space) {
  return [address = d.address(0, space)](Warp &warp, Lanes active) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    for (const int lane : Each(active)) {
      const SharedLocation location = locate_shared(warp, address.space, addresses[lane]);
      check_initialized(warp, lane, mbarrier_at(location));
      location.block.shared.release_mbarrier(location.offset);
      location.block.mbarriers.erase(location.offset);
    }
  };
}

Action expect_bytes(Decoder &d, Space space) {
  return [address = d.address(0, space), bytes = d.source(1, u32)](Warp &warp, Lanes active) {
    for_each_mbarrier(warp, active, address, [&](int lane, Mbarrier &mbarrier) {
      mbarrier.expect_bytes(warp.registers[bytes.slot][lane]);
    });
  };
}

// The state that an arrival returns is the number of its phase, whose low bit is its parity.
Action arrive(Decoder &d, Space space) {
  const bool expects = d.accept("expect_tx");
  const Operand state = d.result(0, b64);
  const Address address = d.address(1, space);
  const Operand bytes = expects ? d.source(2, u32) : d.constant(0, u32);
  const Operand count = !expects && d.operand_count() > 2 ? d.source(2, u32) : d.constant(1, u32);
  return [=](Warp &warp, Lanes active) {
    const Clock clock = warp.clock.release(active);
    PerLane<uint64_t> phases{};
    for_each_mbarrier(warp, active, address, [&](int lane, Mbarrier &mbarrier) {
      phases[lane] = mbarrier.phase();
      mbarrier.expect_bytes(warp.registers[bytes.slot][lane]);
      mbarrier.arrive(warp.registers[count.slot][lane], clock);
    });
    warp.registers.write(state, phases, active);
    warp.cluster.note_progress();
  };
}

// A failing test waits in place, so that a spin loop costs nothing and a deadlock shows. It returns
// false when the scheduler times it out.
Action test(Decoder &d, Space space) {
  const Operand result = d.result(0, types::pred);
  const Address address = d.address(1, space);
  const Operand parity = d.source(2, d.accept("parity") ? u32 : b64);
  if (d.operand_count() > 3)
    d.source(3, u32); // How long hardware may wait.
  return [=](Warp &warp, Lanes active) {
    PerLane<Mbarrier *> mbarriers{};
    Lanes passed = 0;
    for_each_mbarrier(warp, active, address, [&](int lane, Mbarrier &mbarrier) {
      mbarriers[lane] = &mbarrier;
      passed |= mbarrier.has_ended(warp.registers[parity.slot][lane]) ? only(lane) : 0;
    });
    if (passed != active && !warp.take_time_out()) {
      const Mbarrier *awaited = mbarriers[first_of(active & ~passed)];
      warp.wait_for([awaited] { return awaited->describe(); });
      return;
    }
    warp.registers.write_predicate(result, passed, active);
    while (passed != 0) {
      Mbarrier *mbarrier = mbarriers[first_of(passed)];
      Lanes waiters = 0;
      for (const int lane : Each(passed))
        waiters |= mbarriers[lane] == mbarrier ? only(lane) : 0;
      const Event wait{
          .agent = warp.waits_agent, .time = ++warp.mbarrier_waits, .site = warp.site()};
      warp.clock.acquire(waiters, mbarrier->observe(wait));
      warp.clock.learn(waiters, wait.agent, wait.time);
      passed &= ~waiters;
    }
  };
}

Action mbarrier(Decoder &d) {
  d.expect({"b64"});
  d.memory_order(/*is_always_strong=*/true); // Each orders all memory, for the whole cluster.
  const auto decode = d.one_of<Action (*)(Decoder &, Space)>({{"init", initialize},
                                                              {"inval", invalidate},
                                                              {"arrive", arrive},
                                                              {"expect_tx", expect_bytes},
                                                              {"try_wait", test},
                                                              {"test_wait", test}});
  return decode(d, d.space());
}

} // namespace

InstructionSet mbarrier_instructions() { return {{"mbarrier", mbarrier}}; }

} // namespace kiln::emulator
