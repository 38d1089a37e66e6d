// The types that MMAs multiply. Whatever the type, one instruction sums over 32 bytes, and a
// register holds a block of 8 rows of 16 bytes, in which lane l has bytes 4 (l % 4) to 4 (l % 4) +
// 3 of row l / 4. The blocks of A go down first, then along k. Those of B hold its transpose.
#pragma once

#include "emulator/instructions/e4m3.h"
#include "emulator/instructions/fragments.h"
#include "emulator/machine/shared_memory.h"

#include <cstring>

namespace kiln::emulator {

enum class Element : uint8_t { f16, bf16, e4m3, s8, tf32 };

constexpr uint32_t bytes_of(Element element) {
  if (element == Element::tf32)
    return 4;
  return element == Element::e4m3 || element == Element::s8 ? 1 : 2;
}

/// One MMA sums over this many bytes of each row of A.
inline constexpr uint32_t mma_depth_bytes = 32;
constexpr uint32_t depth_of(Element element) { return mma_depth_bytes / bytes_of(element); }

/// A tf32 is an f32 whose last 13 bits are ignored.
template <Element Format>
float widen_element(uint32_t bits) {
  switch (Format) {
  case Element::f16:
    return from_f16(bits);
  case Element::bf16:
    return from_bf16(bits);
  case Element::e4m3:
    return from_e4m3(bits);
  case Element::s8:
    return static_cast<int8_t>(bits);
  default:
    return std::bit_cast<float>(bits >> 13 << 13);
  }
}

/// The elements of 16 bytes.
template <Element Format>
auto widen_chunk(const void *chunk) {
  using Bits = std::conditional_t<bytes_of(Format) == 1, uint8_t,
                                  std::conditional_t<bytes_of(Format) == 2, uint16_t, uint32_t>>;
  std::array<Bits, SharedMemory::chunk_bytes / sizeof(Bits)> bits;
  std::memcpy(bits.data(), chunk, sizeof(bits));
  std::array<float, bits.size()> values;
  for (size_t i = 0; i < bits.size(); ++i)
    values[i] = widen_element<Format>(bits[i]);
  return values;
}

/// Calls `visit` with the element as a constant: `visit.template operator()<element>()`.
template <class Visit>
void with_format(Element element, Visit visit) {
  switch (element) {
  case Element::f16:
    return visit.template operator()<Element::f16>();
  case Element::bf16:
    return visit.template operator()<Element::bf16>();
  case Element::e4m3:
    return visit.template operator()<Element::e4m3>();
  case Element::s8:
    return visit.template operator()<Element::s8>();
  case Element::tf32:
    return visit.template operator()<Element::tf32>();
  }
}

/// Consumes an instruction's operand and sum types if the operands are s8, tf32 or e4m3, which are
/// called *deep* here. 16-bit operands have a faster way of their own, in fragments.h.
std::optional<Element> accept_deep_types(Decoder &d);

constexpr Type sum_type_of(Element element) {
  return element == Element::s8 ? types::s32 : types::f32;
}

DeepMatrixA read_deep_a(Registers &registers, std::span<const Operand> fragment, Element element);
/// Reads the first 8 columns of B.
void read_deep_b(Registers &registers, std::span<const Operand> fragment, Element element,
                 DeepMatrixB &b);

/// `d = a b + c` in s8, where sums wrap, or in tf32. `c` counts only in the lanes `keep`.
void accumulate_deep(Registers &registers, Element element, std::span<const Operand> d,
                     const DeepMatrixA &a, const DeepMatrixB &b, std::span<const Operand> c,
                     Lanes keep);

} // namespace kiln::emulator
