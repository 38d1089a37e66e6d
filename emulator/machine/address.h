// State spaces, and how an address in one leads to bytes.
//
// A global address is a host pointer. A shared address holds the block's rank in its cluster above
// the offset, as on hardware. Local and parameter addresses are offsets. Among generic addresses,
// every space but global has a window where no host pointer can be.
#pragma once

#include "emulator/machine/registers.h"
#include "emulator/machine/shared_memory.h"

#include <cstddef>
#include <cstdint>

namespace kiln::emulator {

class Mbarrier;
class Warp;
struct Block;

enum class Space : uint8_t { generic, global, shared, shared_cluster, local, parameter };

inline constexpr int shared_rank_shift = 24;
inline constexpr uint32_t shared_offset_mask = (1U << shared_rank_shift) - 1;

/// The generic address of the space's address 0.
constexpr uint64_t window_of(Space space) {
  if (space == Space::generic || space == Space::global)
    return 0;
  const Space owner = space == Space::shared ? Space::shared_cluster : space;
  return 0x8000'0000'0000'0000 | uint64_t{static_cast<uint8_t>(owner)} << 48;
}

Space space_of(uint64_t generic_address);

/// An operand such as `[%r1+16]`.
struct Address {
  Operand base;
  uint64_t offset = 0;
  Space space = Space::generic;

  PerLane<uint64_t> read(const Registers &registers) const;
};

struct SharedLocation {
  Block &block;
  uint32_t offset;
};

SharedLocation locate_shared(Warp &warp, Space space, uint64_t address);
Mbarrier &mbarrier_at(SharedLocation location);

/// Checks and records one lane's ordinary access, which is aligned to its size and at most 16
/// bytes. `value` is as for SharedMemory::touch.
std::byte *touch(Warp &warp, int lane, Space space, uint64_t address, uint32_t size,
                 Access::Kind kind, const std::byte *value = nullptr);

/// Where a tile that is swizzled in spans of `span` bytes keeps the byte at `offset`: the 16-byte
/// chunk within the span is XORed with the low bits of the 128-byte row. Spans to 16 change
/// nothing.
constexpr uint32_t swizzle(uint32_t offset, uint32_t span) {
  return span <= 16 ? offset : offset ^ ((offset >> 3) & (span - 16));
}

} // namespace kiln::emulator
