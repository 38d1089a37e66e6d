#pragma once

#include <kiln/api.h>

#include <cstdint>

namespace kiln {

struct Stats {
  /// Where this process has got its code from. Every launch, plan and `compile` call adds one to
  /// one of these three.
  uint64_t compiles = 0;
  uint64_t disk_hits = 0;
  uint64_t memory_hits = 0;

  /// The launches and plans that ran on the emulator, because their tensors were in host memory.
  uint64_t emulated_launches = 0;
};

KILN_API Stats stats();

} // namespace kiln
