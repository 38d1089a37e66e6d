#include "runtime/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

namespace kiln::test {
namespace {

std::multiset<const std::byte *> bytes_of(const Tensor &tensor) {
  std::multiset<const std::byte *> bytes;
  const int64_t size = size_of(tensor.dtype());
  for (int64_t element = 0; element < tensor.elements(); ++element) {
    int64_t offset = 0, rest = element;
    for (int dim = 0; dim < tensor.rank(); rest /= tensor.shape()[dim++])
      offset += rest % tensor.shape()[dim] * tensor.strides()[dim];
    for (int64_t byte = 0; byte < size; ++byte)
      bytes.insert(static_cast<const std::byte *>(tensor.data()) + offset * size + byte);
  }
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  const auto draw = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  std::vector<float> memory(1000);
  const auto draw_tensor = [&] {
    return Tensor(&memory[draw(480, 520)], draw(0, 1) ? DType::f16 : DType::f32,
                  {draw(1, 4), draw(1, 4), draw(1, 4)},
                  {draw(-30, 30), draw(-9, 9), draw(-20, 20)});
  };
  for (int i = 0; i < 2000; ++i) {
    const Tensor a = draw_tensor(), b = draw_tensor();
    const auto of_a = bytes_of(a), of_b = bytes_of(b);
    ASSERT_EQ(runtime::overlaps_itself(a), std::ranges::adjacent_find(of_a) != of_a.end()) << i;
    ASSERT_EQ(runtime::overlap(a, b),
              std::ranges::any_of(of_a, [&](auto *byte) { return of_b.contains(byte); }))
        << i;
  }
}

TEST(Overlap, LeavesLargeSlicesOfOneTensorAlone) {
  constexpr int64_t length = 1 << 24, heads = 8, dim = 128, token = 3 * heads * dim;
  const auto part = [&](int64_t first_head, int64_t count) {
    return Tensor(reinterpret_cast<void *>(4096 + 2 * first_head * dim), DType::bf16,
                  {4, count, length, dim}, {length * token, dim, token, 1});
  };
  EXPECT_FALSE(runtime::overlaps_itself(part(0, heads)));
  EXPECT_FALSE(runtime::overlap(part(0, heads), part(heads, 2)));
  EXPECT_FALSE(runtime::overlap(part(2 * heads, heads), part(0, heads)));
  EXPECT_TRUE(runtime::overlap(part(0, heads), part(heads - 1, 2)));
}

} // namespace
} // namespace kiln::test
