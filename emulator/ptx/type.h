#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace kiln::emulator {

struct Type {
  enum class Kind : uint8_t { predicate, untyped, unsigned_integer, signed_integer, ieee, bfloat };

  Kind kind = Kind::untyped;
  uint8_t bits = 32;
  bool packed = false; ///< Two elements of half the width.

  constexpr uint32_t bytes() const { return bits / 8; }
  constexpr bool is_signed() const { return kind == Kind::signed_integer; }
  constexpr bool is_float() const { return kind == Kind::ieee || kind == Kind::bfloat; }
  constexpr Type with_bits(int width) const {
    return {.kind = kind, .bits = static_cast<uint8_t>(width)};
  }
  constexpr Type element() const { return with_bits(packed ? bits / 2 : bits); }
  constexpr uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }

  /// The low bits of `value`, widened again as this type's signedness asks.
  constexpr uint64_t extend(uint64_t value) const {
    const uint64_t sign = is_signed() ? uint64_t{1} << (bits - 1) : 0;
    return ((value & mask()) ^ sign) - sign;
  }

  constexpr bool operator==(const Type &) const = default;
};

namespace types {
inline constexpr Type pred{.kind = Type::Kind::predicate, .bits = 1};
inline constexpr Type b32{.kind = Type::Kind::untyped, .bits = 32};
inline constexpr Type b64 = b32.with_bits(64);
inline constexpr Type u32{.kind = Type::Kind::unsigned_integer, .bits = 32};
inline constexpr Type s32{.kind = Type::Kind::signed_integer, .bits = 32};
inline constexpr Type f32{.kind = Type::Kind::ieee, .bits = 32};
inline constexpr Type f16 = f32.with_bits(16);
inline constexpr Type f16x2{.kind = Type::Kind::ieee, .bits = 32, .packed = true};
inline constexpr Type f32x2{.kind = Type::Kind::ieee, .bits = 64, .packed = true};
inline constexpr Type bf16{.kind = Type::Kind::bfloat, .bits = 16};
} // namespace types

/// `name` has no dot.
inline std::optional<Type> parse_type(std::string_view name) {
  using namespace types;
  static constexpr auto table = std::to_array<std::pair<std::string_view, Type>>({
      {"pred", pred},
      {"b8", b32.with_bits(8)},
      {"b16", b32.with_bits(16)},
      {"b32", b32},
      {"b64", b64},
      {"u8", u32.with_bits(8)},
      {"u16", u32.with_bits(16)},
      {"u32", u32},
      {"u64", u32.with_bits(64)},
      {"s8", s32.with_bits(8)},
      {"s16", s32.with_bits(16)},
      {"s32", s32},
      {"s64", s32.with_bits(64)},
      {"f16", f16},
      {"f32", f32},
      {"f64", f32.with_bits(64)},
      {"bf16", bf16},
      {"f16x2", f16x2},
      {"f32x2", f32x2},
      {"bf16x2", {.kind = Type::Kind::bfloat, .bits = 32, .packed = true}},
  });
  for (const auto &[spelling, type] : table)
    if (spelling == name)
      return type;
  return std::nullopt;
}

} // namespace kiln::emulator
