#pragma once

#include "emulator/machine/clock.h"
#include "emulator/machine/fault.h"

#include <limits>
#include <string>

namespace kiln::emulator {

/// One touch of memory, by the agents `first + lane` for each of `lanes`.
struct Access {
  enum class Kind : uint8_t {
    read,
    write,
    atomic,
    mbarrier, ///< An mbarrier.init, after which nothing else may touch the bytes.
  };

  /// The time of a copy that has yet to land, which no clock can have seen.
  static constexpr Time in_flight = std::numeric_limits<Time>::max();
  /// Memory keeps a history for each aligned chunk of this size, and no access straddles two.
  static constexpr uint32_t chunk_bytes = 16;

  Kind kind = Kind::read;
  bool async_proxy : 1 = false;
  bool by_cp_async : 1 = false;  ///< In the generic proxy, but out of program order.
  bool non_coherent : 1 = false; ///< By ld.global.nc.
  /// `lanes` are the warps from `site.warp` on. So the warps that read one wgmma operand share a
  /// record, which keeps the history of a ring in the host's cache.
  bool by_warps : 1 = false;
  uint16_t bytes = 0; ///< One bit for each byte of the chunk. The memory sets it.
  Agent first = 0;
  Lanes lanes = 1;
  Time time = 0;
  Site site;

  static uint16_t byte_mask(uint64_t address, uint32_t size) {
    return static_cast<uint16_t>(((1U << size) - 1) << (address % chunk_bytes));
  }

  bool is_asynchronous() const { return async_proxy || by_cp_async; }
  /// Whether both are made by threads of one warp, and not by its queues.
  bool shares_warp_with(const Access &other) const {
    return first == other.first && !is_asynchronous();
  }
  /// Whether both are of one instruction, and so can share a record.
  bool joins(const Access &other) const {
    return first == other.first && kind == other.kind && bytes == other.bytes &&
           time == other.time && site == other.site;
  }

  /// Whether `view` knows that this access is over.
  bool seen_by(const Clock &view, Lanes except = 0) const {
    for (const int lane : Each(lanes & ~except))
      if (view[first + lane].seen < time)
        return false;
    return true;
  }
  /// Whether `view` knows that a proxy fence followed it.
  bool fenced_in(const Clock &view) const {
    for (const int lane : Each(lanes))
      if (view[first + lane].fenced < time)
        return false;
    return true;
  }

  std::string describe() const {
    return concat(is_asynchronous() ? "asynchronous " : "", kind == Kind::read ? "read" : "write");
  }
};

} // namespace kiln::emulator
