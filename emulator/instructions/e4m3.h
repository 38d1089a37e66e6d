// The 8-bit float.
#pragma once

#include "emulator/instructions/real.h"

namespace kiln::emulator {

/// An e4m3's exponent and fraction, moved into an f16, give a number that is 2^8 times smaller.
inline float from_e4m3(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7f;
  return magnitude == 0x7f ? NAN : from_f16((bits & 0x80) << 8 | magnitude << 7) * 0x1p8F;
}

/// Rounds to nearest even, and saturates.
uint8_t to_e4m3(double value);

} // namespace kiln::emulator
