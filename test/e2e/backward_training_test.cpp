// What training adds to attention: a gradient through the LSE, sinks, dropout and equal bits.

#include "gradients.h"

#include <cstring>

namespace kiln::test {
namespace {

TEST(BackwardLse, HasAGradient) {
  const Attention attention({.mask = masks::causal()});
  Call call({.heads = 2, .q_len = 131, .k_len = 150});
  Gradients gradients(call);
  gradients.add_dlse();
  EXPECT_TRUE(gradients.are_right(attention));

  call.memory.refill(gradients.arguments.dout, all(0));
  EXPECT_TRUE(gradients.are_right(attention));
  EXPECT_THAT(gradients.dv(), testing::Each(0));
}

TEST(BackwardSinks, AreLearned) {
  const Attention attention({.mask = masks::causal()});
  // The first rows see only the sink.
  Call call({.batch = 2, .heads = 4, .q_len = 135, .k_len = 100});
  call.add_sinks();
  EXPECT_TRUE(call.is_right(attention));
  Gradients gradients(call);
  EXPECT_TRUE(gradients.are_right(attention));
  gradients.add_dlse();
  EXPECT_TRUE(gradients.are_right(attention));
  gradients.arguments.dsinks.reset();
  EXPECT_TRUE(gradients.are_right(attention)) << "frozen sinks";
}

TEST(BackwardSinks, MayBeFarFromEveryScore) {
  const Attention attention({.mask = masks::causal()});
  Call call({.heads = 4, .q_len = 40, .k_len = 30});
  const double logits[] = {-INFINITY, -200, 1, 200};
  call.arguments.sinks =
      call.memory.input(DType::f32, {4}, [&](const Dims &i) { return logits[i[0]]; });
  EXPECT_TRUE(call.is_right(attention));
  EXPECT_TRUE(Gradients(call).are_right(attention));
}

/// The limit of a gradient with one element rests on one error of the plain algorithm, which may
/// be tiny by chance. The mean of many errors is steady, so it is held to a third of the mean
/// limit.
TEST(BackwardSums, OfOneElementErrLittleOnAverage) {
  const Table<float, 1> slopes("slopes");
  const Attention attention({masks::causal(), scores::alibi(slopes)});
  Call call({.heads = 1, .q_len = 100, .k_len = 100});
  call.add_sinks();
  const std::vector<Binding> tables{slopes = call.memory.input(DType::f32, {1}, all(0.05))};
  Gradients gradients(call, tables);

  std::map<std::string, reference::Accuracy> totals;
  for (int draw = 0; draw < 32; ++draw) {
    call.memory.refill(gradients.arguments.dout, call.memory.normal());
    gradients.compute(attention, tables);
    for (const auto &[name, each] : gradients.accuracy(attention.variant(), tables).gradients) {
      totals[name].error += each.error;
      totals[name].limit += each.limit;
    }
  }
  for (const char *name : {"dsinks", "d(slopes)"})
    EXPECT_LE(totals.at(name).error, totals.at(name).limit / 3) << name;
}

TEST(BackwardDropout, JoinsEverythingElse) {
  const Table<float, 2> bias("bias");
  const Attention attention({masks::causal(), scores::relative_bias(bias, 20)});
  Call call({.batch = 2, .heads = 4, .kv_heads = 2, .q_len = 70, .k_len = 135});
  call.add_sinks();
  call.arguments.dropout = {0.3, 0xfedcba9876543210};
  const std::vector<Binding> tables{
      bias = call.memory.input(DType::f32, {4, 41}, call.memory.normal())};
  EXPECT_TRUE(call.is_right(attention, tables));
  Gradients gradients(call, tables);
  gradients.add_dlse();
  EXPECT_TRUE(gradients.are_right(attention, tables));
}

/// With rows of the identity for v and dout, a column of out shows a key's weights, and one of dv
/// a query's.
TEST(BackwardDropout, HasOnePatternWhateverThePassAndTheSchedule) {
  constexpr int length = 150, dim = 64, first = 77;
  const Schedule narrow = Schedule::parse("tile_m=64, tile_n=64, consumers=1, ping_pong=0");
  Call call({.heads = 2, .q_len = length});
  const Dropout dropout = call.arguments.dropout = {0.5, 11};
  Gradients gradients(call);
  for (const Tensor &tensor : {call.arguments.v, gradients.arguments.dout})
    call.memory.refill(tensor, [](const Dims &i) { return i[2] == first + i[3]; });

  for (const Schedule &schedule : {Schedule(), narrow}) {
    ASSERT_TRUE(
        gradients.are_right(Attention({}, {.schedule = schedule, .backward_schedule = schedule})));
    const std::vector<float> out = call.out(), dv = gradients.dv();
    for (int i = 0; i < std::ssize(out); ++i) {
      const int h = i / dim / length, row = i / dim % length, shown = first + i % dim;
      ASSERT_EQ(out[i] != 0, dropout.keeps(0, h, row, shown)) << i << ' ' << schedule.to_string();
      ASSERT_EQ(dv[i] != 0, dropout.keeps(0, h, shown, row)) << i << ' ' << schedule.to_string();
    }
  }
}

/// The emulator runs blocks on all cores, so their order varies there too.
void expect_equal_bits(Gradients &gradients, const Variant &variant,
                       const std::vector<Binding> &bindings) {
  const Attention attention(variant, {.deterministic = true});
  ASSERT_TRUE(gradients.are_right(attention, bindings));
  const std::vector<float> first = gradients.values();
  for (int run = 0; run < (device().is_emulator() ? 2 : 10); ++run) {
    gradients.compute(attention, bindings);
    const std::vector<float> again = gradients.values();
    ASSERT_EQ(std::memcmp(first.data(), again.data(), first.size() * sizeof(float)), 0);
  }
}

TEST(BackwardDeterministic, GivesEqualBitsWithABiasAndSinks) {
  const Table<float, 2> bias("bias");
  const int64_t times = device().is_emulator() ? 1 : 5;
  Call call(
      {.batch = 2, .heads = 2, .kv_heads = 1, .q_len = 70 * times * times, .k_len = 400 * times});
  call.add_sinks();
  const std::vector<Binding> tables{
      bias = call.memory.input(DType::f32, {2, 81}, call.memory.normal())};
  Gradients gradients(call, tables);
  expect_equal_bits(gradients, {masks::causal(), scores::relative_bias(bias, 40)}, tables);
}

TEST(BackwardDeterministic, GivesEqualBitsWithSharedAndGatheredTables) {
  const Table<BFloat16, 4> bias("bias");
  const Table<float, 1> weight("weight");
  const Table<int32_t, 2> doc("doc");
  const int64_t length = device().is_emulator() ? 270 : 1500;
  Call call({.batch = 2, .heads = 2, .q_len = length});
  Memory &memory = call.memory;
  const Binding biases = bias = memory.input(DType::bf16, {1, 1, length, length}, memory.normal());
  const Binding weights = weight = memory.input(DType::f32, {7}, memory.normal());
  const Binding ids = doc =
      memory.input(DType::i32, {1, length}, [](const Dims &i) { return i[1] / 130 % 2; });
  const Score gathered = [&](const Float &s, const Position &p) {
    return s + weight(p.q * p.k % 7);
  };
  Gradients gradients(call, {biases, weights});
  expect_equal_bits(gradients, {masks::documents(doc), chain(scores::dense_bias(bias), gathered)},
                    {biases, weights, ids});
}

TEST(BackwardDeterministic, GivesEqualBitsAtEachWidthOfSchedule) {
  REQUIRE_GPU("too slow to emulate");
  for (int dim : {64, 128, 256}) {
    Call call({.batch = 2, .heads = 8, .q_len = 1500, .dim = dim});
    Gradients gradients(call);
    for (const Mask &mask : {Mask(), masks::causal()})
      expect_equal_bits(gradients, {mask}, {});
  }
}

} // namespace
} // namespace kiln::test
