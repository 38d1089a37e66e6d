// A schedule changes speed and never meaning.

#include "gradients.h"
#include "harness.h"

#include <kiln/cache.h>
#include <kiln/tune.h>

namespace kiln::test {
namespace {

class Schedules : public testing::TestWithParam<const char *> {};

TEST_P(Schedules, GiveTheSameAttention) {
  // Rows with no tile, one tile and several take every path through a pipelined loop.
  const Attention attention({.mask = masks::sliding_window(280)},
                            {.schedule = Schedule::parse(GetParam())});
  const int64_t heads = device().is_emulator() ? 1 : 70;
  EXPECT_TRUE(is_right(attention, {.heads = heads, .q_len = 700, .k_len = 420}));
}

INSTANTIATE_TEST_SUITE_P(
    , Schedules,
    testing::Values(
        "tile_m=64, consumers=1, lag=0, ping_pong=0, dynamic_order=0, stages=1",
        "tile_m=128, consumers=2, lag=0, ping_pong=0, staged_store=1",
        "tile_m=128, consumers=2, lag=0, ping_pong=1, stages=3, section_kib=0",
        "tile_m=128, consumers=2, lag=1, ping_pong=0, outer_stages=2, tile_n=176",
        "tile_m=128, consumers=2, lag=2, dynamic_order=0, staged_store=2",
        "tile_m=128, consumers=2, register_operand=1, staged_store=0, tile_n=80",
        "tile_m=192, consumers=3, lag=1, ping_pong=1, tile_n=64",
        "tile_m=256, consumers=2, tile_n=64",
        "tile_m=256, consumers=1, tile_n=32, correction=1, lazy_rescale=0, polynomial_exp=8",
        "tile_m=256, consumers=2, tile_n=64, lag=2, correction=1, polynomial_exp=3",
        "tile_m=256, consumers=4, tile_n=32, lag=0", "tile_m=256, consumers=2, tile_n=64, pair=1"));

/// Some versions of ptxas would put the weights in Q's registers, which only a GPU shows.
TEST(Schedule, KeepsAnOperandBesideAProductAsWide) {
  for (auto [dim, size] : {std::pair{32, 32}, {64, 64}, {128, 128}, {128, 64}, {32, 96}}) {
    Schedule schedule = Schedule::parse("tile_m=64, consumers=1, lag=0, register_operand=1");
    EXPECT_TRUE(is_right(Attention({}, {.schedule = schedule.set("tile_n", size)}),
                         {.heads = 1, .q_len = 64, .k_len = 300, .dim = dim, .v_dim = size}));
  }
}

class BackwardSchedules : public testing::TestWithParam<const char *> {};

TEST_P(BackwardSchedules, GiveTheSameGradients) {
  const Attention attention({.mask = masks::sliding_window(150)},
                            {.backward_schedule = Schedule::parse(GetParam())});
  EXPECT_TRUE(has_right_gradients(attention, {.heads = 2, .kv_heads = 1, .q_len = 203, .dim = 40}));
}

INSTANTIATE_TEST_SUITE_P(, BackwardSchedules,
                         testing::Values("split=0, tile_n=64, split_columns=1, early_mmas=2",
                                         "split=0, tile_n=64, split_columns=2, early_reads=2",
                                         "split=0, tile_n=32, early_mmas=3, early_reads=1",
                                         "split=0, late_exchange=1, ping_pong=0",
                                         "split=0, late_exchange=1, stages=2, ping_pong=1",
                                         "split=1, tile_n=32, split_columns=1, stages=1"));

/// The schedule that the forward's or the backward's main kernel gets for a causal call.
Schedule schedule_for(const Schedule &named, int64_t dim, bool is_backward = false) {
  const Tensor x(nullptr, DType::bf16, {1, 1, 300, dim}), lse(nullptr, DType::f32, {1, 1, 300});
  const Attention attention({masks::causal()}, {.schedule = named, .backward_schedule = named});
  if (!is_backward)
    return attention.kernel({x, x, x, x, lse}).schedule();
  const std::vector<Kernel> kernels = attention.backward_kernels({x, x, x, x, lse}, {x, x, x, x});
  const auto is_main = [](const Kernel &kernel) {
    return kernel.schedule().get("split").has_value();
  };
  return std::ranges::find_if(kernels, is_main)->schedule();
}

struct OneOption {
  const char *name;
  std::vector<int> values;
  bool is_backward = false;
};

class OneNamedOption : public testing::TestWithParam<OneOption> {};

TEST_P(OneNamedOption, ChangesOthersOnlyToFit) {
  const auto &[name, values, is_backward] = GetParam();
  const std::string_view letters = name;
  std::seed_seq seed(letters.begin(), letters.end());
  std::mt19937 random(seed);
  const int value = values[random() % values.size()];
  const int64_t dim = 64 << random() % 2;
  const Schedule named{{name, value}};
  SCOPED_TRACE(named.to_string() + " at dim " + std::to_string(dim));

  const Schedule chosen = schedule_for(named, dim, is_backward);
  EXPECT_EQ(chosen.get(name), value);
  Schedule unshrunk = named.with_defaults(schedule_for({}, dim, is_backward));
  // Consumers that shared rows would fit, but the documented choice is as many as divide the rows.
  const int rows_each = 64 >> unshrunk.get("split_columns").value_or(0);
  if (letters == "tile_m" && value % (rows_each * *unshrunk.get("consumers")) != 0)
    unshrunk.set("consumers", value / rows_each);
  if (chosen.to_string() != unshrunk.to_string())
    EXPECT_THAT([&] { schedule_for(unshrunk, dim, is_backward); },
                throws(ErrorKind::schedule, "does not fit"));

  const Problem problem{.q_len = 140, .dim = dim};
  EXPECT_TRUE(is_backward ? has_right_gradients(
                                Attention({masks::causal()}, {.backward_schedule = named}), problem)
                          : is_right(Attention({masks::causal()}, {.schedule = named}), problem));
}

const OneOption single_options[] = {{"tile_m", {64, 192}},        {"tile_n", {112, 160, 176}},
                                    {"consumers", {1, 3, 4}},     {"stages", {4, 8}},
                                    {"outer_stages", {1, 4}},     {"lag", {0, 2}},
                                    {"ping_pong", {0}},           {"dynamic_order", {0}},
                                    {"section_kib", {1, 4096}},   {"register_operand", {0, 1}},
                                    {"staged_store", {0, 8}},     {"producer_registers", {56, 120}},
                                    {"lazy_rescale", {0, 3}},     {"polynomial_exp", {3, 8}},
                                    {"correction", {1}},          {"pair", {1}},
                                    {"tile_m", {64, 192}, true},  {"tile_n", {48, 128}, true},
                                    {"consumers", {1, 3}, true},  {"stages", {1, 4}, true},
                                    {"early_mmas", {0, 1}, true}, {"early_reads", {0, 2}, true}};

INSTANTIATE_TEST_SUITE_P(, OneNamedOption, testing::ValuesIn(single_options), [](const auto &info) {
  return std::string(info.param.is_backward ? "backward_" : "forward_") + info.param.name;
});

TEST(Schedule, GetsBackWhatNeedNotHaveShrunk) {
  if (device().target() != "sm90")
    GTEST_SKIP() << "needs sm90";
  // Registers are short, so fewer stages, which come first in the order, would not help.
  const Schedule expected{{"tile_n", 128}, {"tile_m", 192}, {"consumers", 3}};
  EXPECT_EQ(schedule_for({{"tile_n", 128}}, 64).to_string(),
            expected.with_defaults(schedule_for({}, 64)).to_string());
}

TEST(Schedule, ThatShrankIsFoundWithoutCompiling) {
  const std::string shrunk = schedule_for({{"tile_n", 176}}, 128).to_string();
  forbid_compiling();
  EXPECT_NO_THROW(EXPECT_EQ(schedule_for({{"tile_n", 176}}, 128).to_string(), shrunk));
  forbid_compiling(false);
}

TEST(Schedule, ThatTheDocsShowWorks) {
  for (const char *options :
       {"tile_n=176,register_operand=0", "lag=1,tile_n=128", "tile_n=128,stages=3"})
    EXPECT_TRUE(is_right(Attention({masks::causal()}, {.schedule = Schedule::parse(options)}),
                         {.q_len = 200, .dim = 128}))
        << options;
}

TEST(Schedule, PairsOfBlocksTakeWhateverTheirProductsLoad) {
  if (device().target() != "sm100")
    GTEST_SKIP() << "needs sm100";
  const AttentionOptions options{
      .schedule = Schedule::parse("tile_m=512, pair=1, correction=1, tile_n=64")};
  for (int dim : {40, 128})
    EXPECT_TRUE(is_right(Attention({.mask = masks::causal()}, options),
                         {.heads = 3, .q_len = 600, .k_len = 333, .dim = dim}));

  Call call({});
  Gradients gradients(call);
  const Attention training({}, {.backward_schedule = Schedule::parse("tile_m=256, pair=1")});
  EXPECT_THAT([&] { training.backward(call.arguments, gradients.arguments); },
              throws(ErrorKind::schedule, "pair=0"));
}

TEST(Schedule, ThatOverflowsTensorMemoryIsRefused) {
  if (device().target() != "sm100")
    GTEST_SKIP() << "needs sm100";
  const Call call({.dim = 128});
  const Attention attention({}, {.schedule = Schedule::parse("tile_m=256, tile_n=160")});
  EXPECT_THAT([&] { attention.forward(call.arguments); },
              throws(ErrorKind::schedule, "columns of tensor memory, and a block has 512"));
}

/// On the emulator, so that nothing is kept. Its times differ enough to move the search.
TEST(Schedule, IsTunedToTheFastestThatIsRight) {
  Call call({.q_len = 70, .k_len = 20, .dim = 256, .v_dim = 8, .layout = Layout::padded});
  const AttentionArguments on_host = call.on_host();
  const auto first_byte = [&] { return *static_cast<const std::byte *>(on_host.out.data()); };
  const std::byte before = first_byte();
  std::vector<Trial> right, refused;
  const auto note = [&](const Trial &trial) {
    (trial.failure.empty() ? right : refused).push_back(trial);
  };
  const Trial best =
      tune({}, {on_host}, {}, {.device = Device::emulator(), .most_trials = 16, .on_trial = note});

  EXPECT_EQ(right.size() + refused.size(), 16);
  EXPECT_THAT(refused, testing::AllOf(testing::Not(testing::IsEmpty()),
                                      testing::Each(testing::Field(
                                          &Trial::failure, testing::HasSubstr("does not fit")))));
  EXPECT_THAT(right,
              testing::Each(testing::Field(&Trial::seconds, testing::Ge(0.99 * best.seconds))));
  EXPECT_GT(best.seconds, 0);
  EXPECT_TRUE(call.is_right(Attention({}, {.schedule = best.schedule})));
  EXPECT_EQ(first_byte(), before);
  EXPECT_THAT([&] { tune({}, {on_host}, {}, {.most_trials = 0}); },
              throws(ErrorKind::argument, "one trial"));
}

TEST(Schedule, ThatCannotFitIsRefused) {
  const auto run_with = [](int dim, const char *options) {
    return [=] {
      Attention({}, {.schedule = Schedule::parse(options)}).forward(Call({.dim = dim}).arguments);
    };
  };
  EXPECT_THAT(run_with(256, "tile_m=128, consumers=2, tile_n=128, stages=8"),
              throws(ErrorKind::schedule, "shared memory"));
  EXPECT_THAT(run_with(64, "tile_m=128, consumers=1, ping_pong=0, tile_n=256, stages=1"),
              throws(ErrorKind::schedule, "registers"));
}

TEST(Schedule, MayHaveMoreConsumersThanBlocksOfRows) {
  const Attention attention({masks::causal()}, {.schedule = {{"tile_m", 64}, {"consumers", 2}}});
  EXPECT_TRUE(is_right(attention, {.q_len = 100, .k_len = 200, .dim = 128}));
}

} // namespace
} // namespace kiln::test
