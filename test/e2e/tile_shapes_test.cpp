// Tiles of any shape, and the operations that move their elements between threads.

#include "matrix.h"

#include <kiln/faults.h>

namespace kiln::test {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::Not;

class TileShapes : public TileTest {
protected:
  /// Every element differs from its neighbours, and bf16 holds it.
  static Matrix numbered(int rows, int columns) {
    return {rows, columns, [](int i, int j) { return (i * 17 + j * 3) % 251 - 125; }};
  }

  void expect_product(int m, int k, int n, DType dtype, bool turns_a, bool turns_b) {
    const Matrix a = sample(m, k, 1), b = sample(k, n, 2);
    const auto operand = [&](const Matrix &x, bool turns) {
      return turns ? transpose(input(transpose(x), dtype)) : input(x, dtype);
    };
    expect(dot(operand(a, turns_a), operand(b, turns_b)), a * b);
  }
};

TEST_F(TileShapes, LoadAndStoreAnyShape) {
  const auto body = [&] {
    for (const auto &[m, n] : {std::pair{1, 1}, {1, 37}, {5, 1}, {16, 12}, {300, 3}})
      expect(input(numbered(m, n), bf16), numbered(m, n));
  };
  for (const char *schedule : {"", "consumers=2"})
    run(body, schedule);
}

/// On sm80, the four warps of a row then read from two panels of shared memory at once.
TEST_F(TileShapes, LoadFloatsIntoRowsThatWarpsShare) {
  run([&] { expect(input(numbered(64, 128)), numbered(64, 128)); }, "split_columns=2");
}

TEST_F(TileShapes, LoadFromAnyColumn) {
  const Matrix x = numbered(20, 30);
  run([&] {
    expect(load(global(x, bf16).rows(2, 9), {1, 12}, {3, 29}),
           {12, 29, [&](int i, int j) { return i < 8 && j < 27 ? x(i + 3, j + 3) : 0; }});
  });
  EXPECT_THAT(stage("remarks"), HasSubstr(line(-3) + " this load is not fetched ahead"));
}

TEST_F(TileShapes, TransposeSliceAndJoin) {
  const Matrix x = numbered(70, 20);
  const auto body = [&] {
    const Tile tile = input(x, bf16);
    expect(transpose(tile), transpose(x));
    expect(transpose(tile > 0), {20, 70, [&](int i, int j) { return x(j, i) > 0; }});
    expect(slice(tile, 3, 5, 66, 9), slice(x, 3, 5, 66, 9));
    expect(transpose(slice(tile, 69, 0, 1, 20)), transpose(slice(x, 69, 0, 1, 20)));
    expect(join_columns(slice(tile, 0, 7, 70, 13), slice(tile, 0, 0, 70, 7)),
           {70, 20, [&](int i, int j) { return x(i, (j + 7) % 20); }});
    expect(join_rows(column_sums(tile), cast(tile, f32)),
           {71, 20, [&](int i, int j) {
              return i > 0 ? x(i - 1, j) : sum_of(70, [&](int k) { return x(k, j); });
            }});
  };
  for (const char *schedule : {"", "consumers=4"})
    run(body, schedule);
  EXPECT_THAT(stage("remarks"), HasSubstr("70x20 elements move between threads"));
}

TEST_F(TileShapes, SwapHalvesWithinThreads) {
  const Matrix x = numbered(128, 32);
  run([&] {
    const Tile tile = input(x) + 0.0;
    expect(join_columns(slice(tile, 0, 16, 128, 16), slice(tile, 0, 0, 128, 16)),
           {128, 32, [&](int i, int j) { return x(i, j ^ 16); }});
  });
  EXPECT_THAT(stage("remarks"), Not(HasSubstr("move between threads")));
}

TEST_F(TileShapes, PermuteColumns) {
  const auto expect_permuted = [&](int m, int n, DType dtype,
                                   const std::function<int(int)> &source) {
    const Matrix x = dtype == boolean ? Matrix(m, n, [](int i, int j) { return (i + j) % 3 == 0; })
                                      : numbered(m, n);
    expect(permute_columns(input(x, dtype), source),
           {m, n, [&](int i, int j) { return x(i, source(j)); }});
  };
  const auto body = [&] {
    expect_permuted(64, 32, f32, [](int j) { return j ^ 1; });
    expect_permuted(20, 37, bf16, [](int j) { return (j * 5 + 3) % 37; });
    expect_permuted(1, 24, i8, [](int j) { return 23 - j; });
    expect_permuted(64, 8, boolean, [](int j) { return (j + 1) % 8; });
  };
  for (const char *schedule : {"consumers=2", "consumers=1,split_columns=1", "consumers=1"})
    run(body, schedule);
  EXPECT_THAT(stage("remarks"), Not(HasSubstr("64x32 elements move")));

  const auto repeat = [] { permute_columns(zeros(4, 4), [](int j) { return j / 2; }); };
  const auto shift = [] { permute_columns(zeros(4, 4), [](int j) { return j + 1; }); };
  EXPECT_THAT([&] { run(repeat); }, throws(ErrorKind::trace, line(-2), "taken already"));
  EXPECT_THAT([&] { run(shift); }, throws(ErrorKind::trace, line(-2), "column 3 from column 4"));
}

/// Rings that nearly fill shared memory leave scratch for only a few columns at a time.
TEST_F(TileShapes, TransposeInSeveralRounds) {
  const int rows = device().target() == "sm86" ? 176 : device().target() == "sm80" ? 304 : 432;
  const Matrix x = numbered(rows, 128);
  run([&] {
    const Tile tile = slice(input(x), 0, 0, 64, 128);
    expect(transpose(tile), transpose(slice(x, 0, 0, 64, 128)));
  });
}

TEST_F(TileShapes, BroadcastOneRowToTilesOfTwoHeights) {
  const Matrix x = numbered(64, 40);
  const auto sums = [&](int, int j) { return sum_of(64, [&](int k) { return x(k, j); }); };
  const auto body = [&] {
    const Tile row = column_sums(input(x));
    const Tile positions = tabulate({0, 1}, {0, 40}, [](Int, Int j) { return j; }) + row * 0;
    for (const int m : {64, 128})
      expect(zeros(m, 40) + row + positions, {m, 40, [&](int i, int j) { return sums(i, j) + j; }});
  };
  run(body, "consumers=2");
}

TEST_F(TileShapes, MultiplyAnyShapes) {
  for (const char *schedule : {"", "consumers=2"}) {
    run([&] { expect_product(5, 23, 3, bf16, false, false); }, schedule);
    run([&] { expect_product(70, 32, 24, f16, true, true); }, schedule);
  }
  // A loaded column is for all of sm100's teams.
  run([&] { expect_product(16, 1, 8, bf16, false, false); }, "consumers=4");
  run([&] { expect_product(1, 16, 1, bf16, false, true); });
  run([&] { expect_product(64, 16, 328, bf16, false, false); });
  run([&] { expect_product(64, 16, 272, bf16, false, true); });
}

/// The integers have up to 20 bits, so all three terms count, and every sum is exact.
TEST_F(TileShapes, MultiplyInF32) {
  const Matrix wide(64, 16, [](int i, int j) { return (i * 40503 + j * 9973) % 500009 - 250000; });
  const Matrix small = sample(16, 16);
  const Matrix medium(16, 16, [](int i, int j) { return (i * 97 + j * 61) % 1001 - 500; });
  const Matrix extremes(2, 1, [](int i, int) { return i == 0 ? INFINITY : 0x1.fffffep127; });
  run([&] {
    expect(dot(input(wide), input(small)), wide * small);
    expect(dot(input(small), transpose(input(wide))), small * transpose(wide));
    expect(dot(input(medium), input(medium)), medium * medium);
  });
  run([&] { expect(dot(input(extremes), zeros(1, 1) + 1), extremes); });
}

TEST_F(TileShapes, MultiplySlicesOfALoadWhereTheyAre) {
  const Matrix x = sample(80, 192);
  const Matrix a = slice(x, 8, 16, 64, 32), b = slice(x, 16, 64, 32, 128),
               c = slice(x, 24, 80, 32, 32);
  const auto body = [&] {
    const Tile tile = input(x, bf16), left = slice(tile, 8, 16, 64, 32);
    expect(dot(left, slice(tile, 16, 64, 32, 128)), a * b);
    expect(dot(left, slice(transpose(tile), 80, 24, 32, 32)), a * transpose(c));
  };
  for (const char *schedule : {"consumers=2", "consumers=1"})
    run(body, schedule);
  EXPECT_THAT(stage("remarks"), Not(HasSubstr("through shared memory")));
}

/// The values are the first columns of the keys. Each score is 0 or hugely negative, and each row
/// has 16 of the first kind, so the weights are exact.
TEST_F(TileShapes, AttendWithTwoWarpgroupsOn64Rows) {
  constexpr int m = 50, keys = 160, dim = 192, v_dim = 128;
  const Matrix random = sample(keys, dim);
  const auto matches = [](int i, int k) { return k % 10 == i % 10; };
  const Matrix kv(keys, dim,
                  [&](int k, int j) { return j < v_dim ? random(k, j) : j - v_dim == k % 10; });
  const Matrix q(m, dim,
                 [&](int i, int j) { return j >= v_dim && j - v_dim != i % 10 ? -512 : 0; });
  const auto body = [&] {
    const Tile queries = input(q, bf16);
    const Global KV = global(kv, bf16);
    const auto step = [&](const Columns &range, const Tile &acc, OnlineSoftmax softmax) {
      const Tile k = load(KV, range, {0, dim});
      const auto [p, rescale] = softmax.step(range.mask(dot(queries, transpose(k)), -INFINITY));
      return std::tuple{dot(cast(p, bf16), slice(k, 0, 0, 64, v_dim), acc * rescale), softmax};
    };
    const auto [acc, softmax] =
        loop(tiles(keys, 64), std::tuple{zeros(m, v_dim), OnlineSoftmax(m)}, step);
    expect(acc / softmax.finish().sum,
           {m, v_dim, [&](int i, int j) {
              return sum_of(keys, [&](int k) { return matches(i, k) ? kv(k, j) / 16 : 0; });
            }});
  };
  for (const char *stages : {"stages=3", "stages=1"})
    run(body, std::string("consumers=2,lag=1,ping_pong=1,") + stages);
  if (device().target() == "sm90")
    EXPECT_THAT(stage("remarks"), HasSubstr("lag=1 has no effect on this loop"));
}

TEST_F(TileShapes, KeepPaddingOutOfSoftmaxesScattersAndChecks) {
  const Fault never("padding", [](auto) { return "the padding was checked"; });
  const auto body = [&] {
    for (const int n : {1, 5}) {
      OnlineSoftmax softmax(3);
      softmax.step(zeros(3, n));
      expect(softmax.finish().sum, {3, 1, [&](int, int) { return n; }});
    }
    const Tile ones = tabulate({0, 3}, {0, 5}, [&](Int i, Int j) {
      return checked(1, i >= 3 || j >= 5, never.code(), {});
    });
    const auto first = [](auto...) { return 0; };
    scatter_add(output({1, 1, [](int, int) { return 15; }}, f32, 0), {0, 0, ones, {first, first}},
                ones);
  };
  run(body, "consumers=2");
}

/// Together the three loads, and the three products, need more than any block has.
TEST_F(TileShapes, ReuseMemoryToFit) {
  const Matrix a = sample(64, 192, 1), b = sample(192, 192, 2), ab = a * b;
  run([&] {
    const Tile left = input(a, bf16);
    for (int copy = 0; copy < 3; ++copy)
      expect(dot(left, input(b, bf16)), ab);
  });
  EXPECT_THAT(stage("remarks"), HasSubstr("shares its shared memory"));
}

TEST_F(TileShapes, GatherShortRunsInALoop) {
  constexpr int count = 150;
  const Matrix pool = sample(200, 80), q = sample(64, 80, 1);
  const auto body = [&](int run) {
    const auto place = [&](auto row) { return row / run * 7 % (200 / run) * run + row % run; };
    const Matrix keys(count, 80, [&](int k, int j) { return pool(place(k), j); });
    const Global Pool = global(pool, bf16);
    const Tile queries = input(q, bf16);
    const auto find = [&](const Int &row) { return Pool.rows(place(row), min(count - row, run)); };
    const auto step = [&](const Columns &range, const Tile &acc) {
      const Tile scores = dot(queries, transpose(load_runs(find, range, run, {0, 80})));
      return dot(cast(scores, bf16), load_runs(find, range, run, {0, 80}), acc);
    };
    expect(loop(tiles(count, run == 1 ? 112 : 48), zeros(64, 80), step),
           q * transpose(keys) * keys);
  };
  run([&] { body(4); }, "stages=1");
  run([&] { body(1); }, "lag=1");
  EXPECT_THAT(stage("ptx"), HasSubstr("cp.async.cg"));
}

TEST_F(TileShapes, ReportSlicesAndJoinsThatDoNotFit) {
  const auto cut = [] { slice(zeros(4, 4), 2, 0, 3, 4); };
  const auto join = [] { join_rows(zeros(4, 4), zeros(4, 5)); };
  EXPECT_THAT([&] { run(cut); }, throws(ErrorKind::trace, line(-2), "not within a tile of 4x4"));
  EXPECT_THAT([&] { run(join); }, throws(ErrorKind::trace, line(-2), "equally many columns"));
}

} // namespace
} // namespace kiln::test
