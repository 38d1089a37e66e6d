// Memory in whole blocks that a mask hides never affects a result, even if it holds NaN.

#include "gradients.h"

namespace kiln::test {
namespace {

/// Holds the results with NaN in the keys and values that are `hidden` to those with zeros there.
void expect_unread(const Variant &variant, const Problem &problem,
                   const std::function<bool(int64_t)> &hidden,
                   const std::function<std::vector<Binding>(Memory &)> &bind = {}) {
  Call call(problem);
  Gradients gradients(call);
  const std::vector<Binding> bindings = bind ? bind(call.memory) : std::vector<Binding>();
  const Attention attention(variant);
  const auto fill_hidden = [&](double value) {
    for (const Tensor &tensor : {call.arguments.k, call.arguments.v})
      call.memory.refill(
          tensor, [&](const Dims &i) { return hidden(i[2]) ? value : std::sin(i[2] * 7 + i[3]); });
  };
  fill_hidden(NAN);
  gradients.compute(attention, bindings);
  fill_hidden(0);
  EXPECT_TRUE(call.holds_result_of(variant, bindings));
  EXPECT_TRUE(gradients.are_accurate(variant, bindings));
}

TEST(HiddenBlocks, OfAnyMaskAre128KeysLong) {
  const auto odd = [](int64_t k) { return k / 128 % 2 == 1; };
  const Score tilted = [](Float s, Position p) { return s + Float(p.k % 2); };
  const Mask ranges = [](Position p) {
    return (p.k >= 30 && p.k < 128) || (p.k >= 290 && p.k < 384);
  };
  expect_unread({[](Position p) { return p.k / 128 % 2 == 0; }}, {.k_len = 512}, odd);
  expect_unread({ranges, tilted}, {.k_len = 512}, odd);
  expect_unread({ranges}, {.q_len = 70, .k_len = 512, .dim = 256}, odd);
}

TEST(HiddenBlocks, PastATopLeftDiagonal) {
  const Variant window{masks::top_left(masks::sliding_window(50)), scores::soft_cap(20)};
  expect_unread(window, {.q_len = 256, .k_len = 400}, [](int64_t k) { return k >= 256; });
}

TEST(HiddenBlocks, OfABlockMaskHaveItsOwnSize) {
  const Table<bool, 4> map("map");
  const Table<int32_t, 4> lists("lists");
  for (const auto &[size, dim] : {std::pair<int64_t, int64_t>{64, 128}, {16, 64}}) {
    const auto odd = [=](int64_t k) { return k / size % 2 == 1; };
    expect_unread({masks::block_sparse(size, map)}, {.k_len = 256, .dim = dim}, odd,
                  [&](Memory &memory) {
                    const auto is_even = [](const Dims &i) { return i[3] % 2 == 0; };
                    return std::vector<Binding>{
                        map = memory.input(DType::boolean, {1, 1, 1, 256 / size}, is_even)};
                  });
  }
  const auto odd = [](int64_t k) { return k / 32 % 2 == 1; };
  expect_unread(
      {masks::block_lists(32, lists, 2)}, {.k_len = 128, .dim = 128}, odd, [&](Memory &memory) {
        return std::vector<Binding>{
            lists = memory.input(DType::i32, {1, 1, 1, 2}, [](const Dims &i) { return 2 * i[3]; })};
      });
}

} // namespace
} // namespace kiln::test
