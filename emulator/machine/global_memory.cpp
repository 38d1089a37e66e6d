#include "emulator/machine/global_memory.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

/// Wraps around for an address below the region.
uint64_t offset_in(const runtime::MemoryRegion &region, uint64_t address) {
  return address - reinterpret_cast<uintptr_t>(region.begin);
}

bool holds(const runtime::MemoryRegion &region, uint64_t address, uint64_t size) {
  return size <= region.bytes && offset_in(region, address) <= region.bytes - size;
}

uint64_t distance(const runtime::MemoryRegion &region, uint64_t address) {
  const uint64_t offset = offset_in(region, address);
  return offset < region.bytes ? 0 : std::min(offset - region.bytes, -offset);
}

} // namespace

std::byte *GlobalMemory::touch(uint64_t address, uint64_t size, Access::Kind kind) {
  const bool writes = kind != Access::Kind::read;
  for (size_t i = 0; i < regions_.size(); ++i) {
    const runtime::MemoryRegion &region = regions_[i];
    if (holds(region, address, size) && (region.writable || !writes)) {
      traffic_[i].bytes_read += kind != Access::Kind::write ? size : 0;
      traffic_[i].bytes_written += writes ? size : 0;
      return static_cast<std::byte *>(region.begin) + offset_in(region, address);
    }
  }
  refuse(address, size, writes);
}

void GlobalMemory::refuse(uint64_t address, uint64_t size, bool writes) const {
  const std::string access = concat(writes ? "a write of " : "a read of ", size,
                                    " bytes at global address ", Hex{address});
  if (regions_.empty())
    throw Fault("out-of-bounds access", access, ", but the launch lists no memory");
  const runtime::MemoryRegion &nearest = *std::ranges::min_element(
      regions_, {}, [&](const runtime::MemoryRegion &region) { return distance(region, address); });
  if (holds(nearest, address, size))
    throw Fault("out-of-bounds access", access, " is inside `", nearest.name,
                "`, which is read-only");
  throw Fault("out-of-bounds access", access, " is at offset ",
              static_cast<int64_t>(offset_in(nearest, address)), " from `", nearest.name,
              "`, which has ", nearest.bytes, " bytes");
}

void GlobalMemory::add_traffic_to(Counters &counters) const {
  for (size_t i = 0; i < regions_.size(); ++i) {
    counters.global += traffic_[i];
    counters.regions[std::string(regions_[i].name)] += traffic_[i];
  }
}

} // namespace kiln::emulator
