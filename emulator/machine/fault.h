#pragma once

#include "emulator/text.h"

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace kiln::emulator {

/// Who executed what.
struct Site {
  uint32_t instruction = 0;
  uint32_t warp = 0; ///< Counted through the whole cluster.

  bool operator==(const Site &) const = default;
};

/// Something illegal in the instruction being executed. The cluster adds where that is.
class Fault : public std::runtime_error {
public:
  template <class... Parts>
  explicit Fault(std::string_view kind, const Parts &...detail)
      : std::runtime_error(concat(kind, ": ", detail...)) {}

  /// Names the earlier instruction that this one conflicts with, and its cluster if that may be
  /// another.
  Fault after(Site site, std::optional<uint32_t> cluster = {}) && {
    earlier_ = site;
    earlier_cluster_ = cluster;
    return std::move(*this);
  }
  std::optional<Site> earlier() const { return earlier_; }
  std::optional<uint32_t> earlier_cluster() const { return earlier_cluster_; }

private:
  std::optional<Site> earlier_;
  std::optional<uint32_t> earlier_cluster_;
};

/// `alignment` is a power of two.
inline void require_aligned(uint64_t address, uint64_t alignment, std::string_view what) {
  if ((address & (alignment - 1)) != 0)
    throw Fault("misaligned access", what, " ", Hex{address}, " is no multiple of ", alignment);
}

} // namespace kiln::emulator
