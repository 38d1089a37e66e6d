// Inputs of the kinds that have broken the backward passes of attention libraries.

#include "gradients.h"

namespace kiln::test {
namespace {

using testing::Each;

TEST(BackwardEdgeCases, NanPastTheLengthsIsNeverSeen) {
  Call call({.heads = 2, .q_len = 5, .k_len = 32});
  Gradients gradients(call);
  gradients.add_dlse();
  AttentionArguments &forward = call.arguments;
  for (Tensor *tensor : {&forward.q, &forward.k, &forward.v, &forward.out, &*forward.lse,
                         &gradients.arguments.dout, &*gradients.arguments.dlse}) {
    Dims slots = tensor->shape();
    const int64_t length = std::exchange(slots[2], 128);
    const Filler cache = [=, normal = call.memory.normal()](const Dims &i) {
      return i[2] < length ? normal(i) : NAN;
    };
    *tensor = call.memory.input(tensor->dtype(), slots, cache).sliced(2, 0, length);
  }
  EXPECT_TRUE(gradients.are_right(Attention()));
}

TEST(BackwardEdgeCases, OutputsMayHoldNan) {
  const Table<float, 2> bias("bias");
  const Attention attention({masks::causal(), scores::relative_bias(bias, 200)});
  Call call({.heads = 2, .q_len = 70});
  call.add_sinks();
  const std::vector<Binding> tables{
      bias = call.memory.input(DType::f32, {2, 401}, call.memory.normal())};
  Gradients gradients(call, tables);
  attention.forward(call.arguments, tables);
  for (const Tensor &output : gradients.outputs())
    call.memory.refill(output, all(NAN));
  attention.backward(call.arguments, gradients.arguments, tables);
  EXPECT_TRUE(gradients.are_accurate(attention.variant(), tables));
}

TEST(BackwardEdgeCases, RowsThatSeeNothingGiveZeros) {
  const Attention attention({.mask = masks::causal()});
  for (int blind : {3, 200}) {
    Call call({.q_len = blind + 2, .k_len = 2});
    Gradients gradients(call);
    gradients.add_dlse();
    ASSERT_TRUE(gradients.are_right(attention));
    EXPECT_THAT(rows_of(gradients.dq(), 64, 0, blind), Each(0));
  }
}

/// Whole runs of work items are empty, whether they go by queries or by keys.
TEST(BackwardEdgeCases, KeysThatNothingSeesGiveZeros) {
  const Table<bool, 1> works("works");
  const Attention attention(
      {.mask = [&](const Position &p) { return works(p.q / 128) && works(p.k / 128); }});
  Call call({.heads = device().is_emulator() ? 1 : 40, .q_len = 1024});
  const Tensor flags =
      call.memory.input(DType::boolean, {8}, [](const Dims &i) { return i[0] % 4 == 3; });
  Gradients gradients(call);
  ASSERT_TRUE(gradients.are_right(attention, {works = flags}));
  for (const std::vector<float> &gradient : {gradients.dq(), gradients.dk(), gradients.dv()})
    EXPECT_THAT(rows_of(gradient, 64, 0, 3 * 128), Each(0));
}

TEST(BackwardEdgeCases, ASingleKeyPassesItsGradientToItsValue) {
  Call call({.batch = 24, .q_len = 1, .dim = 16, .dtype = DType::f16});
  Gradients gradients(call);
  for (const Tensor &tensor :
       {call.arguments.q, call.arguments.k, call.arguments.v, gradients.arguments.dout})
    call.memory.refill(tensor, call.memory.normal(3));
  ASSERT_TRUE(gradients.are_right(Attention()));
  EXPECT_EQ(gradients.dv(), call.memory.values(gradients.arguments.dout));
}

/// Dropout scales `out`, which then is no longer exactly the one value.
TEST(BackwardEdgeCases, ASingleKeyUnderDropoutPassesNothingToItsScore) {
  const Mask diagonal = masks::sliding_window(1);
  for (const Attention &attention :
       {Attention({diagonal}),
        Attention({diagonal, scores::soft_cap(3)}, {.deterministic = true})}) {
    Call call({.q_len = 100});
    call.arguments.dropout = {0.2F, 5};
    Gradients gradients(call);
    ASSERT_TRUE(gradients.are_right(attention));
    EXPECT_THAT(gradients.dq(), testing::Each(0));
    EXPECT_THAT(gradients.dk(), testing::Each(0));
  }
}

TEST(BackwardEdgeCases, FewKeysUnderDropoutMayHaveAnyShareOfTheWeight) {
  const Scalar<int> keys("keys");
  const Attention attention({masks::sliding_window(keys)});
  for (const int count : {2, 3}) {
    for (const float scale : {0.1F, 1.0F, 10.0F}) {
      Call call({.q_len = 100});
      call.arguments.dropout = {0.2F, 5};
      call.arguments.scale = scale;
      const std::vector<Binding> window{keys = count};
      EXPECT_TRUE(Gradients(call).are_right(attention, window)) << count << ' ' << scale;
    }
  }
}

TEST(BackwardEdgeCases, ScoreFunctionOnARaggedTile) {
  const Attention attention(
      {masks::causal(), [](const Float &s, const Position &p) { return s + (p.q - p.k); }});
  EXPECT_TRUE(has_right_gradients(attention, {.q_len = 129}));
}

/// Where a pair is hidden, neither its score nor its derivative is a number.
TEST(BackwardEdgeCases, HiddenPairsPassNothingBack) {
  const Table<float, 1> gain("gain");
  const Attention attention({masks::causal(), [&](const Float &s, const Position &p) {
                               return s * gain(p.h) * sqrt(1 / Float(p.q - p.k + 1));
                             }});
  Call call({.heads = 4, .q_len = 70});
  const std::vector<Binding> tables{gain = call.memory.input(DType::f32, {4}, all(2))};
  EXPECT_TRUE(Gradients(call, tables).are_right(attention, tables));
}

TEST(BackwardEdgeCases, EmptyCallsWriteZeros) {
  const Table<float, 2> bias("bias");
  const Attention attention({masks::causal(), scores::relative_bias(bias, 200)});
  for (const Problem &problem :
       {Problem{.heads = 2, .q_len = 130, .k_len = 0}, Problem{.heads = 2, .q_len = 0, .k_len = 7},
        Problem{.batch = 0, .heads = 2}, Problem{.heads = 0},
        Problem{.heads = 0, .kv_heads = 2, .q_len = 4, .k_len = 9}}) {
    Call call(problem);
    call.add_sinks();
    const std::vector<Binding> tables{bias = call.memory.input(DType::f32, {2, 401}, all(1))};
    Gradients gradients(call, tables);
    EXPECT_TRUE(gradients.are_right(attention, tables));
    EXPECT_THAT(gradients.values(), Each(0)) << call.description();
  }
}

TEST(BackwardEdgeCases, AWorkspacePast32Bits) {
  REQUIRE_GPU("too slow to emulate");
  Call call({.batch = 8300, .heads = 16, .q_len = 1, .dim = 128});
  Gradients gradients(call);
  ASSERT_TRUE(gradients.are_right(Attention()));
  EXPECT_TRUE(gradients.dv() == call.memory.values(gradients.arguments.dout));
}

TEST(BackwardEdgeCases, StoresStopAtAnOddHeadDim) {
  const Attention attention;
  for (int dim : {72, 104})
    for (Layout layout : {Layout::dense, Layout::padded})
      EXPECT_TRUE(has_right_gradients(
          attention, {.heads = 2, .q_len = 5, .k_len = 9, .dim = dim, .layout = layout}));
}

} // namespace
} // namespace kiln::test
