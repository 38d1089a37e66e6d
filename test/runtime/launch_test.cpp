// Binding, checking and launching, on the emulator.

#include "child.h"
#include "fake_compiler.h"
#include "support/manifest.h"

#include <kiln/stats.h>

#include <dlfcn.h>

namespace kiln::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Launch : public WithEmptyCache {
protected:
  auto launching(std::vector<Binding> changes) {
    return [this, changes] { kernel.launch(example.bindings(changes)); };
  }
  Tensor view(const Dims &shape, const Dims &strides, int64_t first_byte = 0) const {
    return {static_cast<char *>(spare.tensor().data()) + first_byte, DType::f32, shape, strides};
  }
  static auto Refused(const std::string &pattern) {
    return ThrowsError(ErrorKind::argument, pattern);
  }

  Kernel kernel = example_kernel();
  Example example{Device::emulator()};
  Buffer spare{Device::emulator(), DType::f32, {64}};
};

TEST_F(Launch, PassesEveryKindOfArgument) {
  kernel.launch(example.bindings());
  EXPECT_THAT(example.out.floats(), ElementsAre(55, 106, 157, 208, 59, 110, 161, 212));
}

TEST_F(Launch, NewShapesAndScalarsCompileNothing) {
  kernel.launch(example.bindings());
  Stats before = stats();
  Example other(Device::emulator(), 3, 400);
  other.offset = -50;
  kernel.launch(other.bindings());
  EXPECT_EQ(other.out.floats(), other.expected());
  EXPECT_EQ(stats().compiles, before.compiles);
  EXPECT_EQ(stats().memory_hits, before.memory_hits + 1);
}

TEST_F(Launch, CountsTrafficByTensor) {
  reset_emulator_counters();
  kernel.launch(example.bindings());
  EmulatorCounters counters = emulator_counters();
  EXPECT_EQ(counters.launches, 2);
  EXPECT_EQ(counters.tensors["x"].bytes_read, 32);
  EXPECT_EQ(counters.tensors["out"].bytes_written, 32);
  EXPECT_EQ(counters.tensors["(plan)"].bytes_written, 16);
  EXPECT_EQ(counters.total.bytes_written, 48);
}

TEST_F(Launch, IgnoresTheStrideOfAnExtentOfOne) {
  Example row(Device::emulator(), 1, 4);
  kernel.launch(
      row.bindings({{"x", Tensor(row.x.tensor().data(), DType::f32, {1, 4}, {-3, 1})},
                    {"out", Tensor(row.out.tensor().data(), DType::f32, {1, 4}, {0, 1})}}));
  EXPECT_EQ(row.out.floats(), row.expected());

  Example one(Device::emulator(), 1, 1);
  kernel.launch(one.bindings({{"x", Tensor(one.x.tensor().data(), DType::f32, {1, 1}, {5, 9})}}));
  EXPECT_EQ(one.out.floats(), one.expected());
}

TEST_F(Launch, BroadcastsAnInputWithStrideZero) {
  launching({{"x", Tensor(example.x.tensor().data(), DType::f32, {2, 4}, {0, 1})}})();
  EXPECT_THAT(example.out.floats(), ElementsAre(55, 106, 157, 208, 55, 106, 157, 208));
}

TEST_F(Launch, ReadsATableBackwards) {
  auto *last = static_cast<int32_t *>(example.table.tensor().data()) + 3;
  launching({{"table", Tensor(last, DType::i32, {4}, {-1})}})();
  EXPECT_THAT(example.out.floats(), ElementsAre(205, 156, 107, 58, 209, 160, 111, 62));
}

TEST_F(Launch, ReadsAnEmptyTableAsZeros) {
  launching({{"table", Tensor(nullptr, DType::i32, {0})}})();
  EXPECT_THAT(example.out.floats(), ElementsAre(5, 6, 7, 8, 9, 10, 11, 12));
}

