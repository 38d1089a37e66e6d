// The floating-point formats, by way of double, which holds every value of each.
#pragma once

#include "emulator/ptx/type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace kiln::emulator {

enum class Rounding : uint8_t { nearest, zero, down, up };

inline float from_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float from_f16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t rebias = (magnitude >= 0x7c00 ? 255U - 31 : 127U - 15) << 23;
  const uint32_t normal = (magnitude << 13) + rebias;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

// These two round to nearest, and equal `from_real`. They have no branch, so they vectorize.

inline uint32_t to_bf16(uint32_t f32_bits) {
  const uint32_t rounded = (f32_bits + 0x7fff + (f32_bits >> 16 & 1)) >> 16;
  return (f32_bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : rounded;
}

inline uint32_t to_f16(uint32_t f32_bits) {
  const uint32_t magnitude = f32_bits & 0x7fffffff;
  const uint32_t rebias = (127U - 15) << 23;
  const uint32_t normal = (magnitude - rebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is that of the subnormals, so the host's addition rounds them.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  const uint32_t rounded = magnitude < rebias + (1 << 23) ? subnormal : std::min(normal, 0x7c00U);
  return magnitude > 0x7f800000 ? 0x7fff : rounded | (f32_bits >> 16 & 0x8000);
}

/// `type` is one element's, here and below.
double to_real(uint64_t bits, Type type);

/// NaN becomes the canonical NaN, which has every bit but the sign.
uint64_t from_real(double value, Type type, Rounding rounding = Rounding::nearest);

double smallest_normal(Type type);
double largest_finite(Type type);

inline double flush_subnormal(double value, Type type) {
  return std::abs(value) < smallest_normal(type) ? std::copysign(0.0, value) : value;
}

/// To [0, 1], with NaN becoming 0.
inline double saturate(double value) { return value > 0 ? std::fmin(value, 1.0) : 0.0; }

/// `a + b` rounded to odd, so that rounding it again to a narrower format gives what rounding the
/// exact sum would.
double sum_for_rounding(double a, double b, Rounding rounding);

} // namespace kiln::emulator
