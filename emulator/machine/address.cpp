#include "emulator/machine/address.h"

#include "emulator/machine/cluster.h"

#include <span>

namespace kiln::emulator {
namespace {

std::byte *within(std::span<std::byte> memory, uint64_t offset, uint32_t size,
                  std::string_view space) {
  if (offset > memory.size() || size > memory.size() - offset)
    throw Fault("out-of-bounds access", size, " bytes at ", space, " address ", Hex{offset},
                " are outside its ", memory.size(), " bytes");
  return &memory[offset];
}

} // namespace

Space space_of(uint64_t generic_address) {
  for (const Space space : {Space::shared_cluster, Space::local, Space::parameter})
    if (generic_address >> 48 == window_of(space) >> 48)
      return space;
  return Space::global;
}

PerLane<uint64_t> Address::read(const Registers &registers) const {
  // Shared addresses have 32 bits, even in a 64-bit register.
  const bool is_shared = space == Space::shared || space == Space::shared_cluster;
  const uint64_t mask = is_shared ? types::b32.mask() : base.type.mask();
  PerLane<uint64_t> addresses = registers.read(base);
  for (uint64_t &address : addresses)
    address = (address + offset) & mask;
  return addresses;
}

SharedLocation locate_shared(Warp &warp, Space space, uint64_t address) {
  if (space == Space::generic) {
    if (space_of(address) != Space::shared_cluster)
      throw Fault("out-of-bounds access", "generic address ", Hex{address}, " is not shared");
    address -= window_of(Space::shared_cluster);
  }
  const uint64_t rank = address >> shared_rank_shift;
  const auto offset = static_cast<uint32_t>(address & shared_offset_mask);
  if (rank == warp.block.rank)
    return {.block = warp.block, .offset = offset};
  if (space == Space::shared)
    throw Fault("out-of-bounds access", "shared address ", Hex{address}, " is not in this block");
  return {.block = warp.cluster.block(rank), .offset = offset};
}

Mbarrier &mbarrier_at(SharedLocation location) {
  const auto found = location.block.mbarriers.find(location.offset);
  if (found == location.block.mbarriers.end())
    throw Fault("mbarrier misuse", "no mbarrier has been initialized at ", Hex{location.offset});
  return found->second;
}

std::byte *touch(Warp &warp, int lane, Space space, uint64_t address, uint32_t size,
                 Access::Kind kind, const std::byte *value) {
  if (space == Space::generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  require_aligned(address, size, "address");
  if (space == Space::global)
    return warp.cluster.meter.global.touch(address, size, kind);
  if (space == Space::local) {
    const size_t bytes = warp.cluster.grid.kernel.local_bytes;
    return within(std::span(warp.local_memory).subspan(lane * bytes, bytes), address, size,
                  "local");
  }
  if (space == Space::parameter) {
    if (kind != Access::Kind::read)
      throw Fault("out-of-bounds access", "kernel parameters are read-only");
    return within(warp.cluster.grid.parameters, address, size, "parameter");
  }
  const auto [block, offset] = locate_shared(warp, space, address);
  return block.shared.touch(offset, size, warp.access(kind, lane), warp.clock.view(lane), value);
}

} // namespace kiln::emulator
