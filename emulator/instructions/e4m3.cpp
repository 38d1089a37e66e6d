#include "emulator/instructions/e4m3.h"

#include <algorithm>

namespace kiln::emulator {

uint8_t to_e4m3(double value) {
  constexpr double smallest_normal = 0x1p-6;
  if (std::isnan(value))
    return 0x7f;
  const double magnitude = std::min(std::abs(value), 448.0);
  const int exponent = std::ilogb(std::max(magnitude, smallest_normal));
  // The hidden bit, and any carry out of the fraction, add themselves to the exponent.
  const auto eighths = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 3 - exponent)));
  return (std::signbit(value) ? 0x80 : 0) | (8 * (exponent + 6) + eighths);
}

} // namespace kiln::emulator
