#include "emulator/machine/registers.h"

namespace kiln::emulator {

Registers::Registers(uint32_t slots) {
  PerLane<uint32_t> undefined;
  undefined.fill(poison_word);
  slots_.assign(slots, undefined);
}

PerLane<uint64_t> Registers::read(const Operand &operand) const {
  PerLane<uint64_t> values;
  const PerLane<uint32_t> &low = slots_[operand.slot];
  if (operand.type.bits == 64) {
    const PerLane<uint32_t> &high = slots_[operand.slot + 1];
    for (int lane = 0; lane < warp_size; ++lane)
      values[lane] = uint64_t{high[lane]} << 32 | low[lane];
  } else {
    const Type type = operand.type;
    const uint32_t flip = operand.negated ? 1 : 0;
    for (int lane = 0; lane < warp_size; ++lane)
      values[lane] = type.extend(low[lane] ^ flip);
  }
  return values;
}

void Registers::write(const Operand &operand, const PerLane<uint64_t> &values, Lanes lanes) {
  const Type type = operand.type;
  const auto store_half = [&](int half) {
    PerLane<uint32_t> words;
    for (int lane = 0; lane < warp_size; ++lane)
      words[lane] = static_cast<uint32_t>(type.extend(values[lane]) >> (32 * half));
    store(operand.slot + half, words, lanes);
  };
  store_half(0);
  if (operand.wide)
    store_half(1);
}

Lanes Registers::read_predicate(const Operand &operand) const {
  Lanes holds = 0;
  for (int lane = 0; lane < warp_size; ++lane)
    holds |= (slots_[operand.slot][lane] & 1) << lane;
  return operand.negated ? ~holds : holds;
}

void Registers::write_predicate(const Operand &operand, Lanes holds, Lanes lanes) {
  for (const int lane : Each(lanes))
    slots_[operand.slot][lane] = (holds >> lane) & 1;
}

void Registers::fill(const Operand &operand, uint64_t value, Lanes lanes) {
  PerLane<uint64_t> values;
  values.fill(value);
  write(operand, values, lanes);
}

} // namespace kiln::emulator
