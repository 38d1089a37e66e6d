// The real driver's PTX compiler, which needs no GPU.

#include "fake_compiler.h"
#include "runtime/device/ptx_jit.h"

namespace kiln::test {
namespace {

namespace ptx_jit = runtime::ptx_jit;

std::string kernel_with_setmaxnreg(const std::string &directives) {
  return R"(.version 8.0
.target sm_90a
.address_size 64
.visible .entry example() )" +
         directives + " { setmaxnreg.dec.sync.aligned.u32 24; ret; }";
}

class PtxJit : public testing::Test {
  void TearDown() override { unsetenv("KILN_VERBOSE"); }
  void SetUp() override {
    setenv("KILN_VERBOSE", "1", 1);
    if (ptx_jit::version().empty())
      GTEST_SKIP() << "libnvidia-ptxjitcompiler.so.1 is not installed";
  }
};

TEST_F(PtxJit, HonoursSetmaxnreg) {
  testing::internal::CaptureStderr();
  std::string cubin =
      ptx_jit::compile(kernel_with_setmaxnreg(".reqntid 384 .minnctapersm 1"), "sm_90a");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(cubin, testing::StartsWith("\177ELF"));
}

TEST_F(PtxJit, NotesLostSpeedOnRequest) {
  testing::internal::CaptureStderr();
  ptx_jit::compile(kernel_with_setmaxnreg(""), "sm_90a");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("C7508"));
}

TEST_F(PtxJit, KeepsTheNotesOfEntriesThatItAssemblesInParallel) {
  testing::internal::CaptureStderr();
  const std::string cubin =
      ptx_jit::compile(kernel_with_setmaxnreg("") + "\n.visible .entry other() { ret; }", "sm_90a");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("C7508"));
  EXPECT_THAT(cubin, testing::HasSubstr(".text.other"));
}

TEST_F(PtxJit, PutsItsLogInErrors) {
  EXPECT_THAT([] { ptx_jit::compile(kernel_with_setmaxnreg(".nonsense"), "sm_90a"); },
              ThrowsError(ErrorKind::device, "line 4.*nonsense"));
}

} // namespace
} // namespace kiln::test
