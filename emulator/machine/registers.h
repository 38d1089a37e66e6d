#pragma once

#include "emulator/machine/lanes.h"
#include "emulator/machine/poison.h"
#include "emulator/ptx/type.h"

#include <vector>

namespace kiln::emulator {

/// The index of 32 bits for each lane. A 64-bit register takes two slots, its low half first.
using Slot = uint32_t;

struct Operand {
  Slot slot = 0;
  Type type;            ///< As the instruction sees it, which may be narrower than the register.
  bool wide = false;    ///< The register has 64 bits.
  bool negated = false; ///< A predicate written as `!p`.

  /// The low or the high 32 bits of a 64-bit operand.
  Operand word(uint32_t index, Type word_type) const {
    return {.slot = slot + index, .type = word_type};
  }
};

/// The registers of one warp.
class Registers {
public:
  explicit Registers(uint32_t slots);

  PerLane<uint32_t> &operator[](Slot slot) { return slots_[slot]; }

  /// Values are extended to 64 bits as the operand's type asks.
  PerLane<uint64_t> read(const Operand &operand) const;
  void write(const Operand &operand, const PerLane<uint64_t> &values, Lanes lanes);

  /// The direct way to 32-bit operands.
  template <class T>
  PerLane<T> read_words(const Operand &operand) const {
    return std::bit_cast<PerLane<T>>(slots_[operand.slot]);
  }
  template <class T>
  void write_words(const Operand &operand, const PerLane<T> &values, Lanes lanes) {
    store(operand.slot, std::bit_cast<PerLane<uint32_t>>(values), lanes);
  }

  Lanes read_predicate(const Operand &operand) const;
  void write_predicate(const Operand &operand, Lanes holds, Lanes lanes);

  /// Gives all of `lanes` the same value.
  void fill(const Operand &operand, uint64_t value, Lanes lanes);

private:
  void store(Slot slot, const PerLane<uint32_t> &words, Lanes lanes) {
    if (lanes == all_lanes)
      slots_[slot] = words;
    else
      for (const int lane : Each(lanes))
        slots_[slot][lane] = words[lane];
  }

  std::vector<PerLane<uint32_t>> slots_;
};

} // namespace kiln::emulator
