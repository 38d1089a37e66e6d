// Large calls of short sequences, which get smaller tiles and need no sums for dQ.

#include "gradients.h"

namespace kiln::test {
namespace {

class ShortSequences : public testing::Test {
protected:
  void SetUp() override {
    if (device().target() != "sm90")
      GTEST_SKIP() << "only sm90 has kernels for short sequences";
  }

  static bool has_small_tiles(const Attention &attention, const Dims &q, int64_t keys) {
    const Tensor x(nullptr, DType::bf16, q), kv(nullptr, DType::bf16, {q[0], q[1], keys, q[3]});
    return attention.kernel({x, kv, kv, x}).schedule().get("occupancy") > 1;
  }

  static void expect_dq_from_the_main_kernel(const Attention &attention, Gradients &gradients,
                                             const std::vector<Binding> &bindings = {}) {
    for (const Kernel &kernel :
         attention.backward_kernels(gradients.call.arguments, gradients.arguments, bindings))
      EXPECT_THAT(kernel.compile(), testing::Not(testing::HasSubstr("_dq_entry")));
    EXPECT_TRUE(gradients.are_right(attention, bindings));
  }
};

TEST_F(ShortSequences, GetSmallTilesOnlyWhereTheUsualOnesWouldBeWasted) {
  const Attention plain;
  EXPECT_TRUE(has_small_tiles(plain, {64, 8, 49, 64}, 49));
  EXPECT_TRUE(has_small_tiles(plain, {64, 8, 100, 64}, 4096));
  EXPECT_TRUE(has_small_tiles(plain, {1, 8, 512, 64}, 4096));
  EXPECT_TRUE(has_small_tiles(Attention({masks::sliding_window(128)}), {8, 8, 4096, 64}, 4096));

  EXPECT_FALSE(has_small_tiles(plain, {1, 8, 49, 64}, 49));
  EXPECT_FALSE(has_small_tiles(plain, {64, 8, 200, 64}, 200));
  EXPECT_FALSE(has_small_tiles(plain, {64, 8, 100, 128}, 100));
  EXPECT_FALSE(has_small_tiles(plain, {64, 8, 1, 64}, 4096));
  EXPECT_FALSE(has_small_tiles(Attention({masks::causal()}), {8, 8, 4096, 64}, 4096));
  EXPECT_FALSE(has_small_tiles(Attention({}, {.batch_invariant = true}), {64, 8, 49, 64}, 49));
  EXPECT_FALSE(has_small_tiles(Attention({}, {.schedule = {{"stages", 2}}}), {64, 8, 49, 64}, 49));
}

TEST_F(ShortSequences, AreRightInBothDirections) {
  Call call({.batch = 128, .heads = 4, .kv_heads = 2, .q_len = 35, .k_len = 21, .dim = 24});
  const Attention attention;
  EXPECT_TRUE(call.is_right(attention));
  Gradients gradients(call);
  expect_dq_from_the_main_kernel(attention, gradients);
  const std::vector<float> usual = gradients.values();
  expect_dq_from_the_main_kernel(Attention({}, {.deterministic = true}), gradients);
  EXPECT_TRUE(gradients.values() == usual);
}

TEST_F(ShortSequences, AreRightWithDropoutAndALearnedBias) {
  REQUIRE_THOROUGH_RUN();
  const Table<float, 3> bias("bias");
  const Attention attention(
      {.score = [&](Float s, Position p) { return s + bias(p.h, p.q, p.k); }});
  for (const int dim : {32, 80}) {
    Call call({.batch = 128, .heads = 4, .q_len = 49, .dim = dim});
    call.arguments.dropout = {0.2, 7};
    const std::vector<Binding> bindings{
        bias = call.memory.input(DType::f32, {4, 49, 49}, call.memory.normal())};
    EXPECT_TRUE(call.is_right(attention, bindings));
    Gradients gradients(call, bindings);
    EXPECT_TRUE(gradients.are_right(attention, bindings));
  }
}

TEST_F(ShortSequences, ManyQueriesShareOutOneTileOfKeys) {
  REQUIRE_THOROUGH_RUN();
  for (const int dim : {64, 128}) {
    Call call({.heads = 2, .kv_heads = 1, .q_len = 16400, .k_len = 77, .dim = dim});
    Gradients gradients(call);
    gradients.add_dlse();
    expect_dq_from_the_main_kernel(Attention(), gradients);
  }
}

} // namespace
} // namespace kiln::test
