// Calls whose work the device divides, and the plans that they share.

#include "serving_call.h"

namespace kiln::test {
namespace {

/// One long sequence among short and empty ones, with a prefill if `prompt` is large.
Batch skewed_step(int64_t prompt = 1) {
  return {.q_lens = {1, prompt, 0, 3, 1}, .k_lens = {1500, 330, 20, 140, 0}, .keys = Keys::paged};
}

uint64_t bytes_of_parts() { return emulator_counters().tensors["part_out"].bytes_written; }

TEST(ServingPlans, OnlyTheLongSequenceIsSplit) {
  for (const int64_t prompt : {1, 170}) {
    Batch batch = skewed_step(prompt);
    batch.k_lens[0] = 2500;
    ServingCall call(batch);
    call.add_sinks();
    reset_emulator_counters();
    EXPECT_TRUE(call.is_right(Attention({masks::causal()})));
    // The other sequences have many more queries than its one.
    const uint64_t one_query = batch.heads * batch.v_dim * sizeof(float);
    if (device().is_emulator())
      EXPECT_THAT(bytes_of_parts(), testing::AnyOf(2 * one_query, 3 * one_query, 6 * one_query));
  }
}

TEST(ServingPlans, ALongCacheInAPlainBatchIsSplitByItsLength) {
  ServingCall call({.q_lens = {2, 2, 2},
                    .k_lens = {30, 2100, 0},
                    .queries = Queries::plain,
                    .keys = Keys::lengths});
  reset_emulator_counters();
  EXPECT_TRUE(call.is_right(Attention({masks::causal()})));
  if (device().is_emulator())
    EXPECT_GT(bytes_of_parts(), 0);
}

TEST(ServingPlans, ManyQueriesAreMergedInRunsThatCrossHeads) {
  // The first sequence's 96 queries are one run and a half.
  ServingCall call({.q_lens = {3, 63, 0},
                    .k_lens = {5000, 63, 9},
                    .keys = Keys::paged,
                    .heads = 32,
                    .kv_heads = 1,
                    .dim = 16,
                    .v_dim = 136});
  call.add_sinks();
  reset_emulator_counters();
  EXPECT_TRUE(call.is_right(Attention({masks::causal()})));
  if (device().is_emulator())
    EXPECT_GE(bytes_of_parts(), 2 * 96 * 136 * sizeof(float));
}

TEST(ServingPlans, SplitsDivideTheVisibleKeys) {
  const Attention attention({masks::streaming(128, 384)}, {.splits = 4});
  Call call({.q_len = 1, .k_len = 4096});
  EXPECT_TRUE(call.is_right(attention));
  const Kernel kernel = attention.kernel(call.arguments);
  const Tensor lse = call.memory.output(DType::f32, {4, 1, 1});
  kernel.launch({{"q", call.arguments.q},
                 {"k", call.arguments.k},
                 {"v", call.arguments.v},
                 {"out", call.arguments.out},
                 {"lse", call.memory.output(DType::f32, {1, 1, 1, 1})},
                 {"softmax_scale", 0.125},
                 {"split_count", int64_t{4}},
                 {"part_out", call.memory.output(DType::f32, {4, 1, 64})},
                 {"part_lse", lse},
                 {"part_weight", call.memory.output(DType::f32, {4, 1, 1})}});
  // 128 normal scores have an LSE near log(128) + 1/2.
  EXPECT_THAT(call.memory.values(lse), testing::Each(testing::FloatNear(5.35F, 0.5F)));
}

TEST(ServingPlans, OneServesLayersThatDifferAndIsRenewedInPlace) {
  const Attention attention({masks::causal()});
  ServingCall call(skewed_step());
  const Plan plan = attention.plan(call.arguments, {}, nullptr, PlanScope::work);
  const auto follows_plan = [&] {
    call.poison_outputs();
    attention.forward(plan, call.arguments);
    return call.holds_result_of(attention.variant());
  };
  reset_emulator_counters();
  EXPECT_TRUE(follows_plan());
  if (device().is_emulator())
    EXPECT_EQ(emulator_counters().launches, 2);
  call.add_sinks();
  EXPECT_TRUE(follows_plan());

  call.set(call.arguments.sequences.k_lengths, {7, 300, 20, 140, 0});
  EXPECT_THAT([&] { attention.forward(plan, call.arguments); }, records("renew the plan"));
  attention.renew(plan, call.arguments);
  EXPECT_TRUE(follows_plan());

  // A sequence that had no queries has no work item that could notice.
  call.set(call.arguments.sequences.q_offsets, {0, 1, 2, 3, 6, 7});
  EXPECT_THAT([&] { attention.forward(plan, call.arguments); }, records("renew the plan"));
  attention.renew(plan, call.arguments);
  EXPECT_TRUE(follows_plan());
}

TEST(ServingPlans, OtherShapesAreRefusedAndLeaveThePlanWhole) {
  const Attention attention({masks::causal()});
  ServingCall call(skewed_step());
  const Plan plan = attention.plan(call.arguments, {}, nullptr, PlanScope::work);
  for (const int64_t prompt : {2, 40}) {
    const ServingCall other(skewed_step(prompt));
    EXPECT_THAT([&] { attention.forward(plan, other.arguments); },
                throws(argument, "plan was made"));
    EXPECT_THAT([&] { attention.renew(plan, other.arguments); }, throws(argument, "plan was made"));
  }
  attention.forward(plan, call.arguments);
  EXPECT_TRUE(call.holds_result_of(attention.variant()));
}

TEST(ServingPlans, AnEmptyBatchHasAnEmptyPlan) {
  const Attention attention({masks::causal()}, {.batch_invariant = true});
  const Call call({.batch = 0, .q_len = 1});
  EXPECT_EQ(attention.plan(call.arguments, {}, nullptr, PlanScope::work).bytes(), 0);
}

TEST(ServingPlans, OneOfTheWorkAloneFollowsAMasksTables) {
  const Table<bool, 2> map("map");
  const Attention attention({[&](const Position &p) { return map(p.b, p.k / 100); }});
  ServingCall call(skewed_step());
  const Tensor shown = call.memory.input(DType::boolean, {5, 15}, call.memory.coin(0.35));
  const Plan plan = attention.plan(call.arguments, {map = shown}, nullptr, PlanScope::work);
  call.memory.refill(shown, call.memory.coin(0.35));
  attention.forward(plan, call.arguments, {map = shown});
  EXPECT_TRUE(call.holds_result_of(attention.variant(), {map = shown}));
}

TEST(ServingPlans, ReservedMultiprocessorsGetNoBlock) {
  const Attention attention({masks::causal()});
  ServingCall call(skewed_step());
  EXPECT_EQ(reserve_multiprocessors(1000), 0);
  reset_emulator_counters();
  EXPECT_TRUE(call.is_right(attention));
  EXPECT_EQ(reserve_multiprocessors(0), 1000);
  if (device().is_emulator() && device().target() == "sm90")
    EXPECT_EQ(bytes_of_parts(), 0) << "the work was divided for more than one block";
  EXPECT_THAT([] { reserve_multiprocessors(-1); }, throws(argument, "cannot reserve -1"));
}

/// Holds runs of a whole prefill's tokens, each alone in pages, against that prefill's bits.
void expect_a_prefills_bits(const Attention &attention, Batch shape, int64_t queries, int64_t keys,
                            const std::vector<std::pair<int64_t, int64_t>> &runs) {
  Batch all = shape;
  std::tie(all.q_lens, all.k_lens) = std::tuple(std::vector{queries}, std::vector{keys});
  std::tie(all.queries, all.keys) = std::tuple(Queries::plain, Keys::plain);
  ServingCall whole(all);
  whole.add_sinks();
  EXPECT_TRUE(whole.is_right(attention));
  for (const auto &[first, count] : runs) {
    Batch batch = shape;
    batch.q_lens = {count};
    batch.k_lens = {keys - queries + first + count};
    batch.keys = Keys::paged;
    batch.q = [first, own = shape.q](const Dims &i) { return own({0, i[1], first + i[2], i[3]}); };
    ServingCall part(batch);
    part.arguments.sinks = whole.arguments.sinks;
    attention.forward(part.arguments);
    device().synchronize();
    for (const auto &[a, b] : {std::pair(whole.arguments.out, part.arguments.out),
                               std::pair(*whole.arguments.lse, *part.arguments.lse)})
      EXPECT_TRUE(whole.rows(a, first, count) == part.rows(b, 0, count)) << first;
  }
}

TEST(ServingPlans, BatchInvariantTokensAndChunksHaveAPrefillsBits) {
  expect_a_prefills_bits(Attention({masks::sliding_window(150)}, {.batch_invariant = true}), {},
                         300, 300, {{299, 1}, {171, 1}, {3, 1}, {165, 100}});
}

TEST(ServingPlans, ABatchInvariantDecodeIsSplitAndKeepsAPrefillsBits) {
  const Batch narrow{.heads = 2, .kv_heads = 1, .dim = 32};
  // The prefill's queries straddle the edge of a chunk, and the window hides the first one.
  for (const Mask &mask : {masks::causal(), masks::sliding_window(4000)}) {
    reset_emulator_counters();
    expect_a_prefills_bits(Attention({mask}, {.batch_invariant = true}), narrow, 70, 6170,
                           {{69, 1}, {2, 3}});
    if (device().is_emulator())
      EXPECT_GT(bytes_of_parts(), 0);
  }
}

TEST(ServingPlans, BatchInvarianceHoldsForWideHeadsAndE4m3) {
  const Attention attention({masks::causal()}, {.batch_invariant = true});
  for (const Batch &shape :
       {Batch{.heads = 1, .kv_heads = 1, .dim = 256}, Batch{.heads = 1, .kv_heads = 1, .dim = 512},
        Batch{.dtype = DType::e4m3, .scaling = Scaling::none}})
    expect_a_prefills_bits(attention, shape, 70, 140, {{69, 1}});
}

} // namespace
} // namespace kiln::test
