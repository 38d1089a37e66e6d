// The reference on packed, paged and e4m3 tensors, against itself on plain ones.

#include "test/helpers/evaluate.h"

#include <kiln/reference.h>

#include <cmath>
#include <random>

namespace kiln::test {
namespace {

using testing::Each;
using Doubles = std::vector<double>;

constexpr int dim = 16;

template <class T>
std::vector<T> random_rows(int rows, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<T> values;
  for (int i = 0; i < rows * dim; ++i)
    values.emplace_back(static_cast<int>(random() % 17 - 8) / 4.0);
  return values;
}

template <class T>
Tensor entries(const std::vector<T> &values, int64_t count) {
  return {values.data(), {count, 1, std::ssize(values) / dim / count, dim}};
}

Tensor list(const std::vector<int32_t> &values) { return {values.data(), {std::ssize(values)}}; }

Doubles rows(const Doubles &matrix, int first, int count) {
  return {matrix.begin() + first * dim, matrix.begin() + (first + count) * dim};
}

/// 8 rows of queries and 12 of keys. Sequence 1 has queries 3 to 6, and keys 6 to 10.
class ReferenceSequences : public testing::Test {
protected:
  /// Sequence 1 alone, to which `variant` gives the same positions.
  AttentionArguments alone() const {
    return {entries(q, 1).sliced(2, 3, 4), entries(k, 1).sliced(2, 6, 5),
            entries(v, 1).sliced(2, 6, 5), entries(q, 1).sliced(2, 3, 4),
            Tensor(nullptr, DType::f32, {1, 1, 4})};
  }
  static Variant variant(int first_b) {
    return {masks::causal(), [=](const Float &s, const Position &p) {
              return s * (p.b + first_b) + Float(p.q * p.k) / Float(p.q_len + 2 * p.k_len);
            }};
  }
  void set_keys(int64_t count) {
    arguments.k = entries(k, count);
    arguments.v = entries(v, count);
  }
  void use_pages() {
    set_keys(4);
    arguments.sequences = {.q_offsets = list(q_offsets),
                           .k_lengths = list(k_lengths),
                           .page_table = Tensor(pages.data(), {2, 2})};
  }
  void expect_forward_as_alone() {
    const reference::AttentionResult result = reference::attention(variant(0), arguments);
    EXPECT_EQ(rows(result.out, 3, 4), reference::attention(variant(1), alone()).out);
    for (int unused : {0, 7}) {
      EXPECT_THAT(rows(result.out, unused, 1), Each(0));
      EXPECT_EQ(result.lse[unused], -INFINITY);
    }
  }
  void expect_backward_as_alone() {
    const auto solve = [](const Variant &variant, const AttentionArguments &a) {
      return reference::attention_gradients(variant, a, {a.q, a.q, a.k, a.v});
    };
    auto all = solve(variant(0), arguments), one = solve(variant(1), alone());
    EXPECT_EQ(rows(all["dq"], 3, 4), one["dq"]);
    EXPECT_THAT(rows(all["dq"], 7, 1), Each(0));
    for (const char *name : {"dk", "dv"}) {
      EXPECT_EQ(rows(all[name], 6, 5), one[name]);
      EXPECT_THAT(rows(all[name], 11, 1), Each(0));
    }
  }
  auto checking() const {
    return [this] { reference::check_sequences(arguments); };
  }

