#pragma once

#include "kernels/forward/inputs.h"
#include "kernels/pairs.h"

#include <cmath>

namespace kiln::kernels {

/// What happens to each (query, key) pair of one work item: its score function, mask and dropout.
class ForwardPairs {
public:
  ForwardPairs(const Queries &queries, const Score &score)
      : in_(queries.in), score_(score), heads_(queries.rows.heads),
        positions_{0, [&queries](const Int &row, const Int &key) {
                     return queries.sequence.position(queries.head(row), queries.token(row), key);
                   }} {}

  /// The masked scores, and the scale that is left for the softmax to apply to them.
  std::pair<Tile, Float> scores(const Columns &keys, const Tile &products,
                                const Float &scale) const {
    // If the scale is folded, a score function does no more than hide the gaps in a list of keys.
    const bool folds = in_.shape.folds_scale;
    const auto score = [&](const Float &x, const Position &at) {
      return score_(folds ? x : x * scale, at);
    };
    const Tile s = folds && score_.empty() ? products : positions_.map_pairs(keys, products, score);
    return {keys.mask_copies(s, heads_, -INFINITY), left_for_softmax(scale)};
  }
  /// The same with a scale for each row.
  std::pair<Tile, Tile> scores(const Columns &keys, const Tile &products,
                               const Tile &scales) const {
    return {scores(keys, in_.shape.folds_scale ? products : products * scales, Float(1)).first,
            map([&](const Float &scale) { return left_for_softmax(scale); }, scales)};
  }

  /// The weights that dropout keeps, in the dtype of the product with the values.
  Tile kept(const Columns &keys, const Tile &weights) const {
    const auto drop = [&](const Float &p, const Position &at) { return in_.dropout.drop(p, at); };
    return cast(in_.shape.drops ? positions_.map_pairs(keys, weights, drop) : weights,
                in_.value_operands);
  }
  /// What makes up for the dropped weights.
  Float gain() const { return in_.shape.drops ? in_.dropout.scale() : Float(1); }

private:
  Float left_for_softmax(const Float &scale) const {
    if (!in_.shape.folds_scale)
      return 1;
    // The host has checked the softmax's own scale, but cannot see an e4m3 tensor's.
    return in_.shape.float8 == Float8Inputs::none ? scale : max(scale, least_folded_scale);
  }

  const ForwardInputs &in_;
  const Score &score_;
  int heads_;
  Positions positions_;
};

} // namespace kiln::kernels
