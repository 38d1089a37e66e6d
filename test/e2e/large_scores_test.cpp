// Scores so large that f32 cannot add the log of a count to them.

#include "gradients.h"
#include "serving_call.h"

#include <cfloat>

namespace kiln::test {
namespace {

constexpr int64_t padding = 20;

Bool is_real(const Position &p) { return p.k <= p.q && p.k >= padding; }

double largest_difference(const std::vector<float> &a, const std::vector<float> &b) {
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i)
    largest = std::isfinite(a[i]) ? std::max<double>(largest, std::abs(a[i] - b[i])) : INFINITY;
  return largest;
}

class LargeScores : public testing::TestWithParam<std::tuple<int, bool>> {};

// A fill absorbs the scores of a padded row, whose weights are then equal, with a slope of 1.
TEST_P(LargeScores, FilledRowsAreUniformForwardAndBackward) {
  const auto [dim, deterministic] = GetParam();
  const Scalar<float> fill("fill");
  const Table<float, 2> table("table");
  Call call({.heads = 2, .q_len = 160, .dim = dim, .dtype = DType::f16});
  Gradients gradients(call);

  const auto without_fill = [](Float s, Position p) {
    const Float absorbed = (s + 0x1p40F) - 0x1p40F;
    return select(p.q < padding, absorbed, select(is_real(p), s, -INFINITY));
  };
  gradients.compute(Attention({.score = without_fill}));
  const std::vector<float> out = call.out(), expected = gradients.values();

  const AttentionOptions options{.deterministic = deterministic};
  const Attention by_scalar(
      {.score = [&](Float s, Position p) { return s + select(is_real(p), 0, fill); }}, options);
  const Attention by_table({.score = [&](Float s, Position p) { return s + table(p.q, p.k); }},
                           options);
  for (const float value : {-1e9F, -3e12F, -FLT_MAX}) {
    const auto entry = [&](const Dims &i) { return i[1] <= i[0] && i[1] >= padding ? 0 : value; };
    const std::vector<Binding> bindings{fill = value,
                                        table = call.memory.input(DType::f32, {160, 160}, entry)};
    for (const Attention &attention : {by_scalar, by_table}) {
      gradients.compute(attention, bindings);
      EXPECT_LE(largest_difference(call.out(), out), 2e-3) << value;
      EXPECT_LE(largest_difference(gradients.values(), expected), 4e-3) << value;
      EXPECT_EQ(call.lse()[0], value);
    }
  }
  for (const float value : {-1e4F, -3e4F})
    EXPECT_TRUE(gradients.are_right(by_scalar, {fill = value})) << value;
}

INSTANTIATE_TEST_SUITE_P(Backward, LargeScores,
                         testing::Values(std::tuple(64, false), std::tuple(128, true)));

TEST(LargeProducts, EqualKeysShareTheWeightAndTheGradient) {
  Call call({.q_len = 70, .k_len = 200});
  call.memory.refill(call.arguments.q, [](const Dims &i) { return i[2] % 2 == 0 ? 4096 : -4096; });
  call.memory.refill(call.arguments.k, [](const Dims &i) { return i[2] % 3 == 0 ? 8192 : 2048; });
  Gradients gradients(call);
  for (const float scale : {0.3F, 1e20F}) {
    call.arguments.scale = scale;
    gradients.compute(Attention());
    const std::vector<float> v = call.memory.values(call.arguments.v),
                             dout = call.memory.values(gradients.arguments.dout);
    std::vector<float> out(70 * 64), dv(200 * 64);
    for (int q = 0; q < 70; ++q)
      for (int k = 0; k < 200; ++k)
        for (int d = 0; d < 64 && (q % 2 == 0) == (k % 3 == 0); ++d) {
          const float weight = q % 2 == 0 ? 1.0F / 67 : 1.0F / 133;
          out[q * 64 + d] += weight * v[k * 64 + d];
          dv[k * 64 + d] += weight * dout[q * 64 + d];
        }
    EXPECT_LE(largest_difference(call.out(), out), 4e-3) << scale;
    EXPECT_LE(largest_difference(gradients.dv(), dv), 4e-3) << scale;
    EXPECT_THAT(gradients.values(),
                testing::Each(testing::Truly([](float x) { return std::isfinite(x); })));
  }
}

TEST(LargeProducts, AHugeScoreKeepsItsExactDistanceFromTheNext) {
  const Score steps = [](Float, Position p) { return 0x1p22F + Float(p.k % 4); };
  Call call({.q_len = 70, .k_len = 200, .dtype = DType::f16});
  Gradients gradients(call);
  gradients.compute(Attention({.score = [](Float, Position p) { return Float(p.k % 4); }}));
  const std::vector<float> out = call.out(), dv = gradients.dv();
  gradients.compute(Attention({.score = steps}));
  EXPECT_LE(largest_difference(call.out(), out), 5e-4);
  EXPECT_LE(largest_difference(gradients.dv(), dv), 5e-4);
}

// With one key, every weight is 1, so dV is the sum of dO, and dS is 0.
TEST(LargeProducts, AnOnlyKeyHasAllTheWeight) {
  for (const auto &[dtype, scale] : {std::pair{DType::f16, 1e5F},
                                     {DType::f16, 1e3F},
                                     {DType::f16, 1.0F},
                                     {DType::f32, 256.0F}}) {
    Call call({.q_len = 70, .k_len = 1, .dim = 24, .v_dim = 64, .dtype = dtype});
    call.arguments.scale = scale;
    Gradients gradients(call);
    // The kernel for dQ, which a deterministic call has, may find the deltas itself.
    for (const bool deterministic : {false, true}) {
      EXPECT_TRUE(gradients.are_right(Attention({}, {.deterministic = deterministic}))) << scale;
      EXPECT_THAT(gradients.dq(), testing::Each(0)) << scale;
    }
  }
}

TEST(LargeProducts, OneHeadsHugeSinkLeavesTheOthersAlone) {
  Call call({.heads = 2, .q_len = 40, .k_len = 30});
  call.arguments.sinks =
      call.memory.input(DType::f32, {2}, [](const Dims &i) { return i[0] == 0 ? 1 : 1e6; });
  // The backward treats no score function, a bounded one and any other in three ways.
  const Score squared = [](Float s, Position) { return s * s / 8; };
  for (const Score &score : {Score(), scores::soft_cap(30), squared})
    EXPECT_TRUE(Gradients(call).are_right(Attention({.score = score})));
}

TEST(LargeProducts, SplitsOfUnequalLengthsCountTheirKeys) {
  ServingCall call(
      {.q_lens = {1}, .k_lens = {140}, .queries = Queries::plain, .keys = Keys::plain});
  const Scalar<float> level("level");
  const Attention attention({.score = [&](Float, Position) { return Float(level); }},
                            {.splits = 2});
  ASSERT_TRUE(call.is_right(attention, {level = 0}));
  const std::vector<float> uniform = call.out();
  attention.forward(call.arguments, {level = -1e9});
  EXPECT_LE(largest_difference(call.out(), uniform), 1e-3);
}

} // namespace
} // namespace kiln::test
