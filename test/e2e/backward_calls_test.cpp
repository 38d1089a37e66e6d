// What a backward call costs in memory, work and compilation, and the calls that are refused.

#include "gradients.h"
#include "serving_call.h"

#include <kiln/stats.h>

namespace kiln::test {
namespace {

using testing::Each;

class BackwardWorkspace : public testing::Test {
protected:
  void SetUp() override {
    bytes = attention.workspace_bytes(call.arguments, gradients.arguments);
    ASSERT_GT(bytes, 0);
    space = call.memory.input(DType::f32, {static_cast<int64_t>(bytes / 4 + 256)}, all(NAN));
    first = (256 - reinterpret_cast<uintptr_t>(space.data()) % 256) / 4;
    gradients.arguments.workspace = {static_cast<std::byte *>(space.data()) + 4 * first, bytes};
  }

  Attention attention{{.mask = masks::causal()}};
  Call call{{.heads = 2, .q_len = 131, .k_len = 150}};
  Gradients gradients{call};
  size_t bytes = 0;
  Tensor space;
  int64_t first = 0; ///< The element of `space` at which the workspace begins.
};

TEST_F(BackwardWorkspace, MayBeTheCallersAndHoldAnything) {
  EXPECT_TRUE(gradients.are_right(attention));
  EXPECT_TRUE(gradients.are_right(attention)) << "holding what the last call left";

  const std::vector<float> left = call.memory.values(space);
  const auto begin = left.begin() + first, end = begin + (bytes + 3) / 4;
  const auto is_untouched = [](float value) { return std::isnan(value); };
  EXPECT_FALSE(std::all_of(begin, end, is_untouched));
  EXPECT_TRUE(std::all_of(left.begin(), begin, is_untouched));
  EXPECT_TRUE(std::all_of(end, left.end(), is_untouched));
}

TEST_F(BackwardWorkspace, ThatIsTooSmallIsRefused) {
  gradients.arguments.workspace = gradients.arguments.workspace.first(bytes - 1);
  EXPECT_THAT([&] { gradients.compute(attention); },
              throws(argument, "workspace", std::to_string(bytes)));
}

TEST_F(BackwardWorkspace, AndGradientsMayNotOverlapWhatAnotherKernelUses) {
  gradients.arguments.dk = gradients.arguments.dv;
  EXPECT_THAT([&] { gradients.compute(attention); }, throws(argument, "'dk'", "overlaps 'dv'"));
  gradients.arguments.dq = call.arguments.out;
  EXPECT_THAT([&] { gradients.compute(attention); }, throws(argument, "'dq'", "overlaps 'out'"));
}

TEST(BackwardWorkspaceSize, GrowsWithTheLengthAndNotItsSquare) {
  const Table<float, 2> bias("bias");
  for (bool deterministic : {false, true}) {
    const Attention attention({masks::causal(), scores::relative_bias(bias, 128)},
                              {.deterministic = deterministic});
    const auto bytes_at = [&](int64_t length) {
      const Tensor x(nullptr, DType::bf16, {2, 4, length, 128});
      return attention.workspace_bytes(
          {x, x, x, x, Tensor(nullptr, DType::f32, {2, 4, length})},
          {x, x, x, x, {}, {}, {bias = Tensor(nullptr, DType::f32, {4, 257})}});
    };
    EXPECT_LE(bytes_at(1 << 20), 65 * bytes_at(1 << 14));
  }
}

TEST(BackwardSparsity, HiddenTilesAreSkipped) {
  REQUIRE_EMULATOR("it counts the work");
  const Table<int32_t, 2> doc("doc");
  Call call({.q_len = 1024});
  const Tensor ids =
      call.memory.input(DType::i32, {1, 1024}, [](const Dims &i) { return i[1] / 128; });
  const std::vector<Binding> bindings{doc = ids};
  Gradients gradients(call);
  const auto all_flops = [&](const Mask &mask) {
    const Attention attention({.mask = mask});
    attention.forward(call.arguments, bindings);
    reset_emulator_counters();
    attention.backward(call.arguments, gradients.arguments, bindings);
    return static_cast<double>(emulator_counters().mma_flops);
  };
  const double of_delta = all_flops([](Position p) { return p.k < 0; });
  const auto flops_with = [&](const Mask &mask) { return all_flops(mask) - of_delta; };
  // Five products, or seven where dQ has its own kernel. The bounds are those of tiles of 128 x
  // 128.
  const double tile = flops_with({}) / 64, product = 2 * 128 * 128 * 64;
  EXPECT_THAT(tile, testing::AnyOf(5 * product, 7 * product));
  EXPECT_THAT(flops_with(masks::causal()),
              testing::AllOf(testing::Gt(32 * tile), testing::Le(36 * tile)));
  EXPECT_LE(flops_with(masks::sliding_window(100)), 15 * tile);
  const double in_eight = flops_with(masks::documents(doc));
  call.memory.refill(ids, all(0));
  EXPECT_LE(8 * in_eight, flops_with(masks::documents(doc)));
}

TEST(BackwardCaching, NewLengthsBatchesSeedsAndProbabilitiesCompileNothing) {
  const Attention attention;
  const auto are_right = [&](const Problem &problem, const Dropout &dropout) {
    Call call(problem);
    call.arguments.dropout = dropout;
    return Gradients(call).are_right(attention);
  };
  EXPECT_TRUE(are_right({.q_len = 128}, {0.1, 1}));
  const uint64_t compiles = stats().compiles;
  EXPECT_TRUE(are_right({.q_len = 65, .k_len = 200}, {0.1, uint64_t{1} << 63}));
  EXPECT_TRUE(are_right({.batch = 3, .heads = 2, .q_len = 70, .layout = Layout::padded}, {0.9, 1}));
  EXPECT_EQ(stats().compiles, compiles);
}

TEST(BackwardCaching, TheListedKernelsAreAllThatACallNeeds) {
  const Attention attention({.mask = masks::streaming(19, 40)});
  Call call({.q_len = 70});
  Gradients gradients(call);
  attention.kernel(call.arguments).compile();
  for (const Kernel &kernel : attention.backward_kernels(call.arguments, gradients.arguments))
    kernel.compile();
  const uint64_t compiles = stats().compiles;
  EXPECT_TRUE(gradients.are_right(attention));
  EXPECT_EQ(stats().compiles, compiles);
}

TEST(BackwardKernels, SplitOnlyWhereALargeDqSeesFewKeys) {
  const auto splits = [](int64_t batch, int64_t length, const Schedule &schedule = {},
                         const Mask &mask = masks::causal()) {
    const Tensor x(nullptr, DType::bf16, {batch, 8, length, 128});
    const Tensor lse(nullptr, DType::f32, {batch, 8, length});
    const Attention attention({.mask = mask}, {.backward_schedule = schedule});
    return std::ranges::any_of(
        attention.backward_kernels({x, x, x, x, lse}, {x, x, x, x}),
        [](const Kernel &kernel) { return kernel.schedule().get("split") > 0; });
  };
  const bool has_tma = device().target() == "sm90" || device().target() == "sm100";
  EXPECT_EQ(splits(17, 500), has_tma);
  EXPECT_EQ(splits(17, 4096, {}, masks::sliding_window(256)), has_tma);
  EXPECT_FALSE(splits(16, 500));
  EXPECT_FALSE(splits(17, 4096));
  EXPECT_FALSE(splits(17, 500, {{"split", 0}}));
}

TEST(BackwardKernels, SumDqFromShorterLoopsOnWhereThatIsAtItsBest) {
  if (device().target() != "sm90")
    GTEST_SKIP() << "needs sm90";
  const auto main_schedule = [](int64_t kv_heads, int64_t dim, const Mask &mask = {}) {
    const Tensor q(nullptr, DType::bf16, {17, 8, 1024, dim});
    const Tensor k(nullptr, DType::bf16, {17, kv_heads, 1024, dim});
    const Tensor lse(nullptr, DType::f32, {17, 8, 1024});
    return Attention({.mask = mask})
        .backward_kernels({q, k, k, q, lse}, {q, q, k, k})[2]
        .schedule();
  };
  EXPECT_EQ(main_schedule(1, 128).get("split"), 0);
  EXPECT_EQ(main_schedule(1, 128).get("late_exchange"), 1);
  EXPECT_EQ(main_schedule(8, 64, masks::causal()).get("split"), 0);
  EXPECT_NE(main_schedule(8, 64).get("late_exchange"), 1);
  EXPECT_NE(main_schedule(1, 64, masks::causal()).get("split"), 0);
  EXPECT_NE(main_schedule(8, 96).get("split"), 0);
}

TEST(BackwardKernels, OneSequencesNaNStaysOutOfTheNextOnesDq) {
  Batch batch{.q_lens = {70, 30}, .heads = 1, .kv_heads = 1, .dim = 128};
  const auto second_dq = [&] {
    ServingCall call(batch);
    Gradients gradients(call);
    gradients.compute(Attention());
    return call.rows(gradients.arguments.dq, 70, 30);
  };
  const std::vector<float> clean = second_dq();
  batch.k = [k = batch.k](const Dims &at) { return at[0] == 0 ? NAN : k(at); };
  EXPECT_EQ(second_dq(), clean);
}

/// Each bad call gets an error that names its cause, and writes nothing.
class BackwardErrors : public testing::Test {
protected:
  auto calling() {
    return [this] { attention.backward(call.arguments, gradients.arguments, bindings); };
  }
  auto asking_for(const Binding &gradient) {
    gradients.arguments.tables = {gradient};
    return calling();
  }

