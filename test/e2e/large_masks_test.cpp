// Masks of many like terms, which the compiler turns back into a loop.

#include "gradients.h"

namespace kiln::test {
namespace {

/// Causal, and each image sees all of itself. The images overlap, and their sizes vary.
Mask images(int count) {
  return [=](const Position &p) {
    Bool sees = p.k <= p.q;
    for (int i = 1; i <= count; ++i) {
      const int first = i * 37 % 190 + 1, end = first + 2 + i * i % 23;
      sees = sees || (p.q >= first && p.q < end && p.k >= first && p.k < end);
    }
    return sees;
  };
}

/// With all scores 0, a row's LSE counts its visible keys.
testing::AssertionResult counts_right(const Mask &mask, Call &call,
                                      const std::vector<Binding> &bindings = {}) {
  const Attention attention({.mask = mask});
  call.memory.refill(call.arguments.q, all(0));
  reset_emulator_counters();
  const testing::AssertionResult result = call.is_right(attention, bindings);
  if (const Kernel kernel = attention.kernel(call.arguments); device().is_emulator())
    EXPECT_EQ(tiles_visited(kernel, call.problem),
              tiles_needed(kernel, mask, call.problem, bindings));
  return result;
}

TEST(LargeMasks, HaveCodeThatGrowsOnlyByTheirNumbers) {
  Call call({.q_len = 200, .dim = 16});
  const auto lines = [&](int count) {
    return std::ranges::count(Attention({images(count)}).kernel(call.arguments).compile(), '\n');
  };
  // Each square has two numbers, and storing one takes a line or two and its source location.
  EXPECT_LT(lines(300) - lines(20), 280 * 2 * 4);
  EXPECT_TRUE(counts_right(images(20), call));
}

TEST(LargeMasks, HaveRightGradients) {
  EXPECT_TRUE(has_right_gradients(Attention({images(20)}),
                                  {.heads = 2, .kv_heads = 1, .q_len = 200, .dim = 16}));
}

TEST(LargeMasks, TakeScalarsListsAndTermsOfSeveralForms) {
  std::vector<Scalar<int>> bands;
  for (int i = 0; i < 17; ++i)
    bands.emplace_back("band" + std::to_string(i));
  const Table<int, 4> lists("lists");
  const Mask on_a_band = [&](const Position &p) {
    return any(17, [&](int i) { return p.k - p.q == bands[i]; });
  };
  Call call({.heads = 2, .q_len = 100, .k_len = 600, .dim = 16});
  std::vector<Binding> bindings{
      lists = call.memory.input(DType::i32, {1, 2, 7, 20}, call.memory.uniform(-20, 22))};
  for (int i = 0; i < 17; ++i)
    bindings.push_back(bands[i] = i * i - 100);
  EXPECT_TRUE(counts_right(masks::block_lists(16, lists, 20) || (on_a_band && !images(20)), call,
                           bindings));
}

} // namespace
} // namespace kiln::test
