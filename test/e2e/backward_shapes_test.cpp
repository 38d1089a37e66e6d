// The backward pass over lengths, dtypes, head dims, head counts and strides.

#include "gradients.h"

namespace kiln::test {
namespace {

const Attention &shared_causal() {
  static const Attention attention({.mask = masks::causal()});
  return attention;
}

TEST(BackwardLengths, AroundATile) {
  for (const Attention &attention : {Attention(), shared_causal()})
    for (auto [q_len, k_len] :
         {std::pair{127, 127}, {128, 128}, {129, 129}, {1, 129}, {129, 2}, {63, 520}, {520, 65}})
      EXPECT_TRUE(has_right_gradients(attention, {.q_len = q_len, .k_len = k_len}));
}

TEST(BackwardLengths, EveryPairUpTo2048) {
  REQUIRE_GPU("too slow to emulate");
  const auto lengths = {1, 127, 129, 1000, 2048};
  for (const Attention &attention : {Attention(), shared_causal()})
    for (int dim : {64, 128, 256})
      for (int q_len : lengths)
        for (int k_len : lengths)
          EXPECT_TRUE(has_right_gradients(attention, {.q_len = q_len, .k_len = k_len, .dim = dim}));
}

TEST(BackwardLengths, Long) {
  REQUIRE_GPU("too slow to emulate");
  EXPECT_TRUE(has_right_gradients(shared_causal(), {.q_len = 5001}));
  EXPECT_TRUE(has_right_gradients(Attention(), {.heads = 1, .q_len = 131072, .k_len = 200}));
  EXPECT_TRUE(has_right_gradients(Attention(), {.heads = 1, .q_len = 200, .k_len = 131072}));
}

/// Here dQ has a kernel of its own, but the workspace that is asked for does not shrink.
TEST(BackwardLengths, ManyQueriesOfFewKeys) {
  REQUIRE_GPU("too slow to emulate");
  const Attention &attention = shared_causal();
  const auto check = [&](int64_t batch) {
    Call call({.batch = batch, .heads = 8, .q_len = 500, .dim = 128});
    Gradients gradients(call);
    EXPECT_TRUE(gradients.are_right(attention));
    return attention.workspace_bytes(call.arguments, gradients.arguments);
  };
  EXPECT_GT(check(17), check(16));
}

/// This needs the most shared memory, of which sm86 has the least.
TEST(BackwardHeadDims, TheWidestWithAScoreFunction) {
  const Attention attention({.score = scores::soft_cap(3)});
  Call call({.q_len = 150, .dim = 256});
  EXPECT_TRUE(call.is_right(attention));
  EXPECT_TRUE(Gradients(call).are_right(attention));
}

/// And this the most registers.
TEST(BackwardHeadDims, WithADerivativeAndDropout) {
  Call call({.q_len = 100, .dim = 128});
  call.arguments.dropout = {0.2F, 3};
  for (bool deterministic : {false, true})
    EXPECT_TRUE(Gradients(call).are_right(
        Attention({.score = scores::soft_cap(3)}, {.deterministic = deterministic})));
}

TEST(BackwardHeadDims, AtEachWidthOfSchedule) {
  EXPECT_TRUE(has_right_gradients(shared_causal(), {.q_len = 150, .dim = 128}));
  for (bool deterministic : {false, true})
    EXPECT_TRUE(has_right_gradients(Attention({}, {.deterministic = deterministic}),
                                    {.q_len = 150, .dim = 256, .dtype = DType::f16}));
}

TEST(BackwardHeadDims, WithAnotherForV) {
  EXPECT_TRUE(has_right_gradients(
      Attention(), {.q_len = 70, .k_len = 150, .dim = 8, .v_dim = 248, .dtype = DType::f16}));
  EXPECT_TRUE(
      has_right_gradients(shared_causal(), {.q_len = 70, .k_len = 150, .dim = 192, .v_dim = 120}));
}

TEST(BackwardHeadDims, InTwoPieces) {
  EXPECT_TRUE(has_right_gradients(
      shared_causal(), {.heads = 2, .kv_heads = 1, .q_len = 70, .k_len = 135, .dim = 512}));
}

/// Each piece has the whole of dS, which must reach the table once. The last piece is narrower.
TEST(BackwardHeadDims, InPiecesWithATableAndLargeScores) {
  const Table<float, 1> bias("bias");
  const Score filled = [&](const Float &s, const Position &p) {
    return select(p.q < 3, -1e9F, s + bias(p.k));
  };
  Call call({.q_len = 70, .dim = 328, .v_dim = 24});
  const Binding biases = bias = call.memory.input(DType::f32, {70}, call.memory.normal());
  const Attention attention({.score = filled}, {.backward_schedule = {{"split", 0}}});
  EXPECT_TRUE(Gradients(call, {biases}).are_right(attention, {biases}));
}

class BackwardEveryHeadDim : public testing::TestWithParam<int> {};

/// Over the suite, K and V take every head dim together, and many apart.
TEST_P(BackwardEveryHeadDim, IsAccurate) {
  REQUIRE_GPU("too slow to emulate");
  const int dim = GetParam();
  EXPECT_TRUE(has_right_gradients(shared_causal(), {.heads = 2, .q_len = 700, .dim = dim}));
  EXPECT_TRUE(
      has_right_gradients(Attention(), {.q_len = 270,
                                        .k_len = 400,
                                        .dim = dim,
                                        .v_dim = (dim * 5 + 16) % (dim > 256 ? 512 : 256) + 8,
                                        .dtype = DType::f16}));
}

INSTANTIATE_TEST_SUITE_P(, BackwardEveryHeadDim, testing::Range(8, 513, 8),
                         testing::PrintToStringParamName());

TEST(BackwardHeads, SumOverTheirGroup) {
  EXPECT_TRUE(has_right_gradients(
      shared_causal(), {.batch = 2, .heads = 6, .kv_heads = 2, .q_len = 50, .k_len = 140}));
}

/// The heads of a group see different tiles of their keys, and one sees none.
TEST(BackwardHeads, OfOneGroupHaveTheirOwnMasksAndScores) {
  const Table<int32_t, 1> reach("reach");
  const Table<float, 1> slope("slope");
  Call call({.heads = 6, .kv_heads = 2, .q_len = 140, .k_len = 270});
  const Binding slopes = slope =
      call.memory.input(DType::f32, {6}, [](const Dims &i) { return std::exp2(-3 - i[0]); });
  const Binding reaches = reach =
      call.memory.input(DType::i32, {6}, [](const Dims &i) { return i[0] * 2 % 5 * 60; });
  for (const Mask &mask :
       {Mask([](const Position &p) { return p.k <= p.q_pos && p.q_pos - p.k < 50 * p.h; }),
        Mask([&](const Position &p) { return p.k < reach(p.h); })})
    EXPECT_TRUE(Gradients(call, {slopes})
                    .are_right(Attention({mask, scores::alibi(slope)}), {slopes, reaches}));
}

TEST(BackwardHeads, OutnumberTheMultiprocessors) {
  REQUIRE_GPU("every other test outnumbers the emulator's");
  for (const Attention &attention : {Attention(), shared_causal()})
    EXPECT_TRUE(has_right_gradients(
        attention, {.batch = 3, .heads = 14, .kv_heads = 7, .q_len = 1500, .dim = 128}));
}

TEST(BackwardStrides, MayPutTokensFirstOrLeaveGaps) {
  for (Layout layout : {Layout::tokens_major, Layout::padded}) {
    Call call({.batch = 2, .heads = 2, .q_len = 70, .k_len = 135, .layout = layout});
    Gradients gradients(call);
    gradients.add_dlse();
    EXPECT_TRUE(gradients.are_right(shared_causal()));
  }
}

TEST(BackwardStrides, NeedNotBeThoseOfTheForward) {
  Call call({.batch = 2, .heads = 2, .q_len = 70});
  Gradients gradients(call);
  GradientArguments &given = gradients.arguments;
  given.dout = Tensor(given.dout.data(), DType::bf16, given.dout.shape(), {0, 0, 64, 1});
  const Tensor dqkv = call.memory.output(DType::bf16, {2, 6, 70, 64}, Layout::tokens_major);
  given.dq = dqkv.sliced(1, 0, 2);
  given.dk = dqkv.sliced(1, 2, 2);
  given.dv = dqkv.sliced(1, 4, 2);
  gradients.compute(shared_causal());
  EXPECT_TRUE(call.memory.is_written_exactly(dqkv));
  EXPECT_TRUE(gradients.are_accurate(shared_causal().variant()));
}

TEST(BackwardScale, MayHaveAnySignAndBeLarge) {
  Call call({.q_len = 130});
  for (float scale : {0.0F, -0.2F, 30.0F}) { // At 30, scores reach about 1e3.
    call.arguments.scale = scale;
    EXPECT_TRUE(Gradients(call).are_right(shared_causal())) << "scale " << scale;
  }
}

} // namespace
} // namespace kiln::test
