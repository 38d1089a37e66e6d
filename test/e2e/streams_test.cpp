// A host's threads, streams and graphs. test/runtime has the same cases over a mock driver.

#include "graph.h"

#include <future>

namespace kiln::test {
namespace {

TEST(Streams, ANewThreadWithNoContextGetsTheSameResult) {
  const Attention attention({.mask = masks::causal()});
  Call call({});
  ASSERT_TRUE(call.is_right(attention));
  const std::vector<float> first = call.out();
  call.poison_outputs();
  std::async(std::launch::async, [&] { attention.forward(call.arguments); }).get();
  device().synchronize();
  EXPECT_EQ(call.out(), first);
}

TEST(Streams, AGraphCapturedAfterAWarmUpFollowsNewData) {
  REQUIRE_GPU("graphs");
  const Table<int, 2> doc("doc");
  const Attention attention({.mask = masks::documents(doc)});
  Call call({.q_len = 512});
  const Tensor ids = call.memory.input(DType::i32, {1, 512}, [](auto &at) { return at[1] / 128; });
  ASSERT_TRUE(call.is_right(attention, {doc = ids}));

  const Graph graph([&](Stream stream) { attention.forward(call.arguments, {doc = ids}, stream); });
  call.memory.refill(call.arguments.q, call.memory.normal());
  call.memory.refill(ids, [](auto &at) { return at[1] / 200; });
  call.poison_outputs();
  graph.replay();
  EXPECT_TRUE(call.holds_result_of(attention.variant(), {doc = ids}));
}

} // namespace
} // namespace kiln::test
