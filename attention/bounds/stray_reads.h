#pragma once

// A read is *stray* if an index is outside its table, in a dimension whose extent is not 1. An
// integer division by zero has no right result either, and counts as a stray read. Either is an
// error if it decides whether a pair is visible, or the score of a pair that is. This file turns a
// variant into traced code that says so, for the host to bound and for a kernel to run.

#include "kernels/forward/kernels.h"

#include <optional>
#include <string>
#include <vector>

namespace kiln::attention {

using namespace kernels;

/// An integer that may be stray: one index of one read of a table, or a divisor.
struct Hazard {
  /// `node` is the read or the division.
  Hazard(const trace::Node &node, int dim, bool follows_score = false);

  bool is_divisor() const { return table.empty(); }
  /// `details` are a stray value of the index, the extent, and the pair's b, h, q and k.
  std::string describe_stray(std::span<const int64_t> details) const;
  /// Says that one which follows the score cannot be checked, and what to write instead.
  std::string describe_unchecked(int64_t extent) const;

  std::string table;
  int dim;
  std::string location;
  bool follows_score; ///< Whether it depends on the score, which only attention itself computes.
};

struct PairReads {
  std::vector<Hazard> hazards; ///< In an order that depends only on the variant.
  /// Two for each hazard. A divisor has, twice, whether it is 0.
  std::vector<Value> values_and_extents;
  std::optional<StrayRead> stray; ///< Nothing if there are no suspects.
};

/// Traces the variant at `position`. Only the hazards whose numbers are in `suspects`, which is
/// sorted, count as stray.
PairReads trace_reads(const Variant &variant, const Position &position,
                      std::span<const int> suspects);

} // namespace kiln::attention
