#pragma once

#include "support/device.h"

#include <array>
#include <mutex>

namespace kiln::runtime {

/// Recent tensor maps. A map is a function of its spec alone, so none can go stale.
class TensorMapMemo {
public:
  template <class Encode>
  TensorMap get(const TensorMapSpec &spec, const Encode &encode) {
    const uint64_t key = reinterpret_cast<uintptr_t>(spec.address) + spec.box[1];
    Slot &slot = slots_[key * 0x9e3779b97f4a7c15 >> (64 - index_bits)];
    const std::scoped_lock lock(mutex_);
    if (slot.spec != spec)
      slot = {encode(), spec};
    return slot.map;
  }

private:
  struct Slot {
    TensorMap map;
    TensorMapSpec spec; ///< Rank 0 at first, which no call asks for.
  };
  static constexpr int index_bits = 10;

  std::mutex mutex_;
  std::array<Slot, 1 << index_bits> slots_;
};

} // namespace kiln::runtime
