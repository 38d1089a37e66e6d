// The accuracy rule holds f32 calls to the errors of plain f32 arithmetic.

#include "gradients.h"
#include "serving_call.h"

#include <filesystem>
#include <unistd.h>

namespace kiln::test {
namespace {

testing::AssertionResult is_right_both_ways(const Attention &attention, Call &call,
                                            const std::vector<Binding> &bindings = {}) {
  if (const auto forward = call.is_right(attention, bindings); !forward)
    return forward;
  return Gradients(call).are_right(attention, bindings);
}

class Float32HeadDims : public testing::TestWithParam<std::pair<int, int>> {};

TEST_P(Float32HeadDims, ForwardAndBackward) {
  REQUIRE_THOROUGH_RUN();
  const auto [dim, v_dim] = GetParam();
  Call call({.heads = dim < 64 ? 2 : 1,
             .kv_heads = 1,
             .q_len = 70,
             .k_len = dim > 128 ? 70 : 131,
             .dim = dim,
             .v_dim = v_dim,
             .dtype = DType::f32,
             .layout = Layout::padded});
  EXPECT_TRUE(is_right_both_ways(Attention({masks::causal()}), call));
}

INSTANTIATE_TEST_SUITE_P(, Float32HeadDims,
                         testing::Values(std::pair{24, 64}, std::pair{128, 72},
                                         std::pair{264, 136}));

TEST(Float32, EachTokenHasItsOwnRange) {
  // Far beyond what f16 holds. The last token is hidden, and far larger than all the others.
  Call call({.q_len = 70, .dim = 24, .v_dim = 64, .dtype = DType::f32});
  const auto scale = [&](const Tensor &tensor, double factor, double last) {
    call.memory.refill(tensor, [=, normal = call.memory.normal()](const Dims &i) {
      return normal(i) * (i[2] == 69 ? last : factor / (1 + i[2] % 3));
    });
  };
  scale(call.arguments.q, 1e-12, 1e-12);
  scale(call.arguments.k, 1e12, 1e30);
  scale(call.arguments.v, 1e9, 1e30);
  const Attention attention({.mask = [](Position p) { return p.k < 69; }});
  EXPECT_TRUE(call.is_right(attention));
  Gradients gradients(call);
  scale(gradients.arguments.dout, 1e-20, 0);
  EXPECT_TRUE(gradients.are_right(attention));
}

TEST(Float32, ASoftCapALearnedBiasDropoutAndSinks) {
  REQUIRE_THOROUGH_RUN();
  const Table<float, 2> bias("bias");
  Call call({.heads = 4, .kv_heads = 4, .q_len = 70, .dim = 16, .dtype = DType::f32});
  call.add_sinks();
  call.add_max_scores();
  call.arguments.dropout = {.probability = 0.25F, .seed = 1};
  const std::vector<Binding> tables{
      bias = call.memory.input(DType::f32, {4, 9}, call.memory.normal())};
  const Attention attention(
      {masks::causal(), chain(scores::soft_cap(3), scores::relative_bias(bias, 4))});
  EXPECT_TRUE(call.is_right(attention, tables));
  Gradients gradients(call, tables);
  gradients.add_dlse();
  EXPECT_TRUE(gradients.are_right(attention, tables));
}

TEST(Float32, APeakedSoftmax) {
  Call call({.q_len = 70, .dim = 24, .v_dim = 64, .dtype = DType::f32});
  for (const float scale : {2.0F, 20.0F, 200.0F}) {
    call.arguments.scale = scale;
    EXPECT_TRUE(is_right_both_ways(Attention(), call)) << scale;
  }
}

TEST(Float32, NoScheduleMakesTheSoftmaxCoarser) {
  const Schedule coarse{{"exact_shift", 0}, {"lazy_rescale", 8}, {"polynomial_exp", 4}};
  EXPECT_TRUE(is_right(Attention({}, {.schedule = coarse}),
                       {.heads = 1, .q_len = 70, .k_len = 300, .dim = 32, .dtype = DType::f32}));
}

// The tensor cores cut their sums toward zero, and the rule leaves little room for that. One
// accumulator for each tile's product would give 2.2 units.
TEST(Float32, SumsLoseLittleToTheTensorCores) {
  if (!device().is_emulator() && device().target() != "sm90")
    GTEST_SKIP() << "the bound is for Hopper's sums";
  Call call({.dtype = DType::f32});
  ASSERT_TRUE(call.is_right(Attention()));
  const std::vector<double> exact = reference::attention({}, call.on_host()).out;
  double errors = 0, values = 0;
  for (size_t i = 0; const float out : call.out()) {
    errors += std::pow(out - exact[i], 2);
    values += std::pow(exact[i++], 2);
  }
  EXPECT_LT(std::sqrt(errors / values), 1.9 * 0x1p-23);
}

// These scores are exact in f32, so the rule has no room for the rounding of their large LSE. One
// query gives no key any weight.
TEST(Float32, SinksAndSplitsDoNotGoThroughTheLse) {
  const Variant variant{
      .score = [](Float score, Position p) { return select(p.q == 1, -INFINITY, score + 1024); }};
  for (const int q_len : {70, 2}) {
    Call call({.heads = 8,
               .q_len = q_len,
               .k_len = q_len == 2 ? 200 : 70,
               .dim = 16,
               .dtype = DType::f32});
    call.add_sinks();
    call.memory.refill(call.arguments.q, call.memory.uniform(-2, 2));
    call.memory.refill(call.arguments.k, call.memory.uniform(-2, 2));
    call.memory.refill(*call.arguments.sinks, call.memory.uniform(1027, 1031));
    const Attention attention(variant, {.splits = 3});
    EXPECT_TRUE(call.is_right(attention));
    if (q_len == 2)
      continue;
    EXPECT_TRUE(Gradients(call).are_right(attention));
    call.arguments.sinks.reset();
    EXPECT_TRUE(Gradients(call).are_right(attention));
  }
}

// That takes every kernel to round a score and dP alike, whether or not the LSE is large.
TEST(Float32, AKeyWithAllTheWeightLeavesNoGradient) {
  for (const auto &[keys, scale] : {std::pair{70, 1e9F}, {1, 0.3F}}) {
    Call call({.q_len = 70, .k_len = keys, .dim = 24, .v_dim = 64, .dtype = DType::f32});
    call.arguments.scale = scale;
    EXPECT_TRUE(call.is_right(Attention()));
    Gradients gradients(call);
    EXPECT_TRUE(gradients.are_right(Attention()));
    EXPECT_THAT(gradients.dq(), testing::Each(0)) << keys;
    EXPECT_THAT(gradients.dk(), testing::Each(0)) << keys;
  }
}

TEST(Float32, APackedBatchBesideRowsOfNaN) {
  REQUIRE_THOROUGH_RUN();
  ServingCall call({.q_lens = {300, 0, 41},
                    .k_lens = {70, 3, 50},
                    .heads = 1,
                    .kv_heads = 1,
                    .dim = 16,
                    .dtype = DType::f32});
  EXPECT_TRUE(is_right_both_ways(Attention({masks::causal()}), call));
}

TEST(Float32, AServingStepInPages) {
  REQUIRE_THOROUGH_RUN();
  Batch batch{.q_lens = {1, 0, 40},
              .k_lens = {600, 5, 70},
              .keys = Keys::paged,
              .dim = 16,
              .dtype = DType::f32};
  EXPECT_TRUE(serves(Attention({masks::causal()}), batch));
  batch.kv_dtype = DType::e4m3;
  batch.scaling = Scaling::per_block;
  EXPECT_TRUE(serves(Attention({masks::causal()}, {.batch_invariant = true}), batch));
}

TEST(Float32, Tf32IsUsedOnlyIfAllowed) {
  Call call({.q_len = 70, .dim = 16, .dtype = DType::f32});
  call.arguments.allow_tf32 = true;
  EXPECT_TRUE(is_right_both_ways(Attention(), call));
  call.arguments.allow_tf32 = false;
  EXPECT_FALSE(call.holds_result_of({}));
}

TEST(Float32, AnExportedFileServesTf32CallsButNotTheReverse) {
  REQUIRE_THOROUGH_RUN();
  const std::string path = testing::TempDir() + std::to_string(getpid()) + "float32.kiln";
  Call call({.q_len = 70, .dim = 16, .dtype = DType::f32});
  Attention().export_to(path, {{call.arguments, Gradients(call).arguments}});
  call.arguments.allow_tf32 = true;
  EXPECT_TRUE(is_right_both_ways(Attention::load(path), call));

  Attention().export_to(path, {{call.arguments}});
  call.arguments.allow_tf32 = false;
  EXPECT_THAT([&] { Attention::load(path).forward(call.arguments); },
              throws(argument, "no kernel for this call", "tf32"));
  std::filesystem::remove(path);
}

} // namespace
} // namespace kiln::test
