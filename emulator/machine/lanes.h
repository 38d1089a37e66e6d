#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace kiln::emulator {

inline constexpr int warp_size = 32;

/// A set of a warp's threads, one bit each.
using Lanes = uint32_t;
inline constexpr Lanes all_lanes = ~Lanes{0};

template <class T>
using PerLane = std::array<T, warp_size>;

constexpr Lanes only(int lane) { return Lanes{1} << lane; }
constexpr bool contains(Lanes lanes, int lane) { return (lanes & only(lane)) != 0; }
constexpr int first_of(Lanes lanes) { return std::countr_zero(lanes); }

/// The set bits of a mask, lowest first, as in `for (int lane : Each(lanes))`.
class Each {
public:
  explicit constexpr Each(uint32_t bits) : bits_(bits) {}

  constexpr Each begin() const { return *this; }
  static constexpr Each end() { return Each(0); }
  constexpr int operator*() const { return first_of(bits_); }
  constexpr void operator++() { bits_ &= bits_ - 1; }
  constexpr bool operator==(const Each &) const = default;

private:
  uint32_t bits_;
};

} // namespace kiln::emulator
