// A user's routine on streams and in graphs, over the mock driver.

#include "child.h"
#include "heap_allocations.h"
#include "mock/mock_driver.h"
#include "test/helpers/throws.h"

#include <kiln/device.h>
#include <kiln/routine.h>

namespace kiln::test {
namespace {

class OwnRoutine : public WithEmptyCache {
protected:
  Kernel step(const char *name, const std::function<void(const Range &, const Range &)> &body) {
    return Kernel(name, [&] {
      work_loop({(rows + 63) / 64}, 1, [&](Int tile) { body({tile * 64, 64}, {0, 8}); });
    });
  }

  const Dims shape{dynamic, 8};
  const Global X{"x", DType::f32, shape}, Sum{"sum", DType::f32, shape},
      Out{"out", DType::f32, shape};
  const Scalar<int> rows{"rows"};
  /// out = x + 1, by way of a temporary that must start as zeros.
  const Routine routine{"increment",
                        {.inputs = {{X, {rows, 8}}},
                         .outputs = {{Out, {rows, 8}}},
                         .temporaries = {{Sum, {rows, 8}}},
                         .kernels = {step("adds",
                                          [&](auto &down, auto &all) {
                                            store_add(Sum, down.first, 0, load(X, down, all));
                                          }),
                                     step("ends", [&](auto &down, auto &all) {
                                       store(Out, down.first, 0, load(Sum, down, all) + 1);
                                     })}}};
};

TEST_F(OwnRoutine, ItsFirstCallIsCapturedAndAWarmOneAllocatesNothing) {
  Buffer x(Device::cuda(mock::h100), DType::f32, {3, 8}), out = x.to(Device::cuda(mock::h100));
  const auto stream = mock::create_stream(mock::primary_context(mock::h100));
  mock::begin_capture(stream);
  routine.launch({X = x, Out = out}, stream);
  const auto graph = mock::end_capture(stream);
  ASSERT_NE(graph, nullptr);
  EXPECT_THAT(out.floats(), testing::Each(0));
  for (const float value : {2.0F, 5.0F}) {
    x.write(std::vector(24, value));
    mock::replay(graph);
    EXPECT_THAT(out.floats(), testing::Each(value + 1));
  }
  mock::destroy(graph);

  routine.launch({X = x, Out = out}, stream);
  EXPECT_EQ(mock::last_launch().stream, stream);
  mock::set_working(false);
  const int allocations = heap_allocations;
  routine.launch({X = x, Out = out}, stream);
  EXPECT_EQ(heap_allocations - allocations, 1); // The mock makes this one, to queue the fill.
  mock::set_working(true);
}

TEST_F(OwnRoutine, TensorsOfDifferentKernelsMustShareADevice) {
  const Buffer x(Device::cuda(mock::h100), DType::f32, {3, 8}), out = x.to(Device::emulator());
  const auto launch = [&] { routine.launch({X = x, Out = out}); };
  EXPECT_THAT(launch, throws(ErrorKind::argument, "'out'", "in host memory, but 'x' is on GPU 0"));
}

} // namespace
} // namespace kiln::test
