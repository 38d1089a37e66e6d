// What a warp's instructions mean for the order of accesses to global memory.
#pragma once

#include "emulator/machine/access.h"
#include "emulator/machine/address.h"
#include "emulator/machine/memory_order.h"

#include <mutex>

namespace kiln::emulator {

/// How a load, a store or an atomic uses memory.
struct MemoryUse {
  Access::Kind kind;
  Space space;
  uint32_t bytes;
  MemoryOrder order;
  bool returns_value = false; ///< A `red` does not, and so acquires nothing.
  bool non_coherent = false;
};

/// Checks and records the accesses of one instruction to global memory, and lets them release and
/// acquire. It must live while the instruction moves its data.
class GlobalOrdering {
public:
  GlobalOrdering(Warp &warp, const MemoryUse &use);

  /// `unchanged` are the lanes that stored what was there already.
  void record(Lanes lanes, const PerLane<uint64_t> &addresses, Lanes unchanged = 0);

private:
  void record_access(Lanes lanes, uint64_t address, bool changes_nothing);
  void synchronize(int lane, uint64_t address);

  Warp &warp_;
  const MemoryUse &use_;
  std::unique_lock<std::mutex> flags_lock_; ///< Held if the instruction is strong.
};

/// The same for the global side of a copy, whose issuer knew `view`. Only a reduction is strong.
void record_global_copy(Warp &warp, uint64_t address, uint32_t size, const Access &access,
                        const Clock &view);

void fence_memory(Warp &warp, Lanes lanes, MemoryOrder order);
void fence_global_proxy(Warp &warp, Lanes lanes);

} // namespace kiln::emulator
