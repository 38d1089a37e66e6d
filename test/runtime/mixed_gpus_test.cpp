// Attention, Gemm and exported files in one process that has GPUs of several kinds.

#include "child.h"
#include "mock/mock_driver.h"
#include "test/helpers/throws.h"

#include <kiln/device.h>
#include <kiln/reference.h>

#include <cmath>

namespace kiln::test {
namespace {

using testing::HasSubstr;
using MixedGpus = WithEmptyCache;

Buffer waves(const Device &device, const Dims &shape) {
  Buffer buffer(device, DType::bf16, shape);
  std::vector<float> values(buffer.tensor().elements());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(static_cast<float>(i * i % 1009));
  return buffer.write(values);
}

/// The mock's GPU memory is host memory, so the reference can read it.
struct Call {
  explicit Call(const Device &device, int64_t q_len = 70, int64_t k_len = 70)
      : q(waves(device, {1, 1, q_len, 64})), kv(waves(device, {1, 1, k_len, 64})),
        out(device, DType::bf16, q.tensor().shape()) {}

  bool is_right(const Attention &attention) const {
    attention.forward(arguments);
    return reference::check({}, arguments).passed();
  }

  Buffer q, kv, out;
  AttentionArguments arguments{.q = q, .k = kv, .v = kv, .out = out};
};

std::string last_ptx() { return std::string(mock::last_launch().ptx); }

TEST_F(MixedGpus, EachGetsItsOwnTargetFromOneObject) {
  const Attention attention;
  const Gemm gemm;
  for (const auto &[gpu, target] : {std::pair{mock::a100, ".target sm_80"},
                                    {mock::h100, ".target sm_90a"},
                                    {mock::a10, ".target sm_80"},
                                    {mock::b200, ".target sm_80"}}) {
    const Call call(Device::cuda(gpu));
    EXPECT_TRUE(call.is_right(attention)) << gpu;
    EXPECT_THAT(last_ptx(), HasSubstr(target));
    EXPECT_EQ(attention.kernel(call.arguments).compile(), last_ptx());

    const Buffer a = waves(Device::cuda(gpu), {64, 64});
    const Buffer out(Device::cuda(gpu), DType::bf16, {64, 64});
    gemm.run({a, a, out});
    EXPECT_TRUE(reference::check(gemm.epilogue(), {a, a, out}).passed()) << gpu;
    EXPECT_THAT(last_ptx(), HasSubstr(target));
  }
  const Call host(Device::emulator());
  EXPECT_TRUE(host.is_right(attention));
  EXPECT_THAT(attention.kernel(host.arguments).compile(), HasSubstr(".target sm_90a"));

  const Tensor old(mock::allocate_from_pool(mock::v100, 128), DType::bf16, {1, 1, 1, 64});
  EXPECT_THAT([&] { attention.forward({old, old, old, old}); },
              throws(ErrorKind::device, "Mock V100", "sm70"));
}

TEST_F(MixedGpus, AKernelForOneTargetIsRefusedWhereThatCannotRun) {
  const Buffer a = waves(Device::cuda(mock::a100), {64, 64});
  const Buffer out(Device::cuda(mock::a100), DType::bf16, {64, 64});
  const Tensor no_data(nullptr, DType::bf16, {64, 64});
  const Kernel for_first_gpu = Gemm().kernel({no_data, no_data, no_data});
  EXPECT_THAT(
      [&] { for_first_gpu.launch({{"a", a.tensor()}, {"b", a.tensor()}, {"out", out.tensor()}}); },
      throws(ErrorKind::device, "made for sm90", "Mock A100"));
}

TEST_F(MixedGpus, SplitsFillEveryResidentBlock) {
  for (const auto &[gpu, blocks] : {std::pair{mock::h100, 2}, {mock::a100, 4}}) {
    const Call chosen(Device::cuda(gpu), 1, 2000), fixed(Device::cuda(gpu), 1, 2000);
    ASSERT_TRUE(chosen.is_right(Attention()));
    const auto merge_arguments = mock::last_launch().arguments;
    ASSERT_TRUE(fixed.is_right(Attention({}, {.splits = blocks})));
    // Addresses differ, and extents do not.
    const auto extents = [](auto arguments) {
      std::erase_if(arguments, [](const auto &bytes) { return bytes.size() != sizeof(int32_t); });
      return arguments;
    };
    EXPECT_EQ(extents(merge_arguments), extents(mock::last_launch().arguments)) << gpu;
  }
}

TEST_F(MixedGpus, AFileServesEachWithTheBestThatItHas) {
  const std::string path = folder / "file.kiln";
  const auto exported = [&](const std::vector<std::string> &targets) {
    Attention().export_to(path, {{Call(Device::emulator()).arguments}}, targets);
    return Attention::load(path);
  };
  const auto ptx_on = [](const Attention &attention, int gpu) {
    EXPECT_TRUE(Call(Device::cuda(gpu)).is_right(attention)) << gpu;
    return last_ptx();
  };
  const Attention both = exported({"sm80", "sm90"}), smallest = exported({"sm86"});
  EXPECT_THAT(ptx_on(both, mock::h100), HasSubstr(".target sm_90a"));
  EXPECT_THAT(ptx_on(both, mock::b200), HasSubstr(".target sm_80"));
  EXPECT_THAT([&] { ptx_on(both, mock::a10); },
              throws(ErrorKind::argument, "no kernels for sm86 (Mock A10), only for sm80 sm90"));
  for (const int gpu : {mock::h100, mock::a100, mock::rtx5090})
    EXPECT_THAT(ptx_on(smallest, gpu), HasSubstr(".target sm_80"));
  EXPECT_TRUE(Call(Device::emulator()).is_right(smallest));

  // No GPU gets sm100 without being asked.
  const Attention unproven = exported({"sm100"});
  EXPECT_THAT([&] { ptx_on(unproven, mock::b200); },
              throws(ErrorKind::argument, "no kernels for sm80", "KILN_TARGET"));
}

} // namespace
} // namespace kiln::test
