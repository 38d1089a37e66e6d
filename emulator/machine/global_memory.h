#pragma once

#include "emulator/emulator.h"
#include "emulator/machine/access.h"
#include "support/device.h"

#include <span>
#include <vector>

namespace kiln::emulator {

/// Host memory as one host thread's blocks see it: bounded by the launch's regions, and metered.
class GlobalMemory {
public:
  explicit GlobalMemory(std::span<const runtime::MemoryRegion> regions)
      : regions_(regions), traffic_(regions.size()) {}

  /// Checks and counts an access. It is charged to the first region that allows it.
  std::byte *touch(uint64_t address, uint64_t size, Access::Kind kind);

  void add_traffic_to(Counters &counters) const;

private:
  [[noreturn]] void refuse(uint64_t address, uint64_t size, bool writes) const;

  std::span<const runtime::MemoryRegion> regions_;
  std::vector<Traffic> traffic_;
};

} // namespace kiln::emulator