  std::vector<Float16> q = random_rows<Float16>(8, 1), k = random_rows<Float16>(12, 2),
                       v = random_rows<Float16>(12, 3);
  std::vector<int32_t> q_offsets{1, 3, 7}, k_offsets{0, 6, 11}, k_lengths{3, 5}, pages{1, -1, 2, 3};
  AttentionArguments arguments{.q = entries(q, 1),
                               .k = entries(k, 1),
                               .v = entries(v, 1),
                               .out = entries(q, 1),
                               .lse = Tensor(nullptr, DType::f32, {1, 1, 8}),
                               .sequences = {list(q_offsets), list(k_offsets)}};
};

TEST_F(ReferenceSequences, ReadsPackedKeys) {
  expect_forward_as_alone();
  expect_backward_as_alone();
}

TEST_F(ReferenceSequences, ReadsABatchOfKeysUpToTheirLengths) {
  set_keys(2);
  arguments.sequences = {.q_offsets = list(q_offsets), .k_lengths = list(k_lengths)};
  expect_forward_as_alone();
  expect_backward_as_alone();
}

TEST_F(ReferenceSequences, ReadsPagesAndZerosOutsideThePool) {
  use_pages();
  expect_forward_as_alone();
  pages[0] = 4;
  const reference::AttentionResult result = reference::attention({}, arguments);
  EXPECT_THAT(rows(result.out, 1, 2), Each(0));
  EXPECT_NEAR(result.lse[1], std::log(3), 1e-12);
}

TEST_F(ReferenceSequences, ChecksIndicesWithinEachSequence) {
  const Table<bool, 1> keep("keep");
  const std::array<bool, 6> flags{true, true, true, true, true, true};
  const auto with_extent = [&](int64_t extent) {
    reference::check_indices({[&](const Position &p) { return keep(p.k); }}, arguments,
                             {keep = Tensor(flags.data(), {extent})});
  };
  EXPECT_NO_THROW(with_extent(6));
  EXPECT_THAT([&] { with_extent(5); }, throws(ErrorKind::argument, "b = 0", "k = 5"));
}

TEST_F(ReferenceSequences, NamesBadOffsets) {
  EXPECT_NO_THROW(checking()());
  k_offsets[2] = 13;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "k_offsets[2] is 13", "0 to 12"));
  q_offsets[0] = -1;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "q_offsets[0] is -1", "0 to 8"));
  EXPECT_NO_THROW(reference::attention({}, arguments));
  q_offsets[0] = 4;
  const auto falls = throws(ErrorKind::argument, "q_offsets[1] is 3, below the 4");
  EXPECT_THAT(checking(), falls);
  EXPECT_THAT([&] { reference::attention({}, arguments); }, falls);
}

TEST_F(ReferenceSequences, NamesBadLengthsAndThePagesThatALengthReaches) {
  use_pages();
  EXPECT_NO_THROW(checking()());
  pages[3] = 4;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "page_table[1, 1] is 4", "pool of 4"));
  k_lengths[0] = 4;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "page_table[0, 1] is -1"));
  k_lengths[1] = 7;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "k_lengths[1] is 7", "0 to 6"));
  k_lengths[0] = -2;
  EXPECT_THAT(checking(), throws(ErrorKind::argument, "k_lengths[0] is -2"));
}

TEST(ReferenceE4m3, MultipliesEachBlockByItsScale) {
  constexpr int length = Scales::block + 3;
  const std::vector<float> scales{2, 0.25};
  const std::vector<Float8> small = random_rows<Float8>(length, 1);
  std::vector<BFloat16> scaled;
  for (size_t i = 0; i < small.size(); ++i)
    scaled.emplace_back(static_cast<float>(small[i]) * scales[i / dim / Scales::block]);
  const Tensor x = entries(small, 1), y = entries(scaled, 1), by(scales.data(), {1, 1, 2});
  EXPECT_EQ(reference::attention({}, {.q = x, .k = x, .v = x, .scales = {by, by, by}}).out,
            reference::attention({}, {y, y, y}).out);
}

TEST(ReferenceE4m3, AllowsTwiceTheErrorOfWeightsInE4m3) {
  // The weights are 1 and 0.53, which e4m3 rounds to 0.5, and the values are 0 and 1.
  const std::vector<Float8> q(dim, Float8(1));
  std::vector<Float8> k(2 * dim, Float8(0)), v = k;
  k[dim] = Float8(-1);
  v[dim] = Float8(1);
  const std::vector<Float16> out(dim);
  const AttentionArguments arguments{entries(q, 1),   entries(k, 1), entries(v, 1),
                                     entries(out, 1), std::nullopt,  -std::log(0.53F)};
  EXPECT_NEAR(reference::check(Variant(), arguments).limit, 2 * 0.03 / 1.53, 1e-3);
}

} // namespace
} // namespace kiln::test
