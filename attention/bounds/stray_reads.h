#pragma once

// A read is *stray* if an index is outside its table, in a dimension whose extent is not 1. That is
// an error if it decides whether a pair is visible, or the score of a pair that is. This file turns
// a variant into traced code that says so, for the host to bound and for a kernel to run.

#include "kernels/forward/kernels.h"

#include <optional>
#include <string>
#include <vector>

namespace kiln::attention {

using namespace kernels;

/// One index of one read of a table.
struct TableIndex {
  std::string table;
  int dim;
  std::string location;
  bool follows_score; ///< Whether it depends on the score, which only attention itself computes.

  /// `details` are a stray value of the index, the extent, and the pair's b, h, q and k.
  std::string describe_stray(std::span<const int64_t> details) const;
};

struct PairReads {
  std::vector<TableIndex> indices;       ///< In an order that depends only on the variant.
  std::vector<Value> values_and_extents; ///< Two for each index.
  std::optional<StrayRead> stray;        ///< Nothing if there are no suspects.
};

/// Traces the variant at `position`. Only the indices whose numbers are in `suspects`, which is
/// sorted, count as stray.
PairReads trace_reads(const Variant &variant, const Position &position,
                      std::span<const int> suspects);

} // namespace kiln::attention
