#pragma once

// The elementwise part of the backward pass, which is the same whether a tile's rows are keys or
// queries.

#include "kernels/backward/kernels.h"
#include "kernels/dropout.h"
#include "kernels/pairs.h"
#include "kernels/terms.h"

namespace kiln::kernels {

/// A kernel's parameters. It may declare each name only once, and so has one BackwardInputs.
struct BackwardInputs {
  explicit BackwardInputs(const BackwardClass &backward);

  const BackwardClass &backward;
  Score slope; ///< The score function's derivative.
  Global Q, K, V, dO;
  TermsTensor q_terms, k_terms, v_terms, dout_terms;
  RowTotals totals;
  Table<float, 3> dlse{"dlse"};
  Scalar<float> scale{"softmax_scale"};
  TracedDropout dropout;
  Batch batch;
};

/// What a work item has of a tile that it shares with others: see work.h.
struct Share {
  std::optional<Int> piece = {};
  /// The first column that it visits, and the end.
  std::optional<std::pair<Int, Int>> columns = {};
};

/// What happens to each (query, key) pair of one work item, in each range of columns that its loop
/// visits.
class BackwardPairs {
public:
  /// The rows are `count` tokens of one side, from the sequence's `first_token`.
  BackwardPairs(const BackwardInputs &in, const Sequence &sequence, const Int &h, Side side,
                int count, const Share &share);
  /// The rows are `heads` of the query at the sequence's `first_token`.
  BackwardPairs(const BackwardInputs &in, const Sequence &sequence, const Range &heads,
                const Share &share);

  Tiles visible_tiles(int width) const;

  /// P, from the products of queries and keys. A weight that dropout removes is negative.
  Tile weights(const Columns &columns, const Tile &products) const;
  /// P in the inputs' dtype, after dropout but not scaled up.
  Tile kept(const Tile &weights) const;
  /// dS in the inputs' dtype. On the way, it adds to the tables' gradients. A kernel whose rows are
  /// queries may have their `delta` at hand.
  Tile gradients(const Columns &columns, const Tile &products, const Tile &weights, const Tile &dp,
                 Adding tables, const std::optional<Tile> &delta = {}) const;

private:
  /// A query's row in the RowTotals. Past the sequence's end, it is never another sequence's.
  Int row_of(const Int &q) const;
  Float total(const Table<float, 4> &column, const Position &at) const;
  Tile times(const Score &factor, const Columns &columns, const Tile &products,
             const Tile &gradients) const;

  const BackwardInputs &in_;
  const Sequence &sequence_;
  Side side_;
  Range rows_;
  const Share &share_;
  Positions positions_;
};

} // namespace kiln::kernels
