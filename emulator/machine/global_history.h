#pragma once

#include "emulator/machine/access.h"
#include "emulator/machine/memory_order.h"
#include "support/device.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

namespace kiln::emulator {

/// An Access that any cluster can meet. Its agents and its site are those of `reach.cluster`.
struct GlobalAccess : Access {
  Reach reach;
};

/// Who last wrote each byte of global memory in a launch, and who has used it since. It throws a
/// Fault at an access that conflicts with one that is not ordered before it. All the host threads
/// of the launch share it.
class GlobalHistory {
public:
  explicit GlobalHistory(std::span<const runtime::MemoryRegion> regions);

  /// Whether the launch may write there. No other address needs a history.
  bool watches(uint64_t address) const {
    return std::ranges::any_of(
        watched_, [&](const Range &range) { return address - range.begin < range.bytes; });
  }

  /// What only the instruction knows of its access.
  struct Circumstances {
    bool changes_nothing = false; ///< The lanes of one instruction may all store the same value.
    bool observes = false;        ///< An atomic that follows every strong write before it.
  };

  /// Checks and records an access to watched bytes within one chunk. Its lanes all know `view`, and
  /// only a read may have several.
  void record(uint64_t address, uint32_t size, GlobalAccess access, const Clock &view,
              Circumstances circumstances);

private:
  struct Range {
    uint64_t begin, bytes;
  };

  /// Pages appear as they are touched, since a kernel may write little of a large tensor.
  static constexpr uint64_t page_bytes = 512;
  using Page = std::array<std::vector<GlobalAccess>, page_bytes / Access::chunk_bytes>;
  struct Shard {
    std::mutex mutex;
    std::unordered_map<uint64_t, Page> pages;
  };

  void check_order(const GlobalAccess &earlier, const GlobalAccess &access, const Clock &view,
                   uint64_t address) const;
  [[noreturn]] void report(std::string_view kind, const GlobalAccess &earlier,
                           const GlobalAccess &access, uint64_t address,
                           std::string_view problem) const;

  std::span<const runtime::MemoryRegion> regions_;
  std::vector<Range> watched_;
  std::array<Shard, 61> shards_; ///< A prime, so that the rows of a tile spread over them.
};

} // namespace kiln::emulator
