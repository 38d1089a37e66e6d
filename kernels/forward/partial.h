#pragma once

// Attention over some of the keys, and how two such results become one.

#include "kernels/denominator.h"
#include "kernels/forward/kernels.h"

#include <cmath>

namespace kiln::kernels {

/// Attention before normalization: its output is acc * gain / totals.sum.
struct Attended {
  /// Attention in f32, whose weights are those of `rows`.
  static Attended over(const Denominator &rows, const Tile &acc, const Float &gain,
                       const Tile &largest) {
    const Tile lse = rows.lse();
    return {acc, gain, {rows.sum, lse}, rows.excess_over(lse), largest, rows.base};
  }

  Tile acc;
  Float gain;
  OnlineSoftmax::Totals totals;
  Tile lse_remainder;
  Tile largest;                  ///< Each row's largest score, if the call writes those.
  std::optional<Tile> base = {}; ///< In f32, that of the Denominator whose sum is `totals.sum`.
};

/// A result that can be merged with others. Its output is sum / weight, and its LSE is shift +
/// log(weight). An LSE alone would not do: those of huge scores round alike, however many keys they
/// stand for.
struct Partial {
  Tile sum, weight, shift, largest;

  static Partial of(const Attended &attended) {
    if (attended.base)
      return {attended.acc * attended.gain, attended.totals.sum, *attended.base, attended.largest};
    const Tile weight = map([](Float x) { return exp(x); }, attended.lse_remainder);
    return {attended.acc * (attended.gain / attended.totals.sum * weight), weight,
            attended.totals.lse, attended.largest};
  }
  /// The result of attending to no keys.
  static Partial empty(int rows, int columns) {
    return {zeros(rows, columns), zeros(rows, 1), zeros(rows, 1) - INFINITY,
            zeros(rows, 1) - INFINITY};
  }

  /// The side with the larger shift is not rescaled, so that each element is one multiply-add,
  /// which every kernel rounds alike. A side that saw no key changes no bit.
  Partial merged_with(const Partial &next) const {
    const Tile is_next_larger = next.shift > shift;
    const Tile ratio = map([](Float a, Float b) { return exp(select(a == b, 0, -abs(a - b))); },
                           shift, next.shift);
    const auto add = [](Bool is_b_larger, Float ratio, Float a, Float b) {
      return select(is_b_larger, b, a) + select(is_b_larger, a, b) * ratio;
    };
    return {map(add, is_next_larger, ratio, sum, next.sum),
            map(add, is_next_larger, ratio, weight, next.weight),
            select(is_next_larger, next.shift, shift),
            select(next.largest > largest, next.largest, largest)};
  }

  Attended attended(const ShapeClass &shape) const {
    const Tile divisor = select(weight == 0, 1.0F, weight);
    if (shape.keeps_denominators())
      return Attended::over({shift, divisor}, sum, 1, largest);
    const Tile excess = map([](Float x) { return log(x); }, divisor), lse = shift + excess;
    return {sum, 1, {divisor, lse}, select(weight == 0, 0.0F, excess - (lse - shift)), largest};
  }

  std::tuple<Tile, Tile, Tile, Tile> state() const { return {sum, weight, shift, largest}; }
};

} // namespace kiln::kernels
