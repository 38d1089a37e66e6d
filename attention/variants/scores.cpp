#include <kiln/scores.h>

namespace kiln {

Score chain(const Score &first, const Score &second) {
  if (first.empty() || second.empty())
    return first.empty() ? second : first;
  return [&](const Float &s, const Position &p) { return second(first(s, p), p); };
}

namespace scores {

Score alibi(const TableOf<Float, 1> &slope) {
  return [&](const Float &s, const Position &p) { return s - slope(p.h) * abs(p.q_pos - p.k); };
}

Score soft_cap(const Float &cap) {
  // The reciprocal is computed once, where a division would cost every score.
  return [&](const Float &s, const Position &) { return cap * tanh(s * (1 / cap)); };
}

Score relative_bias(const TableOf<Float, 2> &bias, const Int &reach) {
  return bucketed_bias(bias,
                       [&](const Int &offset) { return clamp(offset, -reach, reach) + reach; });
}

Score bucketed_bias(const TableOf<Float, 2> &bias, const std::function<Int(Int)> &bucket) {
  return [&](const Float &s, const Position &p) { return s + bias(p.h, bucket(p.k - p.q_pos)); };
}

Score dense_bias(const TableOf<Float, 4> &bias) {
  return [&](const Float &s, const Position &p) { return s + bias(p.b, p.h, p.q, p.k); };
}

} // namespace scores
} // namespace kiln
