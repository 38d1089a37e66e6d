// The work and memory that kernels use, and plans.

#include "harness.h"

namespace kiln::test {
namespace {

TEST(Sparsity, AffineMasksVisitOnlyTheTilesTheyNeed) {
  REQUIRE_EMULATOR("it counts the work");
  for (const Mask &mask :
       {Mask(), masks::causal(), masks::sliding_window(200), masks::prefix_lm(300)}) {
    const Attention attention({.mask = mask});
    Call call({.q_len = 1000});
    reset_emulator_counters();
    ASSERT_TRUE(call.is_right(attention));
    const Kernel kernel = attention.kernel(call.arguments);
    // Tiles start at a range's own edge, so there may be fewer than on a fixed grid.
    EXPECT_LE(tiles_visited(kernel, call.problem), tiles_needed(kernel, mask, call.problem));
    EXPECT_EQ(emulator_counters().launches, 1);
    EXPECT_EQ(attention.plan(call.arguments).bytes(), 0);
  }
}

TEST(Sparsity, SkippedTilesAreNotLoaded) {
  REQUIRE_EMULATOR("it counts the traffic");
  Call call({.q_len = 1, .k_len = 4096});
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(Attention({.mask = masks::sliding_window(100)})));
  for (const char *tensor : {"k", "v"})
    EXPECT_THAT(emulator_counters().tensors.at(tensor).bytes_read,
                testing::AllOf(testing::Ge(100 * 64 * 2), testing::Le(512 * 64 * 2)));
}

TEST(Sparsity, NoMatrixOfScoresIsWritten) {
  REQUIRE_EMULATOR("it counts the traffic");
  constexpr uint64_t length = 1000, dim = 128;
  Call call({.q_len = length, .dim = dim});
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(Attention({.mask = masks::causal()})));
  const EmulatorCounters counters = emulator_counters();
  EXPECT_EQ(counters.tensors.at("out").bytes_written, length * dim * 2);
  EXPECT_EQ(counters.tensors.at("lse").bytes_written, length * 4);
  EXPECT_LT(counters.total.bytes_written, length * (dim * 2 + 4) + length);
}

class Plans : public testing::Test {
protected:
  std::vector<Binding> documents_of(Call &call, int64_t tokens) const {
    return {doc = call.memory.input(DType::i32, {1, call.problem.k_len},
                                    [=](const Dims &i) { return i[1] / tokens; })};
  }

  Table<int, 2> doc{"doc"};
  Attention attention{{.mask = masks::causal() && masks::documents(doc)}};
};

TEST_F(Plans, ServeManyLayers) {
  Call call({.heads = 2, .q_len = 400});
  const std::vector<Binding> bindings = documents_of(call, 150);
  const Plan plan = attention.plan(call.arguments, bindings);
  EXPECT_GT(plan.bytes(), 0);
  for (int layer = 0; layer < 2; ++layer) {
    call.memory.refill(call.arguments.q, call.memory.normal());
    call.poison_outputs();
    reset_emulator_counters();
    attention.forward(plan, call.arguments, bindings);
    EXPECT_EQ(emulator_counters().launches, device().is_emulator() ? 1 : 0);
    EXPECT_TRUE(call.holds_result_of(attention.variant(), bindings));
  }
}

TEST_F(Plans, ServeEveryDropoutSeed) {
  Call call({.q_len = 200});
  const std::vector<Binding> bindings = documents_of(call, 150);
  call.arguments.dropout = {0.25, 1};
  const Plan plan = attention.plan(call.arguments, bindings);
  call.arguments.dropout.seed = 2;
  attention.forward(plan, call.arguments, bindings);
  EXPECT_TRUE(call.holds_result_of(attention.variant(), bindings));
}

TEST_F(Plans, CoverManyTilesEachWay) {
  Call call({.q_len = 4500, .k_len = 8500, .dim = 16});
  const std::vector<Binding> bindings = documents_of(call, 333);
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(attention, bindings));
  if (device().is_emulator()) {
    const Kernel kernel = attention.kernel(call.arguments);
    EXPECT_EQ(tiles_visited(kernel, call.problem),
              tiles_needed(kernel, attention.variant().mask, call.problem, bindings));
  }
}

