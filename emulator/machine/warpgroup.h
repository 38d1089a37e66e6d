#pragma once

#include "emulator/machine/fault.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <optional>

namespace kiln::emulator {

/// Checks that four warps issue the same wgmma instructions, with the same descriptors, in the same
/// order. Hardware runs them as one, but here each warp runs alone.
class Warpgroup {
public:
  static constexpr uint32_t warps = 4;

  struct Mma {
    Site site;
    uint64_t a_descriptor = 0, b_descriptor = 0;
  };

  void issue(uint32_t member, const Mma &mma) {
    if (positions_[member] == open_.size())
      open_.push_back(mma);
    const Mma &first = open_[positions_[member]++];
    if (first.site.instruction != mma.site.instruction || first.a_descriptor != mma.a_descriptor ||
        first.b_descriptor != mma.b_descriptor)
      throw Fault("divergence", "another warp of the warpgroup issued a different wgmma at this ",
                  "point, or gave it other descriptors")
          .after(first.site);
    if (std::ranges::min(positions_) > 0) {
      open_.pop_front();
      for (size_t &position : positions_)
        --position;
    }
  }

  /// A wgmma that only some of the warps have issued.
  std::optional<Site> unmatched() const {
    return open_.empty() ? std::nullopt : std::optional(open_.front().site);
  }

private:
  std::deque<Mma> open_;
  std::array<size_t, warps> positions_{};
};

} // namespace kiln::emulator
