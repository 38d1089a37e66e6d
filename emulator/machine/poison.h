#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kiln::emulator {

/// What storage holds while its value is undefined: NaN as f16, bf16 and f32, and far out of
/// bounds as an index.
inline constexpr uint32_t poison_word = 0x7fff7fff;

inline void poison(std::span<std::byte> storage) {
  for (size_t i = 0; i < storage.size(); ++i)
    storage[i] = static_cast<std::byte>(poison_word >> (i % 2 * 8));
}

} // namespace kiln::emulator
