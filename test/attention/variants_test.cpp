// Each ready-made variant against its definition in plain C++.

#include "attention/reference/pair_function.h"
#include "test/helpers/evaluate.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace kiln::test {
namespace {

using masks::GridOrder;
using Definition = std::function<double(int q, int k)>;

constexpr int b = 1, h = 1;

/// Compares at every pair of sequence 1 and head 1, where every score is 0.5.
template <class MaskOrScore>
testing::AssertionResult matches(const MaskOrScore &function, int q_len, int k_len,
                                 const Definition &definition, const Bindings &bindings = {}) {
  reference::PairFunction traced(function, q_len, bindings);
  for (int q = 0; q < q_len; ++q) {
    std::vector<double> row(k_len, 0.5);
    traced.evaluate(b, h, q, row);
    for (int k = 0; k < k_len; ++k)
      if (!(std::abs(row[k] - definition(q, k)) < 1e-6))
        return testing::AssertionFailure() << "(" << q << ", " << k << ") gives " << row[k];
  }
  return testing::AssertionSuccess();
}

/// With 20 queries and 27 keys. The definition gets the query's place among the keys.
template <class MaskOrScore>
testing::AssertionResult matches_aligned(const MaskOrScore &function, const Definition &definition,
                                         const Bindings &bindings = {}) {
  return matches(function, 20, 27, [&](int q, int k) { return definition(q + 7, k); }, bindings);
}

/// A table of small random integers, for Kiln and for a definition to read.
template <class T, int Rank>
struct Sample {
  Sample(const Dims &shape, int values) : tensor(storage.data(), shape) {
    std::mt19937 random;
    std::ranges::generate(storage, [&] { return static_cast<T>(random() % values); });
  }

  template <class... Index>
  T operator()(Index... index) const {
    int64_t offset = 0;
    int dim = 0;
    ((offset += index * tensor.strides()[dim++]), ...);
    return storage.at(offset);
  }

