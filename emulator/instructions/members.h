// Actions that lanes take together.
#pragma once

#include "emulator/machine/warp.h"

namespace kiln::emulator {

/// For an instruction with a member mask: waits for the members, then runs `body(warp, members)`
/// for each group of lanes that name the same mask.
template <class Body>
Action with_members(Operand mask, Body body) {
  return [=](Warp &warp, Lanes active) {
    const PerLane<uint32_t> masks = warp.registers[mask.slot];
    Lanes everyone = 0;
    for (const int lane : Each(active))
      everyone |= masks[lane];
    if (!warp.gather(active, everyone))
      return;
    while (active != 0) {
      const Lanes members = masks[first_of(active)] & warp.live();
      for (const int lane : Each(members | only(first_of(active))))
        if (!contains(members, lane) || (masks[lane] & warp.live()) != members)
          throw Fault("divergence", "lane ", lane, " disagrees with the member mask ",
                      Hex{members});
      body(warp, members);
      active &= ~members;
    }
  };
}

/// For a matrix instruction, which needs all 32 lanes: waits for them, then runs `body(warp)`.
template <class Body>
Action with_whole_warp(Body body) {
  return [=](Warp &warp, Lanes active) {
    if (warp.live() != all_lanes)
      throw Fault("divergence", "this needs the whole warp, but lanes ", Hex{~warp.live()},
                  " have exited or never existed");
    if (warp.gather(active))
      body(warp);
  };
}

/// An operand that all 32 lanes must agree on. `what` is its name, in the plural.
inline uint64_t uniform(const PerLane<uint64_t> &values, std::string_view what) {
  for (int lane = 1; lane < warp_size; ++lane)
    if (values[lane] != values[0])
      throw Fault("divergence", "lanes 0 and ", lane, " give different ", what, ", ",
                  Hex{values[0]}, " and ", Hex{values[lane]});
  return values[0];
}

} // namespace kiln::emulator
