// Explanations against what kernels do, and against pictures that evaluate every pair.

#include "random_variant.h"

#include <kiln/explain.h>

namespace kiln::test {
namespace {

TEST(Explain, CountsTheTilesThatTheKernelVisits) {
  REQUIRE_EMULATOR("it counts the work");
  const Table<int, 2> doc("doc");
  const Attention attention({.mask = masks::causal() && masks::documents(doc)});
  Call call({.q_len = 900});
  const std::vector<Binding> bindings{
      doc = call.memory.input(DType::i32, {1, 900}, [](const Dims &i) { return i[1] / 400; })};
  reset_emulator_counters();
  attention.forward(call.arguments, bindings);

  const Explanation found = explain(attention, call.arguments, bindings);
  EXPECT_EQ(found.visited, tiles_visited(attention.kernel(call.arguments), call.problem));
  const double visible_flops = (2 * 400 * 401 / 2.0 + 100 * 101 / 2.0) * 4.0 * call.problem.dim;
  EXPECT_DOUBLE_EQ(found.useful, visible_flops / emulator_counters().mma_flops);
}

AttentionArguments shapes_only(int64_t q_len, int64_t k_len) {
  const Tensor q(nullptr, DType::bf16, {2, 2, q_len, 128}),
      k(nullptr, DType::bf16, {2, 2, k_len, 128});
  return {.q = q, .k = k, .v = k, .out = q};
}

TEST(Explain, NamesTheLineThatRunsMost) {
  const int first_line = __LINE__;
  const Mask mask = [](Position p) {
    const Int frame = p.q / 7 / 5 / 3 % 11 + p.k / 7 / 5 / 3 % 11; // Once for each query and key.
    const Bool near = abs(p.q - p.k) < 100;
    return near && frame != 3;
  };
  const Score score = [](Float s, Position p) { return s / (p.q + p.k); };
  const auto line_of = [](const Variant &variant) {
    return explain(Attention(variant), shapes_only(1000, 1000)).costliest_line;
  };
  const auto is_line = [&](int offset) {
    return testing::EndsWith("explain_test.cpp:" + std::to_string(first_line + offset));
  };
  EXPECT_THAT(line_of({mask}), is_line(3));
  EXPECT_THAT(line_of({mask, score}), is_line(6));
  EXPECT_EQ(line_of({}), "");
}

TEST(Explain, RefusesWhatItCannotTell) {
  const Attention plain;
  EXPECT_THAT([&] { explain(plain, shapes_only(8, 8), {}, 2, 0); },
              throws(argument, "no sequence 2"));
  EXPECT_THAT([&] { explain(plain, shapes_only(8, 1 << 21)); },
              throws(argument, "at most 1048576"));
  AttentionArguments cut = shapes_only(8, 8);
  cut.sequences.k_lengths = Tensor(nullptr, DType::i32, {2});
  EXPECT_THAT([&] { explain(plain, cut); }, throws(argument, "offsets, lengths or pages"));
  AttentionArguments listed = shapes_only(8, 8);
  listed.indices = Tensor(nullptr, DType::i32, {2, 1, 8, 4});
  EXPECT_THAT([&] { explain(plain, listed); }, throws(argument, "its lists of keys"));
  EXPECT_EQ(explain(plain, shapes_only(0, 8)).tiles + explain(plain, shapes_only(8, 0)).tiles, 0);
}

class RandomExplanations : public testing::TestWithParam<int> {};

TEST_P(RandomExplanations, MatchPictures) {
  const int seed = GetParam();
  const Parameters parameters;
  const Mask mask = [&](const Position &p) {
    return Generator(seed, p, parameters).condition(seed % 3);
  };
  Dice dice(seed);
  Memory memory;
  const int q_len = dice.between(1, 600), k_len = dice.between(500, 1300);
  const std::vector<Binding> bindings = memory.on_host(parameters.draw(memory, dice, k_len));
  const Explanation found = explain(Attention({mask}), shapes_only(q_len, k_len), bindings, 1, 1);
  const Picture picture(mask, {q_len, k_len, found.tile_q, found.tile_k, 1, 1}, bindings);
  EXPECT_TRUE(found.is_exact);
  for (int64_t row = 0; row < picture.rows(); ++row)
    for (int64_t column = 0; column < picture.columns(); ++column)
      ASSERT_EQ(found.picture.tile(row, column), picture.tile(row, column)) << row << ' ' << column;
  EXPECT_NEAR(found.picture.density(), picture.density(), 0.005);
}

INSTANTIATE_TEST_SUITE_P(, RandomExplanations, seeds(8), testing::PrintToStringParamName());

} // namespace
} // namespace kiln::test
