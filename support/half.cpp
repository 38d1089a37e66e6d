#include <kiln/half.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln {
namespace {

/// Rounds straight from f64, because going through f32 would round twice. What overflows gets the
/// bits `largest`.
template <class Bits, int FractionBits>
Bits round_to(double value, uint64_t largest) {
  constexpr int sign_bit = 8 * sizeof(Bits) - 1;
  constexpr int exponent_bits = sign_bit - FractionBits;
  constexpr int min_exponent = 2 - (1 << (exponent_bits - 1));
  constexpr uint64_t leading_one = uint64_t{1} << 52;
  if (std::isnan(value))
    return (1 << sign_bit) - 1;

  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const int exponent = static_cast<int>(bits >> 52) - 1023;
  const uint64_t significand = leading_one | (bits & (leading_one - 1));
  const int dropped = std::min(52 - FractionBits + std::max(min_exponent - exponent, 0), 63);
  const uint64_t half_to_even = (uint64_t{1} << (dropped - 1)) - 1 + ((significand >> dropped) & 1);
  // The leading one, or a carry out of the fraction, lands in the exponent field.
  const uint64_t magnitude =
      (static_cast<uint64_t>(std::max(exponent - min_exponent, 0)) << FractionBits) +
      ((significand + half_to_even) >> dropped);
  return (std::signbit(value) ? 1 << sign_bit : 0) | std::min(magnitude, largest);
}

} // namespace

Float16::Float16(double value) : bits(round_to<uint16_t, 10>(value, 0x7c00)) {}

Float16::operator float() const {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000) << 16;
  const uint32_t magnitude = static_cast<uint32_t>(bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00)
    return std::bit_cast<float>(sign | 0x7f800000 | magnitude);
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

BFloat16::BFloat16(double value) : bits(round_to<uint16_t, 7>(value, 0x7f80)) {}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

Float8::Float8(double value) : bits(round_to<uint8_t, 3>(value, 0x7e)) {}

Float8::operator float() const {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x80) << 24;
  const uint32_t magnitude = static_cast<uint32_t>(bits & 0x7f) << 20;
  return (bits & 0x7f) == 0x7f ? NAN : std::bit_cast<float>(sign | magnitude) * 0x1p120F;
}

} // namespace kiln
