// Dropout's generator. Each query and each key of a head gets a well-mixed odd word, which a kernel
// computes once for each row and column. A pair then costs five 32-bit instructions.
//
// The templates run on int64_t and on traced Ints. No factor exceeds 32 bits, so nothing overflows.

#include "kernels/dropout.h"

#include "kernels/checks.h"

#include <cmath>
#include <limits>

namespace kiln {
namespace {

constexpr std::string_view row_seed_name = "dropout_row_seed";
constexpr std::string_view column_seed_name = "dropout_column_seed";
constexpr int64_t seed_is_on_device = -1; ///< In place of both.
constexpr std::string_view threshold_name = "dropout_threshold";
constexpr std::string_view scale_name = "dropout_scale";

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

Generator<int64_t> generator_for(const Dropout &dropout) {
  kernels::expect_dropout(dropout);
  const auto dropped = static_cast<int64_t>(dropout.probability * 0x1p32);
  const int64_t threshold = std::numeric_limits<int32_t>::min() + dropped;
  if (dropout.seed_tensor)
    return {seed_is_on_device, seed_is_on_device, threshold};
  const auto [row, column] = row_and_column_seeds(dropout.seed.value_or(0));
  return {static_cast<int64_t>(row), static_cast<int64_t>(column), threshold};
}

} // namespace

bool Dropout::keeps(int64_t b, int64_t h, int64_t q, int64_t k) const {
  if (seed_tensor)
    kernels::refuse("the host cannot read 'seed_tensor'; give its value as 'seed'");
  return generator_for(*this).keeps(b, h, q, k);
}

namespace kernels {

TracedDropout::TracedDropout()
    : row_seed_(Scalar<int32_t>(row_seed_name)), column_seed_(Scalar<int32_t>(column_seed_name)),
      threshold_(threshold_name), scale_(scale_name) {
  const auto [row, column] = row_and_column_seeds(Table<int64_t, 1>(seed_tensor_name)(0));
  row_seed_ = select(row_seed_ == seed_is_on_device, row, row_seed_);
  column_seed_ = select(column_seed_ == seed_is_on_device, column, column_seed_);
}

Bool TracedDropout::keeps(const Position &position) const {
  return Generator<Int>{row_seed_, column_seed_, threshold_}.keeps(position.b, position.h,
                                                                   position.q, position.k);
}

Float TracedDropout::drop(const Float &value, const Position &position) const {
  // LLVM moves a select of a constant past the rounding to 16 bits, which then cannot work in
  // pairs.
  return select(keeps(position), value, scale_ * 0);
}

std::array<Binding, 5> dropout_bindings(const Dropout &dropout) {
  const Generator<int64_t> generator = generator_for(dropout);
  return {{{row_seed_name, generator.row_seed},
           {column_seed_name, generator.column_seed},
           {seed_tensor_name, dropout.seed_tensor.value_or(Tensor(nullptr, DType::i64, {0}))},
           {threshold_name, generator.threshold},
           {scale_name, 1 / (1 - double{dropout.probability})}}};
}

void expect_dropout(const Dropout &dropout) {
  if (std::isnan(dropout.probability) || dropout.probability < 0 || dropout.probability >= 1)
    refuse("the dropout probability must be at least 0 and below 1, not ", dropout.probability);
  if (dropout.probability > 0 && dropout.seed.has_value() == dropout.seed_tensor.has_value())
    refuse("dropout needs either a seed or a seed tensor, with a new value for each layer and step "
           "(in C, a 'dropout_seed' of 0 counts only with 'has_dropout_seed')");
  if (dropout.seed_tensor) {
    expect_shape("seed_tensor", *dropout.seed_tensor, {1}, "[one]");
    expect_dtype("seed_tensor", *dropout.seed_tensor, DType::i64);
  }
}

} // namespace kernels
} // namespace kiln
