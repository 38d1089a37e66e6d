// How wgmma and tcgen05.mma find their operands in shared memory.
#pragma once

#include "emulator/instructions/elements.h"
#include "emulator/machine/address.h"

namespace kiln::emulator {

/// An operand in shared memory, as the ISA's canonical layouts describe it. `mn` is the row of A or
/// the column of B. A chunk of 16 bytes runs along k, or along mn if the operand is MN-major.
class SharedOperand {
public:
  SharedOperand(uint64_t descriptor, Element element, bool mn_major)
      : start_(field(descriptor, 0)), leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)), base_(static_cast<uint32_t>(descriptor >> 49 & 7) << 7),
        span_(std::array{16U, 128U, 64U, 32U}[descriptor >> 62]), element_(element),
        mn_major_(mn_major) {}

  /// One MMA's reads of one block's memory.
  struct Reader {
    SharedMemory &shared;
    const Access &access;
    const Clock &view;
  };

  /// Calls `store(mn, k, value)` for the `count` rows or columns from `first`, counting from 0.
  template <class Store>
  void read(const Reader &reader, uint32_t first, uint32_t count, Store store) const {
    with_format(element_, [&]<Element Format>() {
      constexpr uint32_t bytes = bytes_of(Format);
      constexpr uint32_t per_chunk = chunk_bytes / bytes;
      const auto chunk_at = [&](uint32_t offset) {
        return widen_chunk<Format>(reader.shared.touch(swizzle(offset - base_, span_) + base_,
                                                       chunk_bytes, reader.access, reader.view));
      };
      for (uint32_t mn = 0; mn < count; mn += mn_major_ ? per_chunk : 1) {
        for (uint32_t k = 0; k < depth_of(Format); k += mn_major_ ? 1 : per_chunk) {
          if (mn_major_) {
            const auto values = chunk_at(mn_major_offset((first + mn) * bytes, k));
            for (size_t i = 0; i < per_chunk; ++i)
              store(mn + i, k, values[i]);
          } else {
            const auto values = chunk_at(k_major_offset(first + mn, k / per_chunk));
            for (size_t i = 0; i < per_chunk; ++i)
              store(mn, k + i, values[i]);
          }
        }
      }
    });
  }

private:
  static constexpr uint32_t chunk_bytes = SharedMemory::chunk_bytes;

  static uint32_t field(uint64_t descriptor, int position) {
    return static_cast<uint32_t>(descriptor >> position & 0x3fff) << 4;
  }

  bool swizzled() const { return span_ > chunk_bytes; }

  uint32_t k_major_offset(uint32_t mn, uint32_t chunk) const {
    return start_ + mn % 8 * span_ + mn / 8 * stride_ +
           chunk * (swizzled() ? chunk_bytes : leading_);
  }

  uint32_t mn_major_offset(uint32_t mn_byte, uint32_t k) const {
    const uint32_t spans = mn_byte >> std::countr_zero(span_);
    return start_ + (mn_byte - spans * span_) + spans * (swizzled() ? leading_ : stride_) +
           k % 8 * span_ + k / 8 * (swizzled() ? stride_ : leading_);
  }

  uint32_t start_, leading_, stride_, base_, span_;
  Element element_;
  bool mn_major_;
};

} // namespace kiln::emulator
