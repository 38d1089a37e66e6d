#pragma once

// The elementwise part of the backward pass, which is the same whether a tile's rows are keys or
// queries.

#include "kernels/backward/kernels.h"
#include "kernels/dropout.h"

#include <kiln/loops.h>

namespace kiln::kernels {

/// A kernel's parameters. A kernel makes one.
struct BackwardInputs {
  explicit BackwardInputs(const BackwardClass &backward);

  const BackwardClass &backward;
  Score slope; ///< The score function's derivative.
  Global Q, K, V, dO;
  RowTotals totals;
  Table<float, 3> dlse{"dlse"};
  Scalar<float> scale{"softmax_scale"};
  TracedDropout dropout;
  Batch batch;
};

/// The pairs of one head in some rows, and in each range of columns that a loop visits.
class Pairs {
public:
  /// The rows are `count` tokens of one side, from the sequence's `first_token`.
  Pairs(const BackwardInputs &in, const Sequence &sequence, const Int &h, Side side, int count)
      : in_(in), sequence_(sequence), h_(h), side_(side), rows_{sequence.first_token, count} {}

  Tiles visible_tiles(int width) const;

  /// P, from the products of queries and keys. A weight that dropout removes is negative.
  Tile weights(const Columns &columns, const Tile &products) const;
  /// P in 16 bits, after dropout but not scaled up.
  Tile kept(const Tile &weights) const;
  /// dS in 16 bits. On the way, it adds to the tables' gradients.
  Tile gradients(const Columns &columns, const Tile &products, const Tile &weights, const Tile &dp,
                 Adding tables) const;

private:
  Position position(const Int &row, const Int &column) const;
  /// The row of the RowTotals for a query, which never is another sequence's.
  Int row_of(const Int &q) const;
  Float total(const Table<float, 4> &column, const Position &at) const;
  template <class Element>
  Tile map_pairs(const Columns &columns, const Tile &tile, const Element &element) const;
  Tile times(const Score &factor, const Columns &columns, const Tile &products,
             const Tile &gradients) const;

  const BackwardInputs &in_;
  const Sequence &sequence_;
  Int h_;
  Side side_;
  Range rows_;
};

} // namespace kiln::kernels