TEST_F(Plans, VisitTheSameTilesInEitherDirection) {
  // A scan takes 1,024 tiles at a time. The queries' documents are the first's and the last's.
  Call call({.batch = 2, .q_len = 200, .k_len = 17000, .dim = 16});
  const auto document = [](const Dims &i) { return (i[1] + 40 * i[0]) / 150 % 112; };
  const std::vector<Binding> bindings{doc = call.memory.input(DType::i32, {2, 17000}, document)};
  for (const int descending : {0, 1}) {
    const Attention scanning({.mask = masks::documents(doc)},
                             {.schedule = {{"descending", descending}, {"tile_n", 16}}});
    reset_emulator_counters();
    ASSERT_TRUE(call.is_right(scanning, bindings));
    if (const Kernel kernel = scanning.kernel(call.arguments); device().is_emulator())
      EXPECT_EQ(tiles_visited(kernel, call.problem),
                tiles_needed(kernel, scanning.variant().mask, call.problem, bindings));
  }
}

TEST_F(Plans, WithoutBitsVisitTheSameTiles) {
  // The keys fill more than one region. The queries' documents are the first's and the last's.
  const Attention searching({.mask = masks::documents(doc)},
                            {.schedule = {{"plan_bits", 0}, {"tile_n", 16}}});
  Call call({.batch = 2, .q_len = 200, .k_len = 17000, .dim = 16});
  const auto document = [](const Dims &i) { return (i[1] + 40 * i[0]) / 150 % 112; };
  const std::vector<Binding> bindings{doc = call.memory.input(DType::i32, {2, 17000}, document)};
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(searching, bindings));
  if (const Kernel kernel = searching.kernel(call.arguments); device().is_emulator())
    EXPECT_EQ(tiles_visited(kernel, call.problem),
              tiles_needed(kernel, searching.variant().mask, call.problem, bindings));
  EXPECT_LT(searching.plan(call.arguments, bindings).bytes(), 2 * 17000);
}

TEST_F(Plans, HaveNoBitsAtGreatLengths) {
  const auto bits_at = [&](int64_t length) {
    const Tensor x(nullptr, DType::bf16, {1, 1, length, 64});
    return attention.kernel({.q = x, .k = x, .v = x, .out = x}).schedule().get("plan_bits");
  };
  EXPECT_EQ(bits_at(1 << 21), std::nullopt);
  EXPECT_EQ(bits_at(1 << 24), 0);
}

TEST_F(Plans, RefuseOtherLengths) {
  Call planned({.q_len = 128, .k_len = 256});
  const std::vector<Binding> bindings = documents_of(planned, 100);
  const Plan plan = attention.plan(planned.arguments, bindings);
  const Call other({.q_len = 70}), few_queries({.q_len = 2});
  EXPECT_THAT([&] { attention.forward(plan, other.arguments, bindings); },
              throws(ErrorKind::argument, "plan", "[1, 1, 70, 64]"));
  EXPECT_THAT([&] { attention.forward(plan, few_queries.arguments, bindings); },
              throws(ErrorKind::argument, "plan", "another kernel"));
}

TEST_F(Plans, RefuseAnotherMask) {
  Call call({});
  const Plan plan = Attention({.mask = masks::causal()}).plan(call.arguments);
  EXPECT_THAT([&] { attention.forward(plan, call.arguments, documents_of(call, 9)); },
              throws(ErrorKind::argument, "plan", "another"));
}

TEST_F(Plans, TakeTwoBitsATileWhateverTheHeads) {
  const int64_t length = device().is_emulator() ? 8192 : 1048576;
  Call call({.q_len = 1, .k_len = 1, .dim = 8});
  // Planning reads no query, key or value, so one row stands in for all.
  for (Tensor *tensor : {&call.arguments.q, &call.arguments.k, &call.arguments.v})
    *tensor = Tensor(tensor->data(), DType::bf16, {1, 8, length, 8}, {0, 0, 0, 1});
  const Buffer out(device(), DType::bf16, {1, 8, length, 8});
  call.arguments.out = out;
  call.arguments.lse.reset();
  call.problem.k_len = length;

  const Schedule schedule = attention.kernel(call.arguments).schedule();
  const int64_t tiles =
      (length / *schedule.get("tile_m") + 1) * (length / *schedule.get("tile_n") + 1);
  EXPECT_LE(attention.plan(call.arguments, documents_of(call, 3000)).bytes(), tiles / 4 + length);
  device().synchronize();
}

} // namespace
} // namespace kiln::test
