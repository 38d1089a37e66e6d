// Lists of key blocks, which a planner turns into bits.

#include "gradients.h"

#include <kiln/explain.h>
#include <kiln/saved_variant.h>

namespace kiln::test {
namespace {

class Lists : public testing::Test {
protected:
  /// Most entries are padding, or name a block past the last.
  std::vector<Binding> draw(Call &call, int block, int width) const {
    const int64_t rows = (call.problem.q_len + block - 1) / block;
    return {lists = call.memory.input(DType::i32, {1, call.problem.heads, rows, width},
                                      call.memory.uniform(-2 * width, 3 * width))};
  }

  Table<int, 4> lists{"lists"};
};

TEST_F(Lists, HaveAnyWidthAndAreReadOnce) {
  constexpr int width = 5000;
  const Mask mask = masks::block_lists(32, lists, width);
  const Attention attention({mask});
  Call call({.heads = 2, .q_len = 150, .k_len = 1100, .dim = 16});
  const std::vector<Binding> bindings = draw(call, 32, width);
  reset_emulator_counters();
  ASSERT_TRUE(call.is_right(attention, bindings));
  if (!device().is_emulator())
    return;
  const Kernel kernel = attention.kernel(call.arguments);
  EXPECT_EQ(emulator_counters().tensors.at("lists").bytes_read, 2 * 5 * width * sizeof(int));
  EXPECT_EQ(tiles_visited(kernel, call.problem),
            tiles_needed(kernel, mask, call.problem, bindings));
}

TEST_F(Lists, AreReadOnceByEachKernelOfTheBackward) {
  const Attention attention({masks::block_lists(64, lists, 100) && masks::causal()});
  Call call({.heads = 2, .kv_heads = 1, .q_len = 300, .k_len = 500, .dim = 16});
  const std::vector<Binding> bindings = draw(call, 64, 100);
  reset_emulator_counters();
  EXPECT_TRUE(Gradients(call).are_right(attention, bindings));
  if (device().is_emulator()) // The forward, and the kernels for dK, dQ and large scores.
    EXPECT_LE(emulator_counters().tensors.at("lists").bytes_read, 4 * 2 * 5 * 100 * sizeof(int));
}

TEST_F(Lists, FollowOffsetKeys) {
  const Scalar<int> offset("offset");
  const Attention attention({remap(masks::block_lists(16, lists, 70),
                                   [&](Position p) { return p.at(p.q, p.k + offset); })});
  Call call({.q_len = 70, .k_len = 512, .dim = 16});
  for (const int shift : {0, 7, -300, 1001}) {
    std::vector<Binding> bindings = draw(call, 16, 70);
    bindings.push_back(offset = shift);
    EXPECT_TRUE(call.is_right(attention, bindings)) << shift;
  }
}

// Blocks of 4 keys are too small for bits, and a plan without bits has none for lists.
TEST_F(Lists, AreSearchedWhereTheyHaveNoBits) {
  for (const auto [block, width, has_bits] : {std::array{4, 20, 1}, {4, 70, 1}, {32, 70, 0}}) {
    Call call({.q_len = 70, .k_len = 300, .dim = 16});
    const Attention attention({masks::block_lists(block, lists, width)},
                              {.schedule = {{"plan_bits", has_bits}, {"tile_n", 16}}});
    EXPECT_TRUE(call.is_right(attention, draw(call, block, width))) << block << ' ' << width;
  }
}

TEST_F(Lists, AreSavedAndExplained) {
  const Variant variant{masks::block_lists(128, lists, 80)};
  const Attention loaded(parse_variant(to_text(variant)));
  EXPECT_EQ(to_text(loaded.variant()), to_text(variant));

  // Every list ends alike, but query block i names the key blocks below i.
  std::vector<int> entries(16 * 80);
  for (int place = 0; int &entry : entries) {
    entry = place % 80 < place / 80 ? place % 80 : -1;
    ++place;
  }
  const Tensor x(nullptr, DType::bf16, {1, 1, 2048, 128});
  const Explanation found = explain(loaded, {.q = x, .k = x, .v = x, .out = x},
                                    {lists = Tensor(entries.data(), DType::i32, {1, 1, 16, 80})});
  EXPECT_NEAR(found.useful * found.visited * found.tile_q * found.tile_k / (128 * 128), 120, 2);
}

TEST_F(Lists, AreNoWiderThanTheirTable) {
  Call call({.q_len = 64, .dim = 16});
  const std::vector<Binding> bindings = draw(call, 64, 100);
  EXPECT_THAT(
      [&] { Attention({masks::block_lists(64, lists, 101)}).forward(call.arguments, bindings); },
      throws(ErrorKind::argument, "'lists' has extent 100", "index 100"));
  EXPECT_THAT([&] { masks::block_lists(64, lists, -1); }, throws(ErrorKind::argument, "width"));
}

} // namespace
} // namespace kiln::test
