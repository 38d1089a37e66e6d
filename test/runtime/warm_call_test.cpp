// What a warm forward through the C API costs, in allocations and in calls to the mock driver.

#include "child.h"
#include "heap_allocations.h"
#include "mock/mock_driver.h"
#include "test/helpers/c_call.h"

#include <kiln/device.h>
#include <kiln/kernel.h>
#include <kiln/loops.h>

#include <map>

namespace kiln::test {
namespace {

using Counts = std::map<std::string, int>;
class WarmCall : public WithEmptyCache, public testing::WithParamInterface<mock::Ordinal> {};

Counts driver_calls() {
#define KILN_COUNT(name, suffix, version, parameters) {#name, mock::calls(#name #suffix)},
  return {KILN_CUDA_FUNCTIONS(KILN_COUNT)};
#undef KILN_COUNT
}

/// The calls to the driver that one forward makes. It must allocate nothing.
Counts cost_of(const kiln_call &call) {
  const Counts before = driver_calls();
  const int allocations = heap_allocations;
  const kiln_status status = kiln_forward(&call);
  EXPECT_EQ(heap_allocations - allocations, 0);
  EXPECT_EQ(status, KILN_OK) << kiln_last_error();
  Counts cost;
  for (const auto &[name, count] : driver_calls())
    if (count != before.at(name) && name != "cuCtxGetCurrent")
      cost[name] = count - before.at(name);
  return cost;
}

TEST_P(WarmCall, AllocatesNothingAndAsksTheDriverLittle) {
  const Buffer packed(Device::cuda(GetParam()), DType::bf16, {4, 1, 128, 64});
  mock::set_current(mock::primary_context(GetParam()));
  mock::set_working(false);
  const auto part = [&](int index) { return packed.tensor().sliced(0, index, 1); };
  const AttentionArguments arguments{.q = part(0), .k = part(1), .v = part(2), .out = part(3)};
  const std::string path = folder / "window.kiln";
  const std::vector<Binding> bindings{{"window", int64_t{9}}};

  kiln_variant *variant = nullptr;
  kiln_attention *compiled = nullptr, *loaded = nullptr;
  ASSERT_OK(kiln_variant_parse("kiln variant 1\nscalar @window i32\nmask\n%0 = less k @window\n"
                               "return %0\nend",
                               &variant));
  ASSERT_OK(kiln_attention_create(variant, nullptr, &compiled));
  CCall call(compiled, arguments, bindings);
  const kiln_call *example = &call;
  ASSERT_OK(kiln_export(&example, 1, nullptr, path.c_str()));
  ASSERT_OK(kiln_attention_load(path.c_str(), &loaded));

  const Counts least{{"cuPointerGetAttributes", 1}, {"cuCtxGetId", 1}, {"cuLaunchKernelEx", 1}};
  for (const kiln_attention *attention : {compiled, loaded}) {
    call.attention = attention;
    ASSERT_OK(kiln_forward(&call));
    Counts cost = cost_of(call);
    EXPECT_LE(cost["cuTensorMapEncodeTiled"], 2); // Two tensors may share a slot of the memo.
    cost.erase("cuTensorMapEncodeTiled");
    EXPECT_EQ(cost, least);
  }

  // Nothing is remembered of a tensor that changes: its map is made, and its memory is found, anew.
  call.q->shape[2] = call.out->shape[2] = 100;
  EXPECT_EQ(cost_of(call).contains("cuTensorMapEncodeTiled"), GetParam() == mock::h100);
  const Buffer elsewhere(Device::cuda(1), DType::bf16, {1, 1, 128, 64});
  call.v = call.convert(elsewhere.tensor());
  EXPECT_EQ(kiln_forward(&call), KILN_ERROR_ARGUMENT);
  mock::set_working(true);
}

INSTANTIATE_TEST_SUITE_P(, WarmCall, testing::Values(mock::h100, mock::a100));

class GraphOfCodeAlone : public WithEmptyCache {};

TEST_F(GraphOfCodeAlone, IsWatchedOnlyOnceManyModulesLast) {
  const Buffer out(Device::cuda(mock::h100), DType::f32, {64, 1});
  Stream stream = mock::create_stream(mock::primary_context(mock::h100));
  const auto capture = [&](float value) {
    const auto fill = [&] {
      const Global tensor("out", DType::f32, {dynamic, 1});
      work_loop({Int(1)}, 1, [&](const Int &) { store(tensor, 0, 0, zeros(64, 1) + value); });
    };
    mock::begin_capture(stream);
    Kernel("fill", fill, {{"dynamic_order", 0}}).launch({{"out", out.tensor()}}, stream);
    return mock::end_capture(stream);
  };
  const int watched = mock::calls("cuUserObjectCreate");
  auto *first = capture(0);
  EXPECT_EQ(mock::calls("cuUserObjectCreate"), watched);
  for (int value = 1; value <= 64; ++value)
    mock::destroy(capture(static_cast<float>(value)));
  EXPECT_GT(mock::calls("cuUserObjectCreate"), watched);
  mock::replay(first);
  EXPECT_EQ(out.floats(), std::vector<float>(64, 0));
  mock::destroy(first);
}

} // namespace
} // namespace kiln::test
