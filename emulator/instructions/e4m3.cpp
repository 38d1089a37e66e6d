#include "emulator/instructions/e4m3.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

constexpr float smallest_normal_e4m3 = 0x1p-6F;
constexpr int sum_fraction_bits = 13;

/// Rounds toward zero.
float keep_fraction_bits(float value, int bits) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0U << (23 - bits));
}

/// 2 to the exponent of an e4m3 value, or 0 for a zero.
float power_of(float value) {
  return value == 0 ? 0 : std::max(keep_fraction_bits(std::abs(value), 0), smallest_normal_e4m3);
}

/// Each term becomes a whole number of units, where a unit is 2^-13 of the largest term's power of
/// two. Those numbers are small enough to add exactly in f32.
KILN_VECTOR_CLONES void add_products(const DeepMatrixA &a, const DeepMatrixB &b, size_t columns,
                                     WideMatrix &__restrict sums) {
  DeepMatrixB b_powers;
  for (size_t k = 0; k < e4m3_depth; ++k)
    for (size_t column = 0; column < columns; ++column)
      b_powers[k][column] = power_of(b[k][column]);

  for (size_t row = 0; row < mma_rows; ++row) {
    std::array<float, e4m3_depth> a_powers;
    std::ranges::transform(a[row], a_powers.begin(), power_of);
    for (size_t column = 0; column < columns; ++column) {
      float &sum = sums[row][column];
      // The bounds keep the unit finite and above zero.
      float largest = keep_fraction_bits(std::abs(sum), 0);
      largest = largest < 0x1p-100F ? 0x1p-100F : largest < 0x1p127F ? largest : 0x1p127F;
#pragma GCC unroll 32
      for (size_t k = 0; k < e4m3_depth; ++k) {
        const float power = a_powers[k] * b_powers[k][column];
        largest = largest < power ? power : largest;
      }
      const float per_unit = (1 << sum_fraction_bits) / largest;
      float units = std::trunc(sum * per_unit);
#pragma GCC unroll 32
      for (size_t k = 0; k < e4m3_depth; ++k)
        units += std::trunc(a[row][k] * b[k][column] * per_unit);
      sum = keep_fraction_bits(units / per_unit, sum_fraction_bits);
    }
  }
}

} // namespace

uint8_t to_e4m3(double value) {
  if (std::isnan(value))
    return 0x7f;
  const double magnitude = std::min(std::abs(value), 448.0);
  const int exponent = std::ilogb(std::max<double>(magnitude, smallest_normal_e4m3));
  // The hidden bit, and any carry out of the fraction, add themselves to the exponent.
  const auto eighths = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 3 - exponent)));
  return (std::signbit(value) ? 0x80 : 0) | (8 * (exponent + 6) + eighths);
}

void accumulate_e4m3(Registers &registers, std::span<const Operand> d, const DeepMatrixA &a,
                     const DeepMatrixB &b, Lanes keep) {
  WideMatrix sums;
  for (size_t i = 0; i < d.size(); ++i)
    for (int lane = 0; lane < warp_size; ++lane)
      pair_of(sums, i / 2, lane)[i % 2] =
          contains(keep, lane) ? std::bit_cast<float>(registers[d[i].slot][lane]) : 0;
  add_products(a, b, 2 * d.size(), sums);
  for (size_t i = 0; i < d.size(); ++i)
    for (int lane = 0; lane < warp_size; ++lane)
      registers[d[i].slot][lane] = std::bit_cast<uint32_t>(pair_of(sums, i / 2, lane)[i % 2]);
}

} // namespace kiln::emulator
