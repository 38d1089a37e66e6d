#include "emulator/instructions/real.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

constexpr int double_fraction_bits = 52;
constexpr int double_bias = 1023;

struct Format {
  int fraction_bits;
  int bias;

  uint64_t infinity() const { return uint64_t{2U * bias + 1} << fraction_bits; }
};

Format format_of(Type type) {
  if (type == types::f16)
    return {.fraction_bits = 10, .bias = 15};
  if (type.bits == 64)
    return {.fraction_bits = double_fraction_bits, .bias = double_bias};
  return {.fraction_bits = type.bits - 9, .bias = 127};
}

} // namespace

double to_real(uint64_t bits, Type type) {
  const auto word = static_cast<uint32_t>(bits);
  if (type.bits == 16)
    return type == types::f16 ? from_f16(word) : from_bf16(word);
  return type.bits == 32 ? std::bit_cast<float>(word) : std::bit_cast<double>(bits);
}

uint64_t from_real(double value, Type type, Rounding rounding) {
  if (std::isnan(value))
    return type.mask() >> 1;
  if (type.bits == 64)
    return std::bit_cast<uint64_t>(value);

  const Format format = format_of(type);
  const bool negative = std::signbit(value);
  const uint64_t sign = negative ? uint64_t{1} << (type.bits - 1) : 0;
  if (value == 0 || std::isinf(value))
    return sign | (value == 0 ? 0 : format.infinity());

  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const uint64_t hidden_bit = uint64_t{1} << double_fraction_bits;
  const uint64_t significand = bits % hidden_bit + hidden_bit;
  const int exponent = static_cast<int>(bits >> double_fraction_bits) - double_bias + format.bias;
  const int subnormal_shift = std::max(1 - exponent, 0);
  const int dropped = std::min(double_fraction_bits - format.fraction_bits + subnormal_shift, 62);
  const uint64_t unit = uint64_t{1} << dropped;

  const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
  uint64_t increment = outward ? unit - 1 : 0;
  if (rounding == Rounding::nearest)
    increment = unit / 2 - 1 + (significand >> dropped & 1);
  // The hidden bit, and any carry out of the fraction, add themselves to the exponent.
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent + subnormal_shift - 1) << format.fraction_bits) +
      ((significand + increment) >> dropped);
  const bool may_overflow = outward || rounding == Rounding::nearest;
  return sign | std::min(magnitude, format.infinity() - (may_overflow ? 0 : 1));
}

double smallest_normal(Type type) {
  return to_real(uint64_t{1} << format_of(type).fraction_bits, type);
}

double largest_finite(Type type) { return to_real(format_of(type).infinity() - 1, type); }

double sum_for_rounding(double a, double b, Rounding rounding) {
  const double sum = a + b;
  if (sum == 0 && rounding == Rounding::down)
    return -(-a - b); // Cancellation gives -0 in this mode alone.
  const double b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1)
    return sum;
  return std::nextafter(sum, std::copysign(INFINITY, error));
}

} // namespace kiln::emulator
