#include "kernels/backward/pairs.h"

#include "kernels/checks.h"

#include <cmath>
#include <numbers>

namespace kiln::kernels {

/// The rest is less than 16 bits resolve, and more than the error of a recomputed weight.
constexpr float all_the_weight = 1 - 0x1p-12F;

BackwardInputs::BackwardInputs(const BackwardClass &backward)
    : backward(backward), slope(derivative(backward.variant.score)),
      Q("q", backward.shape.dtype, by_heads(backward.shape.dim)),
      K("k", backward.shape.dtype, by_heads(backward.shape.dim)),
      V("v", backward.shape.dtype, by_heads(backward.shape.v_dim)),
      dO("dout", backward.shape.dtype, by_heads(backward.shape.v_dim)),
      batch(backward.shape.layout, Q, K) {}

Position Pairs::position(const Int &row, const Int &column) const {
  return side_ == Side::queries ? sequence_.position(h_, row, column)
                                : sequence_.position(h_, column, row);
}

Int Pairs::row_of(const Int &q) const {
  const Span &span = sequence_.queries;
  return span.varies ? span.first + min(q, span.length - 1) : q;
}

template <class Element>
Tile Pairs::map_pairs(const Columns &columns, const Tile &tile, const Element &element) const {
  return map_at(rows_.first, columns.first, tile,
                [&](Float x, Int row, Int column) { return element(x, position(row, column)); });
}

Tiles Pairs::visible_tiles(int width) const {
  // Rows past the end would add to sums that are stored, so they are masked like any other pair.
  const Span &columns = sequence_.span(other(side_));
  const auto visible = [&](Int row, Int column) {
    const Bool sees =
        row < sequence_.span(side_).length && in_.backward.variant.mask(position(row, column));
    return columns.varies ? sees && column < columns.length : sees;
  };
  Tiles tiles = kiln::visible_tiles(visible, rows_, rows_.first + rows_.size,
                                    in_.batch.capacity(other(side_)), width);
  tiles.aligned = in_.backward.block != 0;
  return tiles;
}

Float Pairs::total(const Table<float, 4> &column, const Position &at) const {
  return column(sequence_.queries.batch, at.h, row_of(at.q), 0);
}

Tile Pairs::weights(const Columns &columns, const Tile &products) const {
  const Score &score = in_.backward.variant.score;
  const auto changed = [&](const Float &s, const Position &at) { return score(s * in_.scale, at); };
  // Without a score function, the scale costs nothing in the exponent.
  const Tile scores = score.empty() ? products : map_pairs(columns, products, changed);
  const Float scale = score.empty() ? Float(in_.scale) : Float(1);

  const auto less_base = [&](Float x, Int row, Int column) {
    // The minimum also keeps the product out of an FMA, which would not round it as the base was.
    const Float base = total(in_.totals.base, position(row, column));
    return min(x * scale, base) - base;
  };
  const Rebasing rebasing = in_.backward.rebasing;
  const Bool is_rebased = rebasing == Rebasing::if_large ? in_.totals.has_large_rows()
                                                         : Bool(rebasing == Rebasing::always);
  const Tile rebased = rebasing == Rebasing::always
                           ? map_at(rows_.first, columns.first, scores, less_base)
                           : map_at_if(is_rebased, rows_.first, columns.first, scores, less_base);
  const Float factor = select(is_rebased, 1, scale) * std::numbers::log2e_v<float>;

  const Tile p = map_pairs(columns, rebased, [&](const Float &x, const Position &at) {
    const Float weight = exp2(x * factor - total(in_.totals.shift, at));
    return in_.backward.shape.drops ? select(in_.dropout.keeps(at), weight, -weight) : weight;
  });
  // A derivative keeps the products in their registers, which leaves room for 16 bits only.
  return columns.mask(in_.slope.empty() ? p : cast(p, in_.backward.shape.dtype), 0);
}

Tile Pairs::kept(const Tile &weights) const {
  const auto positive = [](const Float &p) { return max(p, 0); };
  return cast(in_.backward.shape.drops ? map(positive, weights) : weights,
              in_.backward.shape.dtype);
}

/// A factor may be NaN at a hidden pair, so zeros are kept by selection.
Tile Pairs::times(const Score &factor, const Columns &columns, const Tile &products,
                  const Tile &gradients) const {
  if (factor.empty())
    return gradients;
  const Tile factors = map_pairs(columns, products, [&](const Float &s, const Position &at) {
    return factor(s * in_.scale, at);
  });
  return map([](const Float &x, const Float &y) { return select(x == 0, 0, x * y); }, gradients,
             factors);
}

Tile Pairs::gradients(const Columns &columns, const Tile &products, const Tile &weights,
                      const Tile &dp, Adding tables) const {
  const BackwardClass &backward = in_.backward;
  const Tile deltas = map_pairs(
      columns, dp, [&](const Float &, const Position &at) { return total(in_.totals.delta, at); });
  const Tile dlses = map_pairs(columns, dp, [&](const Float &, const Position &at) {
    return backward.shape.has_dlse ? in_.dlse(sequence_.queries.batch, at.h, row_of(at.q))
                                   : Float(0);
  });
  Tile by_score = map(
      [&](const Float &p, const Float &dp, const Float &delta, const Float &dlse) {
        if (!backward.shape.drops)
          return p * (dp - delta);
        const Float ds = abs(p) * (select(p > 0, dp, 0) * in_.dropout.scale() - delta);
        // Where one key has all the weight, the rest is only the rounding of `out` in delta.
        return select(p > all_the_weight, dlse, ds);
      },
      weights, dp, deltas, dlses);
  // A tile of keys may hold a smaller block that is hidden, and so NaN in dP.
  if (side_ == Side::keys && backward.block != 0 && backward.block < rows_.size)
    by_score = map([](const Float &p, const Float &ds) { return select(p == 0, 0, ds); }, weights,
                   by_score);

  if (tables != Adding::nothing && !backward.tables.empty()) {
    by_score = cast(by_score, backward.shape.dtype); // It stays in registers under the MMAs.
    for (const LearnedTable &table : backward.tables) {
      for (const TableDerivative &read : table.reads) {
        Places places{rows_.first, columns.first, products};
        for (const TableDerivative::Index &index : read.indices)
          places.indices.emplace_back([&](Float s, Int row, Int column) {
            const Position at = position(row, column);
            return index(s * in_.scale, at.b, at.h, at.q, at.k, at.q_pos, at.q_len, at.k_len);
          });
        table.sum.add(tables, places, times(read.partial, columns, products, by_score));
      }
    }
  }
  return cast(times(in_.slope, columns, products, by_score), backward.shape.dtype);
}

} // namespace kiln::kernels
