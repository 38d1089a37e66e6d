// Tiles and orders of tokens that follow from the mask, and the view that loads and stores them.

#include "gradients.h"
#include "random_variant.h"

#include <kiln/explain.h>
#include <kiln/loops.h>

namespace kiln::test {
namespace {

TEST(Boxes, LoadAndStoreTheirPlaces) {
  constexpr int m = 128, dim = 64, rows = 5 * 3 * 6 + 2, places = 8 * 3 * 8;
  const Boxes order{{dynamic, 3, 6}, {4, 1, 4}};
  const Global X("x", DType::f16, {dynamic, dynamic, dim}), Y("y", DType::f16, {2, dynamic, dim});
  const Global Listed("listed", DType::f16, {2, dynamic, dim});
  const Kernel kernel("boxes", [&] {
    work_loop({(X[0].in_boxes(order).extent(0) + (m - 1)) / m, 2}, 1, [&](Int tile, Int b) {
      const Tile x = load(X[b].in_boxes(order), {tile * m, m}, {0, dim});
      store(Listed[b], tile * m, 0, x);
      store(Y[b].in_boxes(order), tile * m + 5, 0, x + 1000); // The row is rounded down.
    });
  });
  Memory memory;
  const Tensor x = memory.input(
      DType::f16, {1, rows, dim}, [](const Dims &i) { return i[1] + 1; }, Layout::padded);
  const Tensor y = memory.input(DType::f16, {2, rows, dim}, all(-1), Layout::padded);
  const Tensor listed = memory.output(DType::f16, {2, places, dim});
  kernel.launch({X = x, Y = y, Listed = listed});

  std::vector<float> wanted_list, wanted_y;
  for (const int layers : {0, 4})
    for (const int line : {0, 1, 2})
      for (const int columns : {0, 4})
        for (int layer = layers; layer < layers + 4; ++layer)
          for (int column = columns; column < columns + 4; ++column)
            wanted_list.insert(wanted_list.end(), dim,
                               layer < 5 && column < 6 ? layer * 18 + line * 6 + column + 1 : 0);
  wanted_list.resize(2 * places * dim); // `x` has no second matrix.
  for (const int b : {0, 1})
    for (int row = 0; row < rows; ++row)
      wanted_y.insert(wanted_y.end(), dim, row >= 90 ? -1 : b == 0 ? row + 1001 : 1000);
  EXPECT_EQ(memory.values(listed), wanted_list);
  EXPECT_EQ(memory.values(y), wanted_y);
}

TEST(Boxes, RefuseWhatTheyCannotDescribe) {
  const Global X("x", DType::f16, {dynamic, 64});
  const auto refuses = [](const char *words) { return throws(ErrorKind::trace, words); };
  EXPECT_THAT([&] { X.in_boxes({{8, 8}, {8, 8}}); }, refuses("first extent is `dynamic`"));
  EXPECT_THAT([&] { X.in_boxes({{dynamic, 0}, {8, 8}}); }, refuses("unlike [-1, 0]"));
  for (const Dims &box : {Dims{8, 8}, {1, 1, 8, 6}, {2, 2, 2, 2}, {1, 1, 2, 2}, {1, 2, 16, 16}})
    EXPECT_THAT([&] { X.in_boxes({{dynamic, 8, 8, 8}, box}); }, refuses("a box has a power"));
  EXPECT_THAT([&] { X.in_boxes({{dynamic, 8}, {8, 8}}).rows(0, 1); }, refuses("not in boxes"));
}

Explanation explain_square(const Mask &mask, int64_t length, const Bindings &bindings = {},
                           const AttentionOptions &options = {}) {
  const Tensor x(nullptr, DType::bf16, {1, 2, length, 128});
  return explain(Attention({mask}, options), {.q = x, .k = x, .v = x, .out = x}, bindings);
}

Mask every_fourth() {
  return [](const Position &p) { return abs(p.q - p.k) % 4 == 0; };
}

TEST(Orders, AreChosenWhereTheySaveWork) {
  const Mask image = masks::neighbourhood({{8, 1}, {512, 3}});
  const Explanation boxes = explain_square(image, 4096);
  const Explanation stored = explain_square(image, 4096, {}, {.schedule = {{"order", 0}}});
  EXPECT_THAT(boxes.order, testing::EndsWith("in a grid of 8 x 512"));
  EXPECT_EQ(stored.order, "as stored");
  EXPECT_GT(boxes.useful, 1.3 * stored.useful);

  const Explanation classes = explain_square(every_fourth(), 2048);
  EXPECT_THAT(classes.order, testing::EndsWith(" x 1 in a grid of 512 x 4"));
  EXPECT_EQ(classes.useful, 1);
  EXPECT_EQ(classes.partial, 0);
  EXPECT_EQ(explain_square(every_fourth(), 2047).order, "as stored");
  EXPECT_EQ(explain_square(masks::chunked(512, masks::causal()), 2048).order, "as stored");
}

TEST(Orders, FollowScalars) {
  const Scalar<int> reach("reach");
  const Tensor x(nullptr, DType::bf16, {1, 1, 4096, 128});
  const Attention attention({masks::dilated(reach, 4)});
  const auto order_at = [&](int value) {
    return explain(attention, {.q = x, .k = x, .v = x, .out = x}, {reach = value}).order;
  };
  EXPECT_EQ(order_at(4), "as stored");
  EXPECT_NE(order_at(2000), "as stored");
  EXPECT_EQ(order_at(4), "as stored");
}

TEST(Orders, NarrowTilesForNarrowStripes) {
  const Explanation found = explain_square([](Position p) { return p.k / 64 % 2 == 0; }, 4000);
  EXPECT_EQ(found.order, "as stored");
  EXPECT_EQ(found.tile_k, 64);
  EXPECT_EQ(found.partial, 0);
}

TEST(Orders, NeverReachIntoHiddenBlocks) {
  const Scalar<int> end("end");
  const Mask mask = every_fourth() && [&](const Position &p) { return p.k < end; };
  EXPECT_NE(explain_square(mask, 2048, {end = 1921}).order, "as stored");
  EXPECT_EQ(explain_square(mask, 2048, {end = 1920}).order, "as stored");
  const Table<int, 1> ends("ends");
  const int padded = 1920;
  EXPECT_EQ(
      explain_square(every_fourth() && masks::padding(ends), 2048, {ends = Tensor(&padded, {1})})
          .order,
      "as stored");
}

TEST(Orders, VisitTheTilesThatAreExplained) {
  REQUIRE_EMULATOR("it counts the work");
  const Attention attention({masks::dilated(600, 4)});
  Call call({.q_len = 1024, .dim = 16});
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(attention));
  const Explanation found = explain(attention, call.arguments);
  EXPECT_NE(found.order, "as stored");
  EXPECT_EQ(found.visited, tiles_visited(attention.kernel(call.arguments), call.problem));
}

AttentionOptions with_order(int number) {
  return {.schedule = {{"order", number}, {"polynomial_exp", 0}},
          .backward_schedule = {{"order", number}}};
}

TEST(Orders, GiveRightGradients) {
  const Attention attention({masks::neighbourhood({{4, 1}, {8, 1}, {8, 2}})}, with_order(1));
  Call call({.heads = 2, .kv_heads = 1, .q_len = 256, .dim = 128, .layout = Layout::tokens_major});
  call.arguments.dropout = {0.25, 1};
  EXPECT_TRUE(Gradients(call).are_right(attention));
  EXPECT_TRUE(call.holds_result_of(attention.variant()));
}

TEST(Orders, GiveRightGradientsAcrossGaps) {
  const Table<float, 2> bias("bias");
  const Score relative = [&](Float s, Position p) {
    return s + bias(p.q / 13 - p.k / 13 + 10, p.q % 13 - p.k % 13 + 12);
  };
  AttentionOptions options = with_order(2);
  options.backward_schedule.set("plan_bits", 0);
  const Attention attention({masks::neighbourhood({{11, 2}, {13, 2}}), relative}, options);
  Call call({.batch = 2, .q_len = 11 * 13, .dim = 16, .layout = Layout::padded});
  const std::vector<Binding> bindings{
      bias = call.memory.input(DType::f32, {21, 25}, call.memory.normal())};
  EXPECT_TRUE(Gradients(call, bindings).are_right(attention, bindings));
  EXPECT_TRUE(call.holds_result_of(attention.variant(), bindings));
}

TEST(BlockMaps, AreReadLessOftenWithDivisionsFolded) {
  REQUIRE_EMULATOR("it counts the traffic");
  const Table<bool, 4> map("map");
  const Mask mask = masks::block_sparse(64, map);
  Call call({.q_len = 300, .dim = 16});
  const std::vector<Binding> bindings{
      map = call.memory.input(DType::boolean, {1, 1, 5, 5}, call.memory.coin(0.5))};
  const auto bytes_read = [&](const Schedule &schedule) {
    reset_emulator_counters();
    EXPECT_TRUE(call.is_right(Attention({mask}, {.schedule = schedule}), bindings));
    return emulator_counters().tensors.at("map").bytes_read;
  };
  EXPECT_LT(bytes_read({}), bytes_read({{"fold_divisions", 0}}));
}

TEST(BlockMaps, GetTilesOfOneBlockOfQueries) {
  const Table<bool, 4> map("map");
  const Table<int, 4> lists("lists");
  const Table<bool, 1> keep("keep");
  const Tensor x(nullptr, DType::bf16, {1, 1, 4096, 128});
  const auto rows_under = [&](const Mask &mask) {
    const Kernel kernel = Attention({mask}).kernel({.q = x, .k = x, .v = x, .out = x});
    return *kernel.schedule().get("tile_m");
  };
  const int usual = rows_under(masks::block_sparse(128, map));
  const int small = device().target() == "sm90" ? 64 : usual;
  EXPECT_EQ(rows_under(masks::block_sparse(64, map)), small);
  EXPECT_EQ(rows_under(masks::block_lists(32, lists, 8)), small);
  EXPECT_EQ(rows_under([&](const Position &p) { return keep(p.q / 64) && keep(p.k / 64); }), usual);
}

/// A mask of the coordinates in a grid with these inner extents, which a seed determines.
Bool draw_grid_mask(int seed, const Position &p, const std::vector<int> &extents) {
  Dice dice(seed);
  Bool sees = true;
  for (int64_t step = 1; const int extent : extents) {
    const Int q = p.q_pos / step % extent, k = p.k / step % extent;
    const std::array conditions{abs(q - k) <= 1, q == k, k <= q + p.h, q != k + 1,
                                (p.q / step - p.k / step) % extent == 0};
    sees = sees && conditions.at(dice.between(0, conditions.size() - 1));
    step *= extent;
  }
  return sees;
}

class RandomOrders : public testing::TestWithParam<int> {};

// With all scores 0, a row's LSE counts its visible keys.
TEST_P(RandomOrders, MatchBruteForce) {
  const int seed = GetParam();
  Dice dice(seed);
  std::vector<int> extents;
  int length = 1;
  while (length < 24)
    length *= extents.emplace_back(seed % 2 == 0 ? 1 << dice.between(1, 4) : dice.between(2, 11));
  length *= 200 / length + 2;
  const Parameters parameters;
  const Mask mask = [&](const Position &p) {
    const Bool on_grid = draw_grid_mask(seed, p, extents);
    return seed % 3 == 0 ? on_grid : on_grid ^ Generator(seed, p, parameters).condition(0);
  };
  AttentionOptions options = with_order(dice.between(1, 100));
  if (seed % 4 == 3)
    options.schedule.set("tile_n", 16 * dice.between(1, 6));
  const Attention attention({mask}, options);
  Call call({.batch = 2, .heads = 2, .q_len = length, .dim = 16, .layout = Layout(seed % 3)});
  Memory &memory = call.memory;
  const std::vector<Binding> bindings = parameters.draw(memory, dice, length);
  memory.refill(call.arguments.q, all(0));
  ASSERT_TRUE(call.is_right(attention, bindings));
  EXPECT_NE(explain(attention, call.arguments, memory.on_host(bindings)).order, "as stored");
  const std::vector<float> lse = call.lse();
  EXPECT_THAT(std::vector<double>(lse.begin(), lse.end()),
              testing::Pointwise(
                  testing::DoubleNear(2e-5),
                  reference::attention({mask}, call.on_host(), memory.on_host(bindings)).lse));
  if (seed % 8 >= 6) {
    memory.refill(call.arguments.q, memory.normal());
    EXPECT_TRUE(Gradients(call).are_right(attention, bindings));
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomOrders, seeds(6), testing::PrintToStringParamName());

} // namespace
} // namespace kiln::test
