#pragma once

// Dropout's generator. Each query and each key of a head gets a well-mixed odd word, which a kernel
// computes once for each row and column. A pair then costs five 32-bit instructions.
//
// The templates run on int64_t and on traced Ints. No factor exceeds 32 bits, so nothing overflows.

#include <kiln/variant.h>

#include <utility>

namespace kiln::kernels {

constexpr std::string_view row_seed_name = "dropout_row_seed";
constexpr std::string_view column_seed_name = "dropout_column_seed";
constexpr int64_t seed_is_on_device = -1; ///< The value of both seeds, with a seed tensor.
constexpr std::string_view threshold_name = "dropout_threshold";
constexpr std::string_view scale_name = "dropout_scale";
constexpr std::string_view seed_tensor_name = "dropout_seed_tensor";

constexpr int64_t low_31_bits = 0x7fffffff;

/// The low 32 bits, as a signed number. The compiler computes only those.
template <class Integer>
Integer wrap(const Integer &x) {
  return (x << 32) >> 32;
}

/// A permutation of the 31-bit numbers, in which each bit changes about half of the others.
template <class Integer>
Integer scramble(const Integer &word) {
  Integer x = word & low_31_bits;
  x = ((x ^ (x >> 16)) * 0x21f0aaad) & low_31_bits;
  x = ((x ^ (x >> 15)) * 0x735a2d97) & low_31_bits;
  return x ^ (x >> 15);
}

/// No two indices of one head get the same word.
template <class Integer>
Integer odd_word(const Integer &seed, const Integer &b, const Integer &h, const Integer &index) {
  const Integer head = scramble<Integer>(scramble<Integer>(seed ^ b) ^ h);
  return wrap<Integer>(scramble<Integer>(head ^ index) << 1) | 1;
}

template <class Integer>
struct Generator {
  Integer row_seed, column_seed, threshold;

  auto keeps(const Integer &b, const Integer &h, const Integer &q, const Integer &k) const {
    // A sum or an xor of the two words would tie together the corners of every rectangle.
    const auto x = wrap<Integer>(odd_word(row_seed, b, h, q) * odd_word(column_seed, b, h, k));
    return wrap<Integer>((x ^ (x >> 16)) * 0x2c1b3c6d) >= threshold;
  }
};

/// SplitMix64's first output, so that neighbouring seeds have nothing in common. It runs on
/// uint64_t, and on traced Ints, which wrap likewise but shift their sign in.
template <class Word>
std::pair<Word, Word> row_and_column_seeds(const Word &seed) {
  const auto fold = [](const Word &x, int bits) {
    return x ^ ((x >> bits) & (UINT64_MAX >> bits));
  };
  const Word x = fold(
      fold(fold(seed + 0x9e3779b97f4a7c15, 30) * 0xbf58476d1ce4e5b9, 27) * 0x94d049bb133111eb, 31);
  return {x & low_31_bits, (x >> 32) & low_31_bits};
}

/// Dropout's pattern inside a kernel. It declares Scalars, so a kernel has at most one, and a new
/// seed or probability compiles nothing.
class TracedDropout {
public:
  TracedDropout();

  /// Equals Dropout::keeps at the position's b, h, q and k.
  Bool keeps(const Position &position) const;
  /// `value` where the pair is kept, and else 0. It does not scale.
  Float drop(const Float &value, const Position &position) const;
  /// 1 / (1 - probability)
  Float scale() const { return scale_; }

private:
  Int row_seed_, column_seed_;
  Scalar<int32_t> threshold_;
  Scalar<float> scale_;
};

} // namespace kiln::kernels
