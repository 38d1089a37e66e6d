// Attention in e4m3, and e4m3 caches under 16-bit queries.

#include "serving_call.h"

namespace kiln::test {
namespace {

using testing::Each;

Batch in_e4m3(int64_t dim, int64_t q_len, const std::vector<int64_t> &k_lens) {
  return {.q_lens = std::vector(k_lens.size(), q_len),
          .k_lens = k_lens,
          .queries = Queries::plain,
          .keys = Keys::plain,
          .heads = 2,
          .kv_heads = 1,
          .dim = dim,
          .dtype = DType::e4m3};
}

TEST(Fp8, BuffersRoundAndSaturate) {
  Buffer buffer(device(), DType::e4m3, {4});
  EXPECT_THAT(buffer.write(std::vector<float>{1.0625F, 1.07F, -1000, 0x1p-9F}).floats(),
              testing::ElementsAre(1, 1.125F, -448, 0x1p-9F));
}

TEST(Fp8, QueriesTakePagesOffsetsSplitsAndDropout) {
  Batch batch = in_e4m3(64, 2, {300, 40});
  batch.keys = Keys::lengths;
  batch.scaling = Scaling::per_block;
  EXPECT_TRUE(serves(Attention({}, {.splits = 2}), batch));
  batch.queries = Queries::packed;
  batch.q_lens = {150, 1};
  batch.keys = Keys::paged;
  EXPECT_TRUE(serves(Attention({masks::causal()}), batch));
  batch.keys = Keys::packed;
  ServingCall call(batch);
  call.arguments.dropout = {0.25, 1};
  EXPECT_TRUE(call.is_right(Attention({masks::causal(), scores::soft_cap(2)})));
}

class Fp8Dims : public testing::TestWithParam<int> {};

TEST_P(Fp8Dims, EachKindOfScale) {
  Batch batch = in_e4m3(GetParam(), 140, {270, 270});
  for (const Scaling scaling : {Scaling::none, Scaling::per_head, Scaling::per_block}) {
    batch.scaling = scaling;
    const Mask mask = scaling == Scaling::per_head ? Mask() : masks::causal();
    EXPECT_TRUE(serves(Attention({mask}), batch)) << static_cast<int>(scaling);
  }
}

INSTANTIATE_TEST_SUITE_P(, Fp8Dims, testing::Values(64, 128, 256),
                         testing::PrintToStringParamName());

TEST(Fp8, AScoreFunctionSinksAndLengthsAtAnOddDim) {
  Batch batch = in_e4m3(80, 130, {0, 45, 300});
  batch.keys = Keys::lengths;
  batch.scaling = Scaling::per_block;
  batch.out_dtype = DType::f16;
  ServingCall call(batch);
  call.add_sinks();
  EXPECT_TRUE(call.is_right(Attention({masks::sliding_window(150), scores::soft_cap(2)})));
}

TEST(Fp8, ScalesBroadcastAndDifferWidely) {
  ServingCall call(in_e4m3(128, 140, {400, 400}));
  call.arguments.scales = {
      .q = call.memory.input(DType::f32, {1, 1, 1}, all(0x1p-10)),
      .k = call.memory.input(DType::f32, {2, 1, 1}, [](const Dims &i) { return 500 << i[0]; }),
      .v = call.memory.input(DType::f32, {1, 1, 4},
                             [](const Dims &i) { return i[2] % 2 == 0 ? 1e-4 : 30; })};
  EXPECT_TRUE(call.is_right(Attention({masks::causal()})));
}

/// A sum of equal terms in the MMA's own accumulator stops growing at 16,384 of them.
Batch long_row() {
  Batch batch = in_e4m3(128, 1, {device().is_emulator() ? 18432 : 131072});
  batch.heads = 1;
  return batch;
}

TEST(Fp8, AMeanOfOnesStaysOneAtAnyLength) {
  Batch batch = long_row();
  batch.q = all(0);
  batch.k = batch.v = all(1);
  ServingCall call(batch);
  EXPECT_TRUE(call.is_right(Attention({}, {.splits = 1})));
  EXPECT_THAT(call.out(), Each(1));
}

TEST(Fp8, ValuesWithAMeanKeepIt) {
  // Truncation errs towards zero, which values of both signs would hide.
  Batch batch = long_row();
  batch.k_lens[0] /= 4;
  batch.q = noise(1, 0, 0.25);
  batch.v = noise(3, 3, 0.5);
  EXPECT_TRUE(serves(Attention({}, {.splits = 1}), batch));
}

TEST(Fp8Cache, InPages) {
  Batch batch{.q_lens = {1, 3, 1},
              .k_lens = {300, 13, 0},
              .keys = Keys::paged,
              .dim = 128,
              .kv_dtype = DType::e4m3};
  for (const Scaling scaling : {Scaling::none, Scaling::per_head, Scaling::per_block}) {
    batch.scaling = scaling;
    EXPECT_TRUE(serves(Attention({masks::causal()}, {.splits = 2}), batch));
  }
  batch.q_lens = {200, 13, 1};
  batch.page_size = 3;
  for (const int64_t dim : {128, 256}) {
    batch.dim = batch.v_dim = dim;
    EXPECT_TRUE(serves(Attention({masks::causal()}), batch));
  }
}

TEST(Fp8Cache, AtLatentDims) {
  Batch batch{.q_lens = {1, 3},
              .k_lens = {150, 13},
              .keys = Keys::paged,
              .kv_heads = 1,
              .dim = 512,
              .kv_dtype = DType::e4m3,
              .scaling = Scaling::per_block};
  EXPECT_TRUE(serves(Attention({masks::causal()}), batch));
  batch.dim = 576;
  batch.scaling = Scaling::per_head;
  ServingCall call(batch);
  call.arguments.v = call.arguments.k.sliced(3, 0, 512);
  EXPECT_TRUE(call.is_right(Attention({masks::sliding_window(100), scores::soft_cap(2)})));
}

TEST(Fp8Cache, PackedOrPlainUnderF16) {
  Batch batch{.q_lens = {70, 70},
              .k_lens = {150, 270},
              .dtype = DType::f16,
              .kv_dtype = DType::e4m3,
              .scaling = Scaling::per_block};
  EXPECT_TRUE(serves(Attention(), batch));
  batch.queries = Queries::plain;
  batch.keys = Keys::lengths;
  batch.q_lens = {1, 1};
  EXPECT_TRUE(serves(Attention(), batch));
}

} // namespace
} // namespace kiln::test
