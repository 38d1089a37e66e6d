// Loops whose ops run for different tiles in one round.

#include "matrix.h"

#include <kiln/faults.h>

namespace kiln::test {
namespace {

class Pipelining : public TileTest {
protected:
  static constexpr int width = 32, dim = 64;

  /// Work item i adds up `step` over i tiles, so that some end in the prologue or before it.
  void
  run_on_few_tiles(const Matrix &q, const Matrix &keys,
                   const std::function<Tile(const Tile &, const Columns &, const Tile &)> &step,
                   const std::string &schedule) {
    const int items = keys.rows / width + 1;
    const Matrix scores = q * transpose(keys);
    const Matrix sums(items * q.rows, dim, [&](int i, int j) {
      return sum_of(i / q.rows * width, [&](int k) { return scores(i % q.rows, k) * keys(k, j); });
    });
    const auto body = [&](const Int &item) {
      const Tile queries = input(q, DType::f16);
      const auto add = [&](const Columns &range, const Tile &acc) {
        return step(queries, range, acc);
      };
      store(output(sums), item * q.rows, 0,
            loop(tiles(item * width, width), zeros(q.rows, dim), add));
    };
    run_items(items, body, schedule);
  }

  /// Ampere's consumers load for themselves, and so have no stages.
  static bool has_stages() { return device().target() == "sm90" || device().target() == "sm100"; }
  bool is_declined() const { return stage("remarks").find("has no effect") != std::string::npos; }
};

TEST_F(Pipelining, KeepsASlotForTheLaggingDot) {
  const Matrix q = sample(128, dim, 1), keys = sample(4 * width, dim);
  const auto step = [&](const Tile &queries, const Columns &range, const Tile &acc) {
    const Tile k = load(global(keys, DType::f16), range, {0, dim});
    return dot(cast(dot(queries, transpose(k)), DType::f16), k, acc);
  };
  run_on_few_tiles(q, keys, step, "lag=1,stages=2,ping_pong=1");
  EXPECT_FALSE(is_declined());
  run_on_few_tiles(q, keys, step, "lag=1,stages=1");
  EXPECT_EQ(is_declined(), has_stages());
}

/// The values are computed, and on sm90 two warpgroups also share the weights' 64 rows.
TEST_F(Pipelining, KeepsExchangedOperandsForTheLaggingDot) {
  const Matrix q = sample(64, dim, 1), keys = sample(4 * width, dim);
  const auto step = [&](const Tile &queries, const Columns &range, const Tile &acc) {
    const Tile k = load(global(keys, DType::f16), range, {0, dim});
    const Tile v = cast(load(global(keys, DType::f32), range, {0, dim}), DType::f16);
    return dot(cast(dot(queries, transpose(k)), DType::f16), v, acc);
  };
  run_on_few_tiles(q, keys, step, "lag=1,consumers=2,ping_pong=1");
  EXPECT_FALSE(is_declined());
}

TEST_F(Pipelining, LooksUpRowsAheadButChecksOnlyThoseThatItLoads) {
  if (!has_stages())
    GTEST_SKIP() << "needs sm90 or sm100";
  const Fault past_end("past_end", [](auto) { return "a tile that does not exist was checked"; });
  const Matrix q = sample(64, dim, 1), pool = sample(3 * width, dim);
  const Table<int32_t, 1> places("places");
  for (const auto &[run, schedule] :
       {std::pair{1, "early_lookups=1"}, {8, "early_lookups=1,lag=1"}}) {
    const auto place = [&](int64_t row) { return (pool.rows - run - row / run * run) + row % run; };
    const Matrix keys(pool.rows, dim, [&](int k, int j) { return pool(place(k), j); });
    const Tensor table = memory.input(DType::i32, {keys.rows + width}, [&](const Dims &i) {
      return i[0] < keys.rows ? place(i[0]) : -1;
    });
    const auto step = [&](const Tile &queries, const Columns &range, const Tile &acc) {
      const Global Pool = global(pool, DType::f16);
      bind(places = table);
      const auto find = [&](const Int &row) {
        // Spare lanes find rows past the range.
        const Bool is_wrong = places(row) < 0 && row < range.first + width;
        return Pool.rows(checked(places(row), is_wrong, past_end.code(), {}), run);
      };
      const Tile scores = dot(queries, transpose(load_runs(find, range, run, {0, dim})));
      return dot(cast(scores, DType::f16), load_runs(find, range, run, {0, dim}), acc);
    };
    run_on_few_tiles(q, keys, step, schedule);
    EXPECT_NO_THROW(kiln::check());
    EXPECT_THAT(stage("assign-stages"), testing::HasSubstr("stage = -1"));
  }
}

TEST(SharedTensorMemory, HoldsTheWeightsInTheScoresColumns) {
  if (device().target() != "sm100")
    GTEST_SKIP() << "needs sm100";
  // The first queries see no tile, the next ones one, and the last three.
  for (const char *options : {"lag=0", "lag=1", "lag=2,correction=1", "tile_m=512,pair=1"}) {
    const Attention attention({masks::causal()},
                              {.schedule = Schedule::parse(options).set("tile_n", 128)});
    EXPECT_TRUE(is_right(attention, {.heads = 1, .q_len = 700, .k_len = 300, .dim = 128}))
        << options;
  }
}

} // namespace
} // namespace kiln::test
