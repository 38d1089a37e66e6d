#pragma once

// A softmax's denominator, to f32's accuracy. An LSE is too coarse for that: its last bit, and the
// error of the hardware's logarithm, are worth several of a weight's.

#include <kiln/double.h>
#include <kiln/tile.h>

#include <cmath>

namespace kiln::kernels {

/// Two columns. A row's weights are exp(score - base) / sum, and its base is its largest score.
struct Denominator {
  /// The same rows with a column of sinks among their scores.
  Denominator with(const Tile &sinks) const {
    const Tile larger = map([](Float a, Float b) { return max(a, b); }, base, sinks);
    return {larger, sum * measured_from(larger, base) + measured_from(larger, sinks)};
  }
  /// The weight of each row's element of `scores`.
  Tile weights(const Tile &scores) const { return measured_from(base, scores) / sum; }

  Tile lse() const {
    return map([](Float base, Float sum) { return Float(base + log(Double(sum))); }, base, sum);
  }
  /// How far a column of LSEs falls short of these rows' own.
  Tile excess_over(const Tile &lses) const {
    const auto excess = [](Float base, Float sum, Float lse) {
      return Float(select(base == lse, 0, Double(base) - lse) + log(Double(sum)));
    };
    return map(excess, base, sum, lses);
  }

  Tile base, sum;

private:
  static Tile measured_from(const Tile &base, const Tile &scores) {
    return map([](Float b, Float s) { return exp(select(s == b, 0, s - b)); }, base, scores);
  }
};

} // namespace kiln::kernels
