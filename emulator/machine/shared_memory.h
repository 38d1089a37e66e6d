#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"

#include <cstddef>
#include <limits>
#include <vector>

namespace kiln::emulator {

/// One touch of shared memory, by the agents `first + lane` for each of `lanes`.
struct Access {
  enum class Kind : uint8_t {
    read,
    write,
    atomic,
    mbarrier, ///< An mbarrier.init, after which nothing else may touch the bytes.
  };

  /// The time of a copy that has yet to land, which no clock can have seen.
  static constexpr Time in_flight = std::numeric_limits<Time>::max();

  Kind kind = Kind::read;
  bool async_proxy : 1 = false;
  /// `lanes` are the warps from `site.warp` on. So the warps that read one wgmma operand share a
  /// record, which keeps the history of a ring in the host's cache.
  bool by_warps : 1 = false;
  uint16_t bytes = 0; ///< Set by SharedMemory: one bit for each byte of a chunk.
  Agent first = 0;
  Lanes lanes = 1;
  Time time = 0;
  Site site;

  /// Whether `view` knows that this access is over, or also that a proxy fence followed it.
  bool seen_by(const Clock &view, Lanes except = 0) const;
  bool fenced_in(const Clock &view) const;
};

/// A block's shared memory. It remembers who last wrote and has since read each byte, and throws a
/// Fault at an access that conflicts with one that is not ordered before it.
class SharedMemory {
public:
  /// Hardware keeps the first KiB for itself, so no variable has address 0.
  static constexpr uint32_t reserved_bytes = 1024;
  static constexpr uint32_t chunk_bytes = 16;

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