TEST_F(Launch, RunsNothingForAnEmptyOutput) {
  reset_emulator_counters();
  Example empty(Device::emulator(), 0, 4);
  kernel.launch(empty.bindings());
  kernel.launch(kernel.plan(empty.bindings()), empty.bindings());
  kernel.launch(Example(Device::emulator(), 0, 0).bindings());
  EXPECT_EQ(emulator_counters().launches, 0);
}

TEST_F(Launch, RefusesBadBindingsBeforeCompiling) {
  uint64_t compiles = stats().compiles;
  EXPECT_THAT([&] { kernel.launch({}); }, Refused("fake_compiler.cpp:[0-9]+: .* is not bound"));
  EXPECT_THAT(launching({{"table", example.x.tensor()}}), Refused("'table' has rank 1"));
  EXPECT_THAT(launching({{"table", spare.tensor()}}), Refused("'table' has dtype i32"));
  EXPECT_THAT(launching({{"x", Tensor(nullptr, DType::f32, {2, 4})}}),
              Refused("'x'.*null address"));
  EXPECT_THAT(launching({{"out", view({2, 4}, {4, 1}, 2)}}), Refused("not aligned for f32"));
  EXPECT_THAT(launching({{"x", view({compiler::max_extent + 1, 4}, {0, 1})}}),
              Refused("fake_compiler.cpp:[0-9]+: tensor 'x' .* at most 1073740800"));
  EXPECT_THAT(launching({{"x", view({1000, 4}, {int64_t{1} << 62, 1})}}), Refused("more memory"));
  EXPECT_EQ(stats().compiles, compiles);
}

TEST_F(Launch, RefusesRowsThatTmaCannotRead) {
  EXPECT_THAT(launching({{"x", view({2, 4}, {1, 4})}}), Refused("stride 1 .* contiguous copy"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {4, 1}, 4)}}), Refused("multiple of 16 bytes"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {5, 1})}}),
              Refused("20 bytes in dimension 0.* multiple of 4 elements"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {-4, 1}, 16)}}), Refused("stride of -16 bytes"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {int64_t{1} << 38, 1})}}), Refused("below 2\\^40"));
  EXPECT_THAT(example.out.floats(), Each(0));
}

TEST_F(Launch, RefusesRowsThatTmaWouldWritePast) {
  auto into_three_columns = launching({{"out", view({2, 3}, {4, 1})}});
  EXPECT_NO_THROW(into_three_columns());
  kernel = example_kernel("", {{"staged_store", 1}});
  EXPECT_NO_THROW(launching({})());
  EXPECT_THAT(into_three_columns, Refused("'out'.* rows of 12 bytes.*staged_store=0"));
}

TEST_F(Launch, RefusesAnOutputThatOverlaps) {
  EXPECT_THAT(launching({{"out", view({2, 4}, {0, 1})}}), Refused("'out'.* share an address"));
  EXPECT_THAT(launching({{"out", view({2, 4}, {3, 1})}}), Refused("'out'.* share an address"));
  EXPECT_THAT(launching({{"out", example.x.tensor()}}), Refused("'out'.* overlaps 'x'"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {4, 1}, 16)}, {"out", view({2, 4}, {4, 1})}}),
              Refused("overlaps 'x'"));
  EXPECT_THAT(launching({{"x", view({2, 4}, {8, 1})}, {"out", view({2, 4}, {4, 1}, 36)}}),
              Refused("overlaps 'x'"));
}

TEST_F(Launch, AcceptsAnOutputInterleavedWithAnInput) {
  launching({{"x", view({2, 4}, {8, 1})}, {"out", view({2, 4}, {8, 1}, 16)}})();
  std::vector<float> values = spare.floats();
  values.resize(16);
  EXPECT_THAT(values, ElementsAre(0, 0, 0, 0, 55, 105, 155, 205, 0, 0, 0, 0, 55, 105, 155, 205));
}

TEST_F(Launch, AKeptPlanServesOtherTensorsWithoutPlanning) {
  Plan plan = kernel.plan(example.bindings());
  EXPECT_EQ(plan.bytes(), 16);
  Example layer(Device::emulator());
  layer.x.write(std::vector<float>(8, -1));
  reset_emulator_counters();
  example_kernel().launch(plan, layer.bindings());
  EXPECT_EQ(layer.out.floats(), layer.expected());
  EXPECT_EQ(emulator_counters().launches, 1);
}

