#include "emulator/machine/barrier.h"

#include "emulator/machine/fault.h"

namespace kiln::emulator {

std::shared_ptr<Barrier::Round> Barrier::arrive(uint32_t warp, uint32_t expected_warps,
                                                const Clock &clock) {
  if (!round_)
    round_ = std::make_shared<Round>(Round{.expected_warps = expected_warps});
  if (round_->expected_warps != expected_warps)
    throw Fault("barrier misuse", "this warp gives the barrier a thread count of ",
                expected_warps * warp_size, " and others gave it ",
                round_->expected_warps * warp_size, " (0 stands for none)");
  if (round_->arrived[warp])
    throw Fault("barrier misuse", "this warp arrives again before the barrier has completed");
  round_->arrived.set(warp);
  round_->clock.join(clock);
  return round_;
}

void Barrier::settle(const WarpSet &live) {
  if (!round_)
    return;
  round_->complete = round_->expected_warps == 0
                         ? (live & ~round_->arrived).none()
                         : round_->arrived.count() == round_->expected_warps;
  if (round_->complete)
    round_.reset();
}

} // namespace kiln::emulator
