// The reference judges `max_scores` wherever a call has them.

#include "serving_call.h"

namespace kiln::test {
namespace {

testing::AssertionResult gives_max_scores(const Attention &attention, Call &&call) {
  call.add_max_scores();
  return call.is_right(attention);
}

TEST(MaxScores, AreExactWhereTheSoftmaxKeepsAnOlderMaximum) {
  // Each tile's scores are a little above the last one's, and the sinks are above them all.
  Call call({.q_len = 330, .k_len = 300, .dim = 16});
  call.memory.refill(call.arguments.q, all(1));
  call.memory.refill(call.arguments.k,
                     [](const Dims &i) { return i[3] == 0 ? i[2] / 2 - 140 : 0; });
  call.arguments.scale = 1.0F / 64;
  call.arguments.lse.reset();
  call.add_sinks();
  call.add_max_scores();
  ASSERT_TRUE(call.is_right(Attention({.mask = masks::causal()})));

  std::vector<float> expected(30, -INFINITY);
  for (int key = 0; key < 300; ++key)
    expected.push_back((std::floor(static_cast<float>(key) / 2) - 140) / 64);
  EXPECT_EQ(call.memory.values(*call.arguments.max_scores), expected);
}

TEST(MaxScores, TheReferenceRefusesWrongOnes) {
  Call call({.q_len = 2, .k_len = 9, .dim = 16});
  call.add_max_scores();
  ASSERT_TRUE(call.is_right(Attention()));
  call.arguments.max_scores = call.arguments.lse;
  EXPECT_FALSE(call.holds_result_of({}));
}

TEST(MaxScores, FollowTheScoreFunctionThroughSplitsOfPackedHeads) {
  const Attention attention({masks::sliding_window(70), scores::soft_cap(2)}, {.splits = 3});
  EXPECT_TRUE(gives_max_scores(
      attention, Call({.batch = 2, .heads = 4, .kv_heads = 2, .q_len = 3, .k_len = 300})));
}

TEST(MaxScores, OfAServingStep) {
  REQUIRE_THOROUGH_RUN();
  const Batch batch{.q_lens = {1, 0, 70, 2},
                    .k_lens = {2500, 5, 90, 0},
                    .keys = Keys::paged,
                    .heads = 2,
                    .kv_heads = 1,
                    .dim = 16};
  for (const bool batch_invariant : {false, true})
    EXPECT_TRUE(gives_max_scores(Attention({masks::causal()}, {.batch_invariant = batch_invariant}),
                                 ServingCall(batch)));
}

TEST(MaxScores, OfWideHeads) {
  REQUIRE_THOROUGH_RUN();
  EXPECT_TRUE(gives_max_scores(Attention(), Call({.q_len = 5, .k_len = 100, .dim = 512})));
}

TEST(MaxScores, OfFloat8Products) {
  const Batch batch{.q_lens = {130},
                    .queries = Queries::plain,
                    .keys = Keys::plain,
                    .heads = 1,
                    .kv_heads = 1,
                    .dtype = DType::e4m3,
                    .scaling = Scaling::per_block,
                    .spare_rows = 0};
  EXPECT_TRUE(gives_max_scores(Attention(), ServingCall(batch)));
}

TEST(MaxScores, NeedTheShapeOfTheLse) {
  Call call({.q_len = 8});
  call.arguments.max_scores = call.memory.output(DType::f32, {1, 1, 7});
  EXPECT_THAT([&] { Attention().forward(call.arguments); },
              throws(argument, "'max_scores' must be [batch, heads, q_len]"));
}

} // namespace
} // namespace kiln::test