  void TearDown() override {
    for (const std::vector<float> &values : {gradients.dq(), gradients.dk(), gradients.dv()})
      EXPECT_THAT(values, Each(untouched));
    EXPECT_THAT(call.memory.values(output), Each(untouched));
  }

  Table<int32_t, 1> bucket{"bucket"};
  Table<float, 1> limit{"limit"}, bias{"bias"}, unread{"unread"};
  Attention attention{{[&](const Position &p) { return p.k < limit(p.q); },
                       [&](const Float &s, const Position &p) { return s + bias(bucket(p.k)); }}};
  Call call{{.q_len = 12}};
  Gradients gradients{call};
  Tensor table = call.memory.input(DType::f32, {12}, all(5));
  Tensor output = call.memory.output(DType::f32, {12});
  std::vector<Binding> bindings{bucket = call.memory.input(DType::i32, {12}, all(1)), limit = table,
                                bias = table, unread = table};
  float untouched = gradients.dq().front();
};

TEST_F(BackwardErrors, AForwardThatKeptNoLse) {
  call.arguments.lse.reset();
  EXPECT_THAT(calling(), throws(argument, "'lse'"));
}

TEST_F(BackwardErrors, GradientsThatDoNotExist) {
  EXPECT_THAT(asking_for(bucket = output), throws(argument, "'bucket'"));
  EXPECT_THAT(asking_for(limit = output), throws(argument, "'limit'"));
  EXPECT_THAT(asking_for(unread = output), throws(argument, "'unread'"));
  gradients.arguments.tables = {};
  gradients.arguments.dsinks = output.sliced(0, 0, 1);
  EXPECT_THAT(calling(), throws(argument, "'dsinks'", "'sinks'"));
}

TEST_F(BackwardErrors, GradientsThatDoNotFit) {
  EXPECT_THAT(asking_for(bias = output.sliced(0, 0, 11)),
              throws(argument, "'bias'", "[12]", "[11]"));
  EXPECT_THAT(asking_for(bias = Tensor(output.data(), DType::bf16, {12})),
              throws(argument, "'bias'", "f32"));
  gradients.arguments.tables = {};
  gradients.arguments.dout = gradients.arguments.dout.sliced(2, 0, 11);
  EXPECT_THAT(calling(), throws(argument, "'dout'", "[1, 1, 12, 64]", "[1, 1, 11, 64]"));
}

} // namespace
} // namespace kiln::test