  std::array<T, 4096> storage{};
  Tensor tensor;
  Table<T, Rank> table{"table"};
  std::vector<Binding> bindings{table = tensor};
};

TEST(Masks, OfPositions) {
  EXPECT_TRUE(matches_aligned(masks::causal(), [](int q, int k) { return k <= q; }));
  EXPECT_TRUE(
      matches(masks::top_left(masks::causal()), 20, 27, [](int q, int k) { return k <= q; }));
  EXPECT_TRUE(
      matches_aligned(masks::sliding_window(3), [](int q, int k) { return k >= q - 2 && k <= q; }));
  EXPECT_TRUE(
      matches_aligned(masks::band(3, 1), [](int q, int k) { return k >= q - 3 && k <= q + 1; }));
  EXPECT_TRUE(matches_aligned(masks::streaming(9, 3),
                              [](int q, int k) { return k <= q && (k < 9 || k > q - 3); }));
  EXPECT_TRUE(matches_aligned(masks::prefix_lm(12), [](int q, int k) { return k < 12 || k <= q; }));
  EXPECT_TRUE(matches_aligned(masks::chunked(6), [](int q, int k) { return q / 6 == k / 6; }));
  EXPECT_TRUE(matches_aligned(masks::chunked(6, masks::prefix_lm(3)), [](int q, int k) {
    return q / 6 == k / 6 && (k % 6 < 3 || k <= q);
  }));
  EXPECT_TRUE(matches_aligned(masks::dilated(7, 3), [](int q, int k) {
    return std::abs(q - k) <= 7 && std::abs(q - k) % 3 == 0;
  }));
}

TEST(Masks, Combine) {
  const Mask even = [](const Position &p) { return p.k % 2 == 0; };
  EXPECT_TRUE(
      matches_aligned(even && !masks::causal(), [](int q, int k) { return k % 2 == 0 && k > q; }));
  EXPECT_TRUE(
      matches_aligned(even || masks::causal(), [](int q, int k) { return k % 2 == 0 || k <= q; }));
  EXPECT_TRUE(matches_aligned(Mask() && even, [](int, int k) { return k % 2 == 0; }));
  EXPECT_TRUE(matches_aligned(Mask() || even, [](int, int) { return true; }));
  EXPECT_TRUE(matches_aligned(!Mask(), [](int, int) { return false; }));
  const Mask shifted =
      remap(masks::causal(), [](const Position &p) { return p.at(p.q + 2, 2 * p.k); });
  EXPECT_TRUE(matches_aligned(shifted, [](int q, int k) { return 2 * k <= q + 2; }));
  EXPECT_TRUE(
      matches(masks::top_left(shifted), 20, 27, [](int q, int k) { return 2 * k <= q + 2; }));
}

TEST(Masks, OfLengths) {
  const Sample<int64_t, 1> length({2}, 27);
  EXPECT_TRUE(matches_aligned(
      masks::padding(length.table), [&](int, int k) { return k < length(b); }, length.bindings));
  EXPECT_TRUE(matches_aligned(
      masks::prefix_lm(length.table), [&](int q, int k) { return k < length(b) || k <= q; },
      length.bindings));
}

TEST(Masks, OfDocuments) {
  Sample<int32_t, 2> doc({2, 27}, 3);
  EXPECT_TRUE(matches_aligned(
      masks::documents(doc.table), [&](int q, int k) { return doc(b, q) == doc(b, k); },
      doc.bindings));

  const Table<int32_t, 2> start("start");
  const std::array<int32_t, 3> starts{10, 0, 4};
  doc.bindings.push_back(start = Tensor(starts.data(), {1, 3}));
  const auto definition = [&](int q, int k) {
    return doc(b, q) == doc(b, k) && (k <= q || k - starts[doc(b, k)] < 9);
  };
  EXPECT_TRUE(matches_aligned(masks::documents(doc.table, start, masks::prefix_lm(9)), definition,
                              doc.bindings));
}

TEST(Masks, OfFlags) {
  const Sample<bool, 1> global({27}, 2);
  EXPECT_TRUE(matches_aligned(
      masks::global_window(2, global.table),
      [&](int q, int k) { return std::abs(q - k) <= 2 || global(q) || global(k); },
      global.bindings));
  const Sample<bool, 2> ancestor({20, 20}, 2);
  EXPECT_TRUE(matches(
      masks::tree(7, ancestor.table), 20, 27,
      [&](int q, int k) { return k < 7 || ancestor(q, k - 7); }, ancestor.bindings));
  const Sample<bool, 4> map({2, 2, 20, 27}, 2);
  EXPECT_TRUE(matches(
      masks::block_sparse(4, map.table), 20, 27,
      [&](int q, int k) { return map(b, h, q / 4, k / 4); }, map.bindings));
  EXPECT_TRUE(matches(
      masks::dense(map.table), 20, 27, [&](int q, int k) { return map(b, h, q, k); },
      map.bindings));
}

TEST(Masks, OfBlockLists) {
  const Sample<int32_t, 4> lists({2, 2, 5, 2}, 7);
  const auto listed = [&](int q, int k) {
    return lists(b, h, q / 4, 0) == k / 4 || lists(b, h, q / 4, 1) == k / 4;
  };
  EXPECT_TRUE(matches(masks::block_lists(4, lists.table, 2), 20, 27, listed, lists.bindings));
}

TEST(Masks, BlockDiffusion) {
  EXPECT_TRUE(matches(masks::block_diffusion(10, 3), 20, 20, [](int q, int k) {
    const int q_block = q % 10 / 3, k_block = k % 10 / 3;
    if (q < 10)
      return k < 10 ? k_block == q_block : k_block < q_block;
    return k >= 10 && k_block <= q_block;
  }));
}

using Point = std::array<int, 3>;

/// `place` gives a token's coordinates.
Definition neighbours(Point extent, Point radius, const std::function<Point(int)> &place) {
  return [=](int q, int k) {
    for (int i = 0; i < 3; ++i)
      if (std::abs(std::clamp(place(q)[i], radius[i], extent[i] - 1 - radius[i]) - place(k)[i]) >
          radius[i])
        return false;
    return true;
  };
}

TEST(Masks, Neighbourhoods) {
  EXPECT_TRUE(matches(masks::neighbourhood({{30, 4}}), 30, 30,
                      neighbours({1, 1, 30}, {0, 0, 4}, [](int i) { return Point{0, 0, i}; })));
  EXPECT_TRUE(matches(
      masks::neighbourhood({{4, 1}, {5, 1}, {7, 2}}), 140, 140,
      neighbours({4, 5, 7}, {1, 1, 2}, [](int i) { return Point{i / 35, i / 7 % 5, i % 7}; })));
  const auto in_tiles = [](int i) {
    return Point{0, i / 24 * 2 + i % 8 / 4, i / 8 % 3 * 4 + i % 4};
  };
  EXPECT_TRUE(matches(masks::neighbourhood({{6, 1, 2}, {12, 2, 4}}, GridOrder::tiled), 72, 72,
                      neighbours({1, 6, 12}, {0, 1, 2}, in_tiles)));
  EXPECT_THAT([] { masks::neighbourhood({}); }, throws(ErrorKind::argument, "1 to 3 axes"));
}

TEST(Masks, NeighbourhoodsInMortonOrder) {
  const auto deinterleave = [](int rank) {
    return [=](int i) {
      Point point{};
      for (int bit = 0; i >> bit != 0; ++bit)
        point[2 - bit % rank] |= (i >> bit & 1) << bit / rank;
      return point;
    };
  };
  EXPECT_TRUE(matches(masks::neighbourhood({{16, 1}, {16, 2}}, GridOrder::morton), 256, 256,
                      neighbours({1, 16, 16}, {0, 1, 2}, deinterleave(2))));
  // The last query alone, so that high bits are covered too.
  const Definition cube = neighbours({64, 64, 64}, {1, 2, 9}, deinterleave(3));
  EXPECT_TRUE(matches(masks::neighbourhood({{64, 1}, {64, 2}, {64, 9}}, GridOrder::morton), 1,
                      200000, [&](int, int k) { return cube(199999, k); }));
}

TEST(Scores, OfPositions) {
  const Sample<float, 1> slope({2}, 100);
  EXPECT_TRUE(matches_aligned(
      scores::alibi(slope.table), [&](int q, int k) { return 0.5 - slope(h) * std::abs(q - k); },
      slope.bindings));
  const Sample<float, 2> bias({2, 9}, 100);
  EXPECT_TRUE(matches_aligned(
      scores::relative_bias(bias.table, 4),
      [&](int q, int k) { return 0.5 + bias(h, std::clamp(k - q, -4, 4) + 4); }, bias.bindings));
  const Sample<float, 4> dense({2, 2, 20, 27}, 100);
  EXPECT_TRUE(matches(
      scores::dense_bias(dense.table), 20, 27,
      [&](int q, int k) { return 0.5 + dense(b, h, q, k); }, dense.bindings));
}

TEST(Scores, ChainInOrder) {
  const Score add_key = [](const Float &s, const Position &p) { return s + p.k; };
  EXPECT_TRUE(matches_aligned(chain(add_key, scores::soft_cap(3)),
                              [](int, int k) { return 3 * std::tanh((0.5 + k) / 3); }));
}

} // namespace
} // namespace kiln::test