TEST_F(Launch, AKeptPlanServesAnyScalarThatNoPlannerReads) {
  kernel.launch(kernel.plan(example.bindings({{"gain", 9.0}})), example.bindings());
  EXPECT_EQ(example.out.floats(), example.expected());
}

TEST_F(Launch, RefusesAPlanMadeForSomethingElse) {
  Plan plan = kernel.plan(example.bindings());
  Example taller(Device::emulator(), 3, 4);
  EXPECT_THAT([&] { kernel.launch(plan, taller.bindings()); },
              Refused("of shape \\[2, 4\\], not \\[3, 4\\]; make a new one"));
  EXPECT_THAT([&] { kernel.launch(plan, example.bindings({{"offset", int64_t{8}}})); },
              Refused("'offset' = 7, not 8"));
  EXPECT_THAT([&] { example_kernel("another").launch(plan, example.bindings()); },
              Refused("another kernel"));
}

TEST_F(Launch, EachSpecializationIsOneEntry) {
  Example taller(Device::emulator(), 3, 4);
  uint64_t compiles = stats().compiles;
  for (const Example *each : {&example, &taller, &example})
    kernel.specialize(each->bindings()).launch(each->bindings());
  EXPECT_EQ(stats().compiles, compiles + 2);
  EXPECT_EQ(taller.out.floats(), taller.expected());

  Kernel special = kernel.specialize(example.bindings());
  EXPECT_TRUE(special.is_specialized_for(example.bindings()));
  EXPECT_FALSE(special.is_specialized_for(taller.bindings()));
  EXPECT_THAT([&] { special.launch(taller.bindings()); }, Refused("\\[3, 4\\]"));
}

TEST(Buffer, RoundsAndConverts) {
  Device host = Device::emulator();
  std::vector<float> values = {0, -2, 1 + 0x1p-8f, 1 + 0x3p-8f};
  EXPECT_THAT(Buffer(host, DType::f32, {4}).floats(), Each(0));
  EXPECT_EQ(Buffer(host, DType::f16, {4}).write(values).to(host).floats(), values);
  EXPECT_THAT(Buffer(host, DType::bf16, {2, 2}).write(values).floats(),
              ElementsAre(0, -2, 1, 1 + 0x1p-6f));
  EXPECT_THAT(Buffer(host, DType::boolean, {4}).write(values).ints(), ElementsAre(0, 1, 1, 1));
  std::vector<int64_t> extremes = {INT64_MIN, INT64_MAX};
  EXPECT_EQ(Buffer(host, DType::i64, {2}).write(extremes).ints(), extremes);
}

TEST(Buffer, RefusesWhatItCannotHold) {
  Device host = Device::emulator();
  Buffer ints(host, DType::i32, {1});
  auto refused = [](const char *pattern) { return ThrowsError(ErrorKind::argument, pattern); };
  EXPECT_THAT([&] { ints.write(std::vector<float>{1, 2}); }, refused("takes 1 values, not 2"));
  EXPECT_THAT([&] { ints.write(std::vector<float>{1.5}); }, refused("cannot hold 1.5"));
  EXPECT_THAT([&] { ints.write(std::vector<int64_t>{1LL << 31}); }, refused("hold 2147483648"));
  EXPECT_THAT([&] { Buffer(host, DType::f16, {1}).ints(); }, refused("no integers"));
  EXPECT_THAT([&] { Buffer(host, DType::f16, {1LL << 40, 1LL << 40}); }, refused("shape"));
}

TEST(Device, WithoutADriverIsTheEmulator) {
  if (dlopen("libcuda.so.1", RTLD_NOW))
    GTEST_SKIP() << "this machine has an NVIDIA driver";
  EXPECT_TRUE(Device::best().is_emulator());
  EXPECT_THAT([] { Device::cuda(); },
              ThrowsError(ErrorKind::device, "driver is missing.*emulator"));
}

} // namespace
} // namespace kiln::test
