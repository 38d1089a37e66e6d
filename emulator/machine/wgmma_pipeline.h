#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"
#include "emulator/machine/kernel.h"

#include <optional>
#include <span>
#include <vector>

namespace kiln::emulator {

/// A warp's wgmma groups, and the registers that they hold until a wait retires them.
///
/// The product is computed at issue. No kernel can tell, since touching its registers early is a
/// Fault here, and overwriting its operands early is a race in SharedMemory.
class WgmmaPipeline {
public:
  explicit WgmmaPipeline(uint32_t slots) : slots_(slots) {}

  /// Accounts for the registers of any instruction but wgmma.mma_async.
  void check(const Instruction &instruction);

  void fence() { ++fences_; }
  /// Returns the number of the group that the MMA joins.
  Time issue(std::span<const Operand> accumulator, std::span<const Operand> a, Site site);
  void commit() { ++committed_; }
  /// Returns the last group that is over.
  Time wait(Time groups_left);

  std::optional<Site> unawaited() const;

private:
  struct Use {
    Time group = 0; ///< The last group that held the register.
    Site holder;
    bool accumulates = false;
    bool moved_away = false; ///< Its value lives on under another name, so it is free to write.
    int written = 0;         ///< The count of fences at the last ordinary write,
    int touched = 0;         ///< and at the last ordinary read or write.
  };

  bool held(const Use &use) const { return use.group > retired_; }
  void check_readable(const Use &use) const;
  void check_writable(const Use &use) const;

  std::vector<Use> slots_;
  int fences_ = 0;
  Time committed_ = 0, retired_ = 0;
  Use last_;
};

} // namespace kiln::emulator
