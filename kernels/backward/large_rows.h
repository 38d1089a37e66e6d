#pragma once

// Finds again what the backward pass needs of each row, where `lse` and `out` are too coarse for
// that: see RowTotals. It uses the very scores and dP that the other kernels compute. So a key that
// has all of a row's weight gets a P of exactly 1, and a dS of exactly 0.

#include "kernels/backward/pairs.h"

namespace kiln::kernels {

/// The rows of one work item, and the keys that they visit.
struct SummedRows {
  struct Products {
    Tile scores; ///< After the score function, and -inf where a pair is hidden.
    Tile dp;     ///< Before dropout.
  };

  /// Rewrites their totals. `in_tensor` views their rows of the total that has this name.
  void sum_again(const Tiles &keys, const std::function<Products(const Columns &)> &products,
                 const std::function<Global(const std::string &name)> &in_tensor) const;
  /// Whether any of the first `count` needs that.
  Bool needs_sums(const Int &count) const;

  const BackwardInputs &in;
  const Sequence &sequence;
  Positions positions;
  int size;
  Table<float, 3> lse{"lse"};

private:
  /// The columns that summing again has found.
  struct Found {
    Tile excess; ///< Of the given LSE over the row's own.
    Tile sum;    ///< Of the weights, if the largest is 1.
    Tile mean;   ///< Of dP under the weights. In f32 it is measured from delta.
    Tile base, normalizer;
  };

  /// Writes them for each row whose `given` LSE is its own.
  void replace(const Found &found, const Tile &given,
               const std::function<Global(const std::string &name)> &in_tensor) const;
  /// A row's entry in a table of [batch, heads, q_len, ...].
  Float read(const auto &table, const Int &row, auto... last) const;
  Tile column(const auto &table, auto... last) const;
};

} // namespace kiln::kernels
