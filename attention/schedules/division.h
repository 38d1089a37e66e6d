#pragma once

// Chooses into how many parts the backward divides the work on each tile (see
// kernels/backward/work.h), by estimating when the last block would finish.

#include "attention/bounds/intervals.h"
#include "runtime/recipes/builder.h"

#include <kiln/attention.h>

namespace kiln::attention {

/// The parts of one tile: each of `heads` runs of query heads, by each of `ranges` of the other
/// side.
struct TileDivision {
  int64_t heads = 1;
  int64_t ranges = 1;

  int64_t parts() const { return heads * ranges; }
};

struct Division {
  TileDivision keys;
  TileDivision queries; ///< It matters only where dQ has a kernel of its own.

  bool divides() const { return keys.parts() > 1 || queries.parts() > 1; }
};

class WorkModel {
public:
  explicit WorkModel(const Mask &mask);

  /// `bindings` may show that the mask is a narrow band. They never lead to more parts, and so
  /// never to a larger workspace.
  Division divide(const AttentionArguments &call, const Bindings &bindings,
                  int multiprocessors) const;
  bool has_mask() const { return mask_.has_value(); }
  /// Whether a query sees no more than this many keys, on average and by the same estimates.
  bool sees_at_most(int64_t keys, const AttentionArguments &call, const Bindings &bindings) const;

private:
  /// A bound on how far to one `side` of a query its keys lie, which is `length` if none is known.
  /// Later keys are on the side 1, and earlier ones on -1.
  int64_t find_reach(double side, int64_t length, const Bindings &bindings) const;
  int64_t count_diagonals(int64_t length, const Bindings &bindings) const {
    return find_reach(-1, length, bindings) + find_reach(1, length, bindings);
  }

  std::optional<IntervalFunction> mask_;
  runtime::Names names_;
  bool can_divide_heads_;
  bool reads_table_;
};

/// A mask is planned for each head only if the loop over the heads has a fixed length.
bool can_divide_heads(const Mask &mask);

} // namespace kiln::attention
