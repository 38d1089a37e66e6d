// cvt, between all the integer and floating-point types.

#include "emulator/instructions/e4m3.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"
#include "emulator/instructions/real.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

uint64_t largest(Type type) { return type.mask() >> (type.is_signed() ? 1 : 0); }
int64_t smallest(Type type) { return type.is_signed() ? static_cast<int64_t>(~largest(type)) : 0; }

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::zero:
    return std::trunc(value);
  case Rounding::down:
    return std::floor(value);
  case Rounding::up:
    return std::ceil(value);
  case Rounding::nearest:
    break;
  }
  return std::nearbyint(value);
}

class Conversion {
public:
  Conversion(Decoder &d, Type to, Type from)
      : to_(to), from_(from), rounding_(d.accept_one_of<Rounding>({{"rn", Rounding::nearest},
                                                                   {"rz", Rounding::zero},
                                                                   {"rm", Rounding::down},
                                                                   {"rp", Rounding::up}})
                                            .value_or(Rounding::nearest)),
        integer_rounding_(d.accept_one_of<Rounding>({{"rni", Rounding::nearest},
                                                     {"rzi", Rounding::zero},
                                                     {"rmi", Rounding::down},
                                                     {"rpi", Rounding::up}})),
        flushes_(d.accept("ftz")), saturates_(d.accept("sat")), rectifies_(d.accept("relu")),
        stays_finite_(d.accept("satfinite")) {}

  bool only_rounds_to_nearest() const {
    return rounding_ == Rounding::nearest && !integer_rounding_ && !flushes_ && !saturates_ &&
           !rectifies_ && !stays_finite_;
  }

  uint64_t operator()(uint64_t bits) const {
    if (from_ == types::bf16 && to_ == types::f32 && !flushes_)
      return bits << 16; // Alone among the conversions, it keeps a NaN's payload.
    if (!from_.is_float())
      return to_.is_float() ? to_float(integer_to_real(bits)) : integer_to_integer(bits);
    double value = flushed(to_real(bits, from_), from_);
    if (integer_rounding_)
      value = round_to_integer(value, *integer_rounding_);
    return to_.is_float() ? to_float(value) : to_integer(value);
  }

private:
  double flushed(double value, Type type) const {
    return flushes_ && type == types::f32 ? flush_subnormal(value, type) : value;
  }

  uint64_t integer_to_integer(uint64_t bits) const {
    if (!saturates_)
      return bits;
    if (from_.is_signed() && static_cast<int64_t>(bits) < 0)
      return std::max(static_cast<int64_t>(bits), smallest(to_));
    return std::min(bits, largest(to_));
  }

  /// Either half of a 64-bit integer is exact as a double.
  double integer_to_real(uint64_t bits) const {
    const uint64_t low = bits & types::u32.mask();
    const double high = from_.is_signed() ? static_cast<double>(static_cast<int64_t>(bits - low))
                                          : static_cast<double>(bits - low);
    return to_.bits == 64 ? high + static_cast<double>(low)
                          : sum_for_rounding(high, static_cast<double>(low), rounding_);
  }

  uint64_t to_integer(double value) const {
    if (std::isnan(value))
      return to_.bits == 64 || from_.bits == 64 ? uint64_t{1} << (to_.bits - 1) : 0;
    if (value >= static_cast<double>(largest(to_)))
      return largest(to_);
    if (value < 0)
      return static_cast<int64_t>(std::max(value, static_cast<double>(smallest(to_))));
    return static_cast<uint64_t>(value);
  }

  uint64_t to_float(double value) const {
    if (saturates_)
      value = saturate(value);
    if (rectifies_ && value <= 0)
      value = 0;
    if (stays_finite_)
      value = std::clamp(value, -largest_finite(to_), largest_finite(to_));
    return from_real(flushed(value, to_), to_, rounding_);
  }

  Type to_, from_;
  Rounding rounding_;
  std::optional<Rounding> integer_rounding_;
  bool flushes_, saturates_, rectifies_, stays_finite_;
};

/// Only a conversion to e4m3 has `satfinite`, and it must.
Action convert_e4m3_pair(Decoder &d) {
  constexpr Type pair = types::b32.with_bits(16);
  d.expect({"rn"});
  if (d.accept("satfinite")) {
    d.require(d.type() == types::f32);
    const auto narrow = [](uint64_t bits) -> uint64_t {
      return to_e4m3(to_real(bits, types::f32));
    };
    return lanewise([=](uint64_t high, uint64_t low) { return narrow(high) << 8 | narrow(low); },
                    d.result(0, pair), d.source(1, types::f32), d.source(2, types::f32));
  }
  d.require(d.type() == types::f16x2);
  const auto half = [](uint64_t bits) { return from_real(from_e4m3(bits), types::f16); };
  return lanewise([=](uint64_t bits) { return half(bits >> 8) << 16 | half(bits); },
                  d.result(0, types::f16x2), d.source(1, pair));
}

/// The faster way for the conversion that every weight goes through.
template <uint32_t (*Narrow)(uint32_t)>
Action narrow_pair(Decoder &d, Type to) {
  return lanewise<uint32_t>(
      [](uint32_t high, uint32_t low) { return Narrow(high) << 16 | Narrow(low); }, d.result(0, to),
      d.source(1, types::f32), d.source(2, types::f32));
}

Action convert(Decoder &d) {
  if (d.accept("e4m3x2"))
    return convert_e4m3_pair(d);
  const Type to = d.type();
  const Type from = d.type();
  d.require(!from.packed);
  const Conversion conversion(d, to.element(), from);
  if (!to.packed)
    return lanewise(conversion, d.result(0, to), d.source(1, from));
  if (from == types::f32 && to.bits == 32 && conversion.only_rounds_to_nearest())
    return to == types::f16x2 ? narrow_pair<to_f16>(d, to) : narrow_pair<to_bf16>(d, to);
  return lanewise(
      [=](uint64_t high, uint64_t low) { return conversion(high) << 16 | conversion(low); },
      d.result(0, to), d.source(1, from), d.source(2, from));
}

} // namespace

InstructionSet conversion_instructions() { return {{"cvt", convert}}; }

} // namespace kiln::emulator
