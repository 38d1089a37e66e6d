#pragma once

#include "emulator/machine/access.h"

#include <cstddef>
#include <vector>

namespace kiln::emulator {

/// A block's shared memory. It remembers who last wrote and has since read each byte, and throws a
/// Fault at an access that conflicts with one that is not ordered before it.
class SharedMemory {
public:
  /// Hardware keeps the first KiB for itself, so no variable has address 0.
  static constexpr uint32_t reserved_bytes = 1024;
  static constexpr uint32_t chunk_bytes = Access::chunk_bytes;

  explicit SharedMemory(uint32_t end);

  /// Checks and records an access to bytes within one chunk, by one agent who knows `view`.
  /// `value` is what a write is about to store, if known: the lanes of one instruction may all
  /// store the same.
  std::byte *touch(uint32_t offset, uint32_t size, Access access, const Clock &view,
                   const std::byte *value = nullptr);

  /// Gives the in-flight write of the chunk at `offset` its time.
  std::byte *land(uint32_t offset, Time time);

  /// Returns an mbarrier's bytes to ordinary use.
  void release_mbarrier(uint32_t offset);

  std::byte *data(uint32_t offset) { return &data_[offset]; }

private:
  std::vector<std::byte> data_;
  std::vector<std::vector<Access>> history_; ///< For each chunk.
};

} // namespace kiln::emulator
