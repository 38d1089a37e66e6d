// A backward that is compiled in the background, by the real compiler, for the mock driver.

#include "child.h"
#include "mock/mock_driver.h"
#include "test/helpers/throws.h"

#include <kiln/attention.h>
#include <kiln/cache.h>
#include <kiln/device.h>
#include <kiln/stats.h>

#include <algorithm>
#include <thread>

namespace kiln::test {
namespace {

class PrepareBackward : public WithEmptyCache {
protected:
  ~PrepareBackward() override { forbid_compiling(false); }

  static Buffer rows() { return {Device::cuda(mock::h100), DType::f16, {1, 1, 64, 24}}; }

  static size_t count_cached_kernels() {
    return std::ranges::count_if(list_cache().entries, [](const CacheEntry &entry) {
      return entry.file.ends_with(".kernel");
    });
  }

  const Buffer x = rows(), dq = rows(), dk = rows(), dv = rows();
  const Buffer lse{Device::cuda(mock::h100), DType::f32, {1, 1, 64}};
  const AttentionArguments arguments{.q = x, .k = x, .v = x, .out = x, .lse = lse};
  const GradientArguments gradients{.dout = x, .dq = dq, .dk = dk, .dv = dv};
};

TEST_F(PrepareBackward, FillsTheCachesDuringACaptureAndOutlivesItsObject) {
  const size_t kernels = Attention().backward_kernels(arguments, gradients).size();
  const uint64_t compiles = stats().compiles;
  Stream stream = mock::create_stream(mock::primary_context(mock::h100));
  mock::begin_capture(stream);
  Attention().prepare_backward(arguments, gradients);
  for (int waited_ms = 0; count_cached_kernels() < kernels; waited_ms += 10) {
    ASSERT_LT(waited_ms, 120'000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  auto *graph = mock::end_capture(stream);
  ASSERT_NE(graph, nullptr);
  mock::destroy(graph);
  EXPECT_EQ(stats().compiles, compiles);

  forbid_compiling();
  mock::set_working(false);
  EXPECT_NO_THROW(Attention().backward(arguments, gradients));
  mock::set_working(true);
  EXPECT_EQ(stats().compiles, compiles + kernels);
}

TEST_F(PrepareBackward, LeavesErrorsToTheBackward) {
  const Attention attention({}, {.deterministic = true});
  GradientArguments wrong = gradients;
  wrong.dq = lse;
  attention.prepare_backward(arguments, wrong);
  EXPECT_THAT([&] { attention.backward(arguments, wrong); },
              throws(ErrorKind::argument, "'dq' must have the shape"));

  forbid_compiling();
  attention.prepare_backward(arguments, gradients);
  EXPECT_THAT([&] { attention.backward(arguments, gradients); },
              throws(ErrorKind::compile, "forbid_compiling"));
  EXPECT_EQ(count_cached_kernels(), 0);
}

} // namespace
} // namespace kiln::test
