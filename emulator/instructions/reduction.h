// The read-modify-write operations that atom, red and the reducing copies share.
#pragma once

#include "emulator/loader/decoder.h"

#include <cstddef>
#include <cstdint>

namespace kiln::emulator {

enum class Reduction : uint8_t {
  add,
  add_flushing, ///< Subnormal f32 operands and sums become zero.
  min,
  max,
  increment,
  decrement,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_exchange,
};

/// `space` is the target's.
Reduction decode_reduction(Decoder &d, Space space);

/// Updates `target`, atomically also among host threads, and returns its old value. `b` and `c` are
/// extended as `type` asks; only compare_exchange uses `c`.
uint64_t reduce_into(std::byte *target, Reduction reduction, Type type, uint64_t b, uint64_t c = 0);

} // namespace kiln::emulator
