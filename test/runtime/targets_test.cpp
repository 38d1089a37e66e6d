// Which code each of the mock driver's GPUs gets. KILN_TARGET is read once, so each use of Kiln is
// in a child process.

#include "child.h"
#include "fake_compiler.h"
#include "mock/mock_driver.h"
#include "runtime/export/file.h"
#include "runtime/kernel_state.h"

#include <kiln/stats.h>

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Targets = WithEmptyCache;

std::string run(const std::function<void()> &body) { return Child(body).finish(); }

std::string assembled_for(std::initializer_list<std::string> architectures) {
  std::string lines;
  for (const std::string &architecture : architectures)
    lines += "assembling with --gpu-name=sm_" + architecture + '\n';
  return lines;
}

TEST_F(Targets, OneKernelRunsOnGpusOfEveryKind) {
  const auto launch_on_each = [] {
    const Kernel kernel = example_kernel();
    // An A10's multiprocessor has room for one of the example's two blocks.
    for (const auto &[gpu, target, blocks] : {std::tuple{mock::h100, "sm90", 4},
                                              {mock::a100, "sm80", 4},
                                              {mock::a10, "sm86", 2},
                                              {mock::b200, "sm80", 4},
                                              {mock::rtx5090, "sm86", 2},
                                              {mock::h100, "sm90", 4}}) {
      const Example example(Device::cuda(gpu));
      kernel.launch(example.bindings());
      EXPECT_EQ(example.out.floats(), example.expected());
      EXPECT_EQ(Device::cuda(gpu).target(), target);
      EXPECT_EQ(mock::last_launch().blocks, blocks);
    }
    EXPECT_EQ(stats().compiles + stats().disk_hits, 3);
  };
  EXPECT_EQ(run(launch_on_each), assembled_for({"90a", "80", "86", "100", "120"}));
  EXPECT_EQ(run(launch_on_each), "");
}

TEST_F(Targets, KilnTargetIsUsedWhereTheGpuCanRunIt) {
  const auto launch = [](const char *target, int gpu) {
    return run([&] {
      setenv("KILN_TARGET", target, 1);
      const Example example(Device::cuda(gpu));
      example_kernel().launch(example.bindings());
      EXPECT_EQ(example.out.floats(), example.expected());
      std::fprintf(stderr, "%s", Device::cuda(gpu).target().c_str());
    });
  };
  EXPECT_EQ(launch("sm80", mock::h100), assembled_for({"90"}) + "sm80");
  EXPECT_EQ(launch("sm80", mock::a10), assembled_for({"86"}) + "sm86");
  EXPECT_EQ(launch("sm86", mock::a100), assembled_for({"80"}) + "sm86");
  EXPECT_EQ(launch("sm100", mock::b200), assembled_for({"100"}) + "sm100");
  EXPECT_EQ(launch("sm100", mock::b300), assembled_for({"103"}) + "sm100");
  EXPECT_EQ(launch("sm90", mock::a100),
            "error: KILN_TARGET is sm90, which the GPU (Mock A100, sm80) cannot run; choose from "
            "sm80, sm86\n");
  EXPECT_THAT(launch("sm90", mock::b200), HasSubstr("choose from sm80, sm86, sm100\n"));
  for (int gpu : {mock::h100, mock::rtx5090})
    EXPECT_THAT(launch("sm100", gpu), HasSubstr("KILN_TARGET is sm100, which the GPU"));
}

/// Release 0.1 exported sm100's kernels as sm_100a.
TEST_F(Targets, AStoredKernelForTheB200AloneIsRefusedOnAB300) {
  const auto launch = [](int gpu) {
    return run([&] {
      const Kernel fresh = example_kernel();
      compiler::Compiled stored = runtime::ExportedKernel::of(fresh).compiled;
      stored.ptx.replace(stored.ptx.find("sm_90a"), std::size("sm_90a") - 1, "sm_100a");
      const auto sm100 = compiler::Target::sm100;
      const Example example(Device::cuda(gpu));
      Kernel::State::wrap(std::make_shared<Kernel::State>(Kernel::State::of(fresh).traced,
                                                          Schedule(), sm100,
                                                          runtime::adopt(stored, sm100)))
          .launch(example.bindings());
      EXPECT_EQ(example.out.floats(), example.expected());
    });
  };
  EXPECT_EQ(launch(mock::b200), assembled_for({"100a"}));
  EXPECT_EQ(launch(mock::b300),
            "error: this kernel was made for sm_100a, which the GPU (Mock B300, "
            "sm103) cannot run; export it again with this Kiln\n");
}

TEST_F(Targets, LaunchesWholeClustersThatStartEarly) {
  const auto launch = [] {
    const Example example(Device::cuda());
    example_kernel("clustered").launch(example.bindings());
    EXPECT_EQ(example.out.floats(), example.expected());
    EXPECT_EQ(mock::last_launch().cluster, 3);
    EXPECT_EQ(mock::last_launch().blocks, 3);
    EXPECT_TRUE(mock::last_launch().starts_early);
  };
  EXPECT_EQ(run(launch), assembled_for({"90a"}));
  EXPECT_EQ(run(launch), "") << "from the disk cache";
}

} // namespace
} // namespace kiln::test
