// How the backward divides its work on a GPU of 132 multiprocessors.

#include "attention/schedules/division.h"

#include <kiln/masks.h>

#include <gmock/gmock.h>

#include <random>

namespace kiln::attention {
namespace {

constexpr int multiprocessors = 132;

AttentionArguments call_of(int64_t batch, int64_t heads, int64_t kv_heads, int64_t q_len,
                           int64_t k_len) {
  const Tensor q(nullptr, DType::bf16, {batch, heads, q_len, 128});
  const Tensor k(nullptr, DType::bf16, {batch, kv_heads, k_len, 128});
  return {q, k, k, q};
}

Division divide(const Mask &mask, const AttentionArguments &call, const Bindings &bindings = {}) {
  return WorkModel(mask).divide(call, bindings, multiprocessors);
}

TEST(Division, LeavesACallThatFillsTheDeviceOrIsShort) {
  for (const Mask &mask : {Mask(), masks::causal()}) {
    for (const int64_t length : {1024, 4096, 16384})
      EXPECT_FALSE(divide(mask, call_of(32768 / length, 8, 8, length, length)).divides());
    EXPECT_FALSE(divide(mask, call_of(2, 16, 2, 8192, 8192)).divides());
    EXPECT_FALSE(divide(mask, call_of(1, 2, 2, 512, 512)).divides());
    EXPECT_FALSE(divide(mask, call_of(0, 2, 2, 8192, 8192)).divides());
  }
}

TEST(Division, SharesOutAGroupsHeadsFirst) {
  const Division division = divide(masks::causal(), call_of(1, 16, 1, 8192, 8192));
  EXPECT_GE(division.keys.heads, 4);
  EXPECT_EQ(division.keys.ranges, 1);
  EXPECT_EQ(division.queries.parts(), 1);
}

TEST(Division, CutsRangesWhereThereAreNoHeadsToShareOut) {
  EXPECT_GE(divide({}, call_of(1, 40, 40, 32760, 512)).keys.ranges, 3) << "160 tiles";
  EXPECT_GE(divide({}, call_of(1, 8, 8, 256, 65536)).queries.ranges, 6) << "16 tiles";
  const Mask by_head = [](const Position &p) { return p.k <= p.q + p.h; };
  const TileDivision keys = divide(by_head, call_of(1, 16, 1, 8192, 8192)).keys;
  EXPECT_EQ(keys.heads, 1);
  EXPECT_GE(keys.ranges, 4);
}

TEST(Division, CountsOnlyTheKeysThatSomeQuerySees) {
  const AttentionArguments call = call_of(1, 12, 3, 4096, 11000);
  EXPECT_FALSE(divide({}, call).divides());
  EXPECT_GT(divide(masks::top_left(masks::causal()), call).keys.parts(), 1);
}

TEST(Division, KnowsThatAWindowIsLittleWork) {
  const Scalar<int> window("window");
  const AttentionArguments call = call_of(1, 1, 1, 8192, 8192);
  EXPECT_FALSE(divide(masks::sliding_window(128), call).divides());
  EXPECT_FALSE(divide(masks::sliding_window(window), call, {window = 128}).divides());
  EXPECT_TRUE(divide(masks::sliding_window(window), call, {window = 8000}).divides());
}

TEST(Division, LeavesDocumentsWholeOnceHalfTheDeviceIsBusy) {
  const Table<int, 2> doc("doc");
  const Mask mask = masks::causal() && masks::documents(doc);
  EXPECT_FALSE(divide(mask, call_of(1, 32, 4, 4096, 4096)).divides());
  EXPECT_TRUE(divide(mask, call_of(1, 16, 1, 4096, 4096)).divides());
}

/// `workspace_bytes` sees no bindings, and the parts' sums must not grow with the length.
TEST(Division, HasFewPartsAndNoMoreWithBindings) {
  const Scalar<int> window("window");
  const WorkModel model(masks::sliding_window(window));
  std::mt19937 random(1);
  const auto up_to = [&](int bits) -> int64_t { return 1 + random() % (2U << random() % bits); };
  for (int draw = 0; draw < 500; ++draw) {
    const int64_t kv_heads = up_to(3), group = up_to(5), keys = up_to(16);
    const AttentionArguments call = call_of(1, kv_heads * group, kv_heads, up_to(16), keys);
    const TileDivision unbound = model.divide(call, {}, multiprocessors).keys;
    const TileDivision bound = model.divide(call, {window = up_to(14)}, multiprocessors).keys;
    ASSERT_LE(bound.parts(), unbound.parts());
    ASSERT_EQ(group % bound.heads, 0);
    ASSERT_TRUE(unbound.parts() == 1 ||
                unbound.parts() * kv_heads * keys <= 8 * multiprocessors * 128);
  }
}

} // namespace
} // namespace kiln::attention
