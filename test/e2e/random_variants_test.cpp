// Random variants against brute force. With all scores 0 a row's LSE counts its visible keys, so
// one visible pair in a skipped tile, or one hidden pair in a tile called full, fails the check.

#include "random_variant.h"

namespace kiln::test {
namespace {

/// Two calls of the variant, with random lengths, scalars and tables.
void expect_right(const Variant &variant, const Parameters &parameters, int seed) {
  // Narrow tiles make many decisions of a short sequence. The LSE must show a single key.
  const Attention attention(variant, {.schedule = {{"tile_n", 32},
                                                   {"polynomial_exp", 0},
                                                   {"plan_bits", seed % 5 != 2},
                                                   {"descending", seed / 2 % 2},
                                                   {"early_masks", seed / 3 % 3},
                                                   {"fold_divisions", seed % 7 < 3}}});
  Dice dice(seed);
  const Problem several{.batch = 2,
                        .heads = 2,
                        .q_len = dice.between(130, 250),
                        .k_len = dice.between(100, 300),
                        .dim = 16};
  const Problem long_rows{
      .q_len = dice.between(1, 160), .k_len = dice.between(1000, 2300), .dim = 16};
  for (const Problem &problem : {several, long_rows}) {
    Call call(problem);
    Memory &memory = call.memory;
    memory.refill(call.arguments.q, [](const Dims &) { return 0; });
    const std::vector<Binding> bindings = parameters.draw(memory, dice, problem.k_len);
    ASSERT_TRUE(call.is_right(attention, bindings));
    // The accuracy rule's 1e-3 would miss one key in thousands.
    const AttentionArguments &x = call.arguments;
    const reference::AttentionResult exact = reference::attention(
        variant, {memory.on_host(x.q), memory.on_host(x.k), memory.on_host(x.v)},
        memory.on_host(bindings));
    const std::vector<float> lse = call.lse();
    EXPECT_THAT(std::vector<double>(lse.begin(), lse.end()),
                testing::Pointwise(testing::DoubleNear(2e-5), exact.lse));
  }
}

class RandomMasks : public testing::TestWithParam<int> {};

TEST_P(RandomMasks, MatchBruteForce) {
  const int seed = GetParam();
  const Parameters parameters;
  const Mask mask = [&](const Position &p) {
    return Generator(seed, p, parameters).condition(seed % 3);
  };
  expect_right({.mask = mask}, parameters, seed);
}

class RandomScores : public testing::TestWithParam<int> {};

TEST_P(RandomScores, MatchBruteForce) {
  const int seed = GetParam();
  const Parameters parameters;
  const Score score = [&](const Float &s, const Position &p) {
    Generator generator(seed, p, parameters);
    const Int bias = generator.mixture() % 4;
    return select(generator.condition(seed % 2), s + bias, s - 1);
  };
  expect_right({.score = score}, parameters, seed);
}

INSTANTIATE_TEST_SUITE_P(, RandomMasks, seeds(16), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, RandomScores, seeds(8), testing::PrintToStringParamName());

} // namespace
} // namespace kiln::test
