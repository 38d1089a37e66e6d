#include "kernels/backward/pairs.h"

#include "kernels/tiling.h"

#include <cmath>
#include <numbers>

namespace kiln::kernels {

/// A weight above this counts as 1. The gap is smaller than 16 bits can resolve, and larger than
/// the error of a recomputed weight.
constexpr float all_the_weight = 1 - 0x1p-12F;

BackwardInputs::BackwardInputs(const BackwardClass &backward)
    : backward(backward), slope(derivative(backward.variant.score)),
      Q("q", backward.shape.dtype, by_heads(backward.shape.dim)),
      K("k", backward.shape.dtype, by_heads(backward.shape.dim)),
      V("v", backward.shape.dtype, by_heads(backward.shape.v_dim)),
      dO("dout", backward.shape.dtype, by_heads(backward.shape.v_dim)),
      q_terms(Q, "q", backward.shape.dim, backward.shape.terms),
      k_terms(K, "k", backward.shape.dim, backward.shape.terms),
      v_terms(V, "v", backward.shape.v_dim, backward.shape.terms),
      dout_terms(dO, "dout", backward.shape.v_dim, backward.shape.terms),
      batch(backward.shape.packing, Q, K, backward.shape.tiling) {}

BackwardPairs::BackwardPairs(const BackwardInputs &in, const Sequence &sequence, const Int &h,
                             Side side, int count, const Share &share)
    : in_(in), sequence_(sequence), side_(side), rows_{sequence.first_token, count}, share_(share),
      positions_{rows_.first, [&sequence, h, side](const Int &row, const Int &column) {
                   return side == Side::queries ? sequence.position(h, row, column)
                                                : sequence.position(h, column, row);
                 }} {}

BackwardPairs::BackwardPairs(const BackwardInputs &in, const Sequence &sequence, const Range &heads,
                             const Share &share)
    : in_(in), sequence_(sequence), side_(Side::queries), rows_(heads), share_(share),
      positions_{heads.first, [&sequence](const Int &h, const Int &column) {
                   return sequence.position(h, sequence.first_token, column);
                 }} {}

Int BackwardPairs::row_of(const Int &q) const {
  const Span &span = sequence_.queries;
  return span.varies ? span.first + min(q, span.length - 1) : q;
}

Tiles BackwardPairs::visible_tiles(int width) const {
  // Rows past the end would add to sums that are stored, so they are masked like any other pair.
  const Span &columns = sequence_.span(other(side_));
  const auto visible = [&](Int row, Int column) {
    Bool sees =
        sequence_.span(side_).has(row) && in_.backward.variant.mask(positions_.at(row, column));
    if (share_.columns)
      sees = sees && share_.columns->first <= column && column < share_.columns->second;
    return columns.varies || columns.has_gaps() ? sees && columns.has(column) : sees;
  };
  Tiles tiles = kiln::visible_tiles(visible, rows_, rows_.first + rows_.size,
                                    in_.batch.capacity(other(side_)), width);
  tiles.aligned = in_.backward.block != 0 || columns.order;
  return tiles;
}

Float BackwardPairs::total(const Table<float, 4> &column, const Position &at) const {
  return column(sequence_.queries.batch, at.h, row_of(at.q), 0);
}

Tile BackwardPairs::weights(const Columns &columns, const Tile &products) const {
  const Score &score = in_.backward.variant.score;
  const auto changed = [&](const Float &s, const Position &at) { return score(s * in_.scale, at); };
  // Without a score function, the scale costs nothing in the exponent.
  const Tile scores = score.empty() ? products : positions_.map_pairs(columns, products, changed);
  const Float scale = score.empty() ? Float(in_.scale) : Float(1);

  const auto less_base = [&](Float x, Int row, Int column) {
    // The minimum also keeps the product out of an FMA, which would not round it as the base was.
    const Float base = total(in_.totals.base, positions_.at(row, column));
    return min(x * scale, base) - base;
  };
  const Rebasing rebasing = in_.backward.rebasing;
  const Bool is_rebased = rebasing == Rebasing::if_large ? in_.totals.has_large_rows()
                                                         : Bool(rebasing == Rebasing::always);
  const Tile rebased = rebasing == Rebasing::always
                           ? map_at(rows_.first, columns.first, scores, less_base)
                           : map_at_if(is_rebased, rows_.first, columns.first, scores, less_base);
  const Float factor = select(is_rebased, 1, scale) * std::numbers::log2e_v<float>;

  const Tile p = positions_.map_pairs(columns, rebased, [&](const Float &x, const Position &at) {
    const Float weight = RowTotals::are_all_summed(in_.backward.shape)
                             ? exp2(x * factor) * total(in_.totals.factor, at)
                             : exp2(x * factor - total(in_.totals.shift, at));
    return in_.backward.shape.drops ? select(in_.dropout.keeps(at), weight, -weight) : weight;
  });
  // A score function's derivative keeps the products in registers, which leaves room only for a
  // 16-bit P.
  return columns.mask(in_.slope.empty() ? p : cast(p, in_.backward.shape.dtype), 0);
}

Tile BackwardPairs::kept(const Tile &weights) const {
  const auto positive = [](const Float &p) { return max(p, 0); };
  return cast(in_.backward.shape.drops ? map(positive, weights) : weights,
              in_.backward.shape.dtype);
}

/// `gradients` times `factor`. A factor may be NaN at a hidden pair, so a zero is kept by
/// selection.
Tile BackwardPairs::times(const Score &factor, const Columns &columns, const Tile &products,
                          const Tile &gradients) const {
  if (factor.empty())
    return gradients;
  const Tile factors =
      positions_.map_pairs(columns, products, [&](const Float &s, const Position &at) {
        return factor(s * in_.scale, at);
      });
  return map([](const Float &x, const Float &y) { return select(x == 0, 0, x * y); }, gradients,
             factors);
}

Tile BackwardPairs::gradients(const Columns &columns, const Tile &products, const Tile &weights,
                              const Tile &dp, Adding tables,
                              const std::optional<Tile> &delta) const {
  const BackwardClass &backward = in_.backward;
  const auto stored = [&](const Float &, const Position &at) {
    return total(in_.totals.delta, at);
  };
  const Tile deltas = delta ? *delta : positions_.map_pairs(columns, dp, stored);
  const Tile dlses = positions_.map_pairs(columns, dp, [&](const Float &, const Position &at) {
    return backward.shape.has_dlse ? in_.dlse(sequence_.queries.batch, at.h, row_of(at.q))
                                   : Float(0);
  });
  const bool has_errors = RowTotals::are_all_summed(backward.shape);
  const Tile errors = positions_.map_pairs(columns, dp, [&](const Float &, const Position &at) {
    return has_errors ? total(in_.totals.delta_error, at) : Float(0);
  });
  const auto gradient = [&](Float p, Float dp, Float delta, Float error, Float dlse) {
    const auto less_delta = [&](const Float &x) {
      return has_errors ? x - delta - error : x - delta;
    };
    if (!backward.shape.drops)
      return p * less_delta(dp);
    const Float ds = abs(p) * less_delta(select(p > 0, dp, 0) * in_.dropout.scale());
    // Where one key has all the weight, dP - delta holds only dLSE and the rounding of `out`.
    return has_errors ? ds : select(p > all_the_weight, dlse, ds);
  };
  // Operands are computed in order. Wide heads have room for only one tile of each tensor, so dP
  // goes first and runs while the scores' tile, which the last product also needs, is reloaded.
  const auto dp_first = [&](Float dp, Float p, Float delta, Float error, Float dlse) {
    return gradient(p, dp, delta, error, dlse);
  };
  Tile by_score = is_wide(backward.shape) ? map(dp_first, dp, weights, deltas, errors, dlses)
                                          : map(gradient, weights, dp, deltas, errors, dlses);
  // A tile of keys may cover a smaller block that is hidden, whose values may put NaN in dP.
  if (side_ == Side::keys && backward.has_blocks_within(rows_.size))
    by_score = map([](const Float &p, const Float &ds) { return select(p == 0, 0, ds); }, weights,
                   by_score);

  if (tables != Adding::nothing && !backward.tables.empty()) {
    // The tile stays live during the MMAs, so it is kept in 16 bits.
    by_score = cast(by_score, backward.shape.dtype);
    // Every piece has the same dS, and only the first adds it.
    const auto if_first = [&](const Float &ds) { return select(*share_.piece == 0, ds, 0); };
    const Tile added = share_.piece ? map(if_first, by_score) : by_score;
    for (const LearnedTable &table : backward.tables) {
      for (const TableDerivative &read : table.reads) {
        Places places{rows_.first, columns.first, products};
        for (const TableDerivative::Index &index : read.indices)
          places.indices.emplace_back([&](Float s, Int row, Int column) {
            const Position at = positions_.at(row, column);
            return index(s * in_.scale, at.b, at.h, at.q, at.k, at.q_pos, at.q_len, at.k_len);
          });
        table.sum.add(tables, places, times(read.partial, columns, products, added));
      }
    }
  }
  return cast(times(in_.slope, columns, products, by_score), backward.shape.dtype);
}

} // namespace kiln::kernels
