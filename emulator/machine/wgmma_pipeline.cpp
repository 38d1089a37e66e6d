#include "emulator/machine/wgmma_pipeline.h"

#include <algorithm>

namespace kiln::emulator {

void WgmmaPipeline::check_readable(const Use &use) const {
  if (held(use) && use.accumulates)
    throw Fault("accumulator in flight", "this reads the result of a wgmma that no ",
                "wgmma.wait_group has waited for")
        .after(use.holder);
}

void WgmmaPipeline::check_writable(const Use &use) const {
  if (held(use) && !use.moved_away)
    throw Fault(use.accumulates ? "accumulator in flight" : "operand in flight",
                "this overwrites a register of a wgmma that no wgmma.wait_group has waited for")
        .after(use.holder);
}

void WgmmaPipeline::check(const Instruction &instruction) {
  if (instruction.role == Instruction::Role::wgmma)
    return;
  if (instruction.role == Instruction::Role::rename) {
    Use &to = slots_[instruction.writes.front()];
    Use constant;
    Use &from = instruction.reads.empty() ? constant : slots_[instruction.reads.front()];
    if (!held(from))
      check_writable(to);
    to = from;
    from.moved_away = true;
    to.moved_away = false;
    return;
  }
  for (const Slot slot : instruction.reads) {
    check_readable(slots_[slot]);
    slots_[slot].touched = fences_;
  }
  for (const Slot slot : instruction.writes) {
    check_writable(slots_[slot]);
    slots_[slot] = {.written = fences_, .touched = fences_};
  }
}

Time WgmmaPipeline::issue(std::span<const Operand> accumulator, std::span<const Operand> a,
                          Site site) {
  last_ = {.group = committed_ + 1, .holder = site};
  const auto hold = [&](Use &use, bool accumulates) {
    if (fences_ == (accumulates ? use.touched : use.written))
      throw Fault("missing wgmma.fence", "none stands between this wgmma and the last ordinary ",
                  accumulates ? "access to its accumulator" : "write of its A registers");
    use = last_;
    use.accumulates = accumulates;
  };
  for (const Operand &operand : a) {
    check_readable(slots_[operand.slot]);
    hold(slots_[operand.slot], false);
  }
  for (const Operand &operand : accumulator) {
    Use &use = slots_[operand.slot];
    if (!use.accumulates)
      check_writable(use);
    hold(use, true);
  }
  return last_.group;
}

Time WgmmaPipeline::wait(Time groups_left) {
  retired_ = std::max(retired_, committed_ - groups_left);
  return retired_;
}

std::optional<Site> WgmmaPipeline::unawaited() const {
  return held(last_) ? std::optional(last_.holder) : std::nullopt;
}

} // namespace kiln::emulator
