// Temporary memory, on the emulator and against the mock driver.

#include "runtime/workspace.h"

#include "fake_compiler.h"
#include "mock/mock_driver.h"
#include "runtime/device/cuda_device.h"

namespace kiln::test {
namespace {

using runtime::Workspace;
using testing::ElementsAre;

constexpr size_t bytes = 1000, large = 2 << 20;

Buffer buffer_on(const Device &device) { return {device, DType::f32, {4}}; }

TEST(Workspace, IsAlignedAndBesideItsNeighbour) {
  for (const Device &device : {Device::emulator(), Device::cuda(1)}) {
    const Buffer neighbour = buffer_on(device);
    const Workspace workspace(neighbour, bytes, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(workspace.data()) % 256, 0);
    const auto place = runtime::find_gpu_memory(workspace.data() + bytes - 1);
    EXPECT_EQ(place ? place->ordinal : -1, device.is_emulator() ? -1 : 1);
  }
}

TEST(Workspace, FillsExactlyATensorWithZeros) {
  for (const Device &device : {Device::emulator(), Device::cuda()}) {
    const Buffer buffer = buffer_on(device).write(std::vector<float>{1, 2, 3, 4});
    runtime::fill_zero(buffer.tensor().sliced(0, 1, 2), nullptr);
    runtime::fill_zero(Tensor(nullptr, DType::f32, {0}), nullptr);
    EXPECT_THAT(buffer.floats(), ElementsAre(1, 0, 0, 4));
  }
}

TEST(Workspace, ComesFromOnePoolAndWaitsForNothing) {
  const Buffer neighbour = buffer_on(Device::cuda());
  Stream stream = mock::create_stream(mock::primary_context(0));
  const Workspace first(neighbour, large, nullptr);
  const auto costs = [] {
    return std::tuple(mock::calls("cuMemPoolCreate"), mock::calls("cuMemAlloc_v2"),
                      mock::calls("cuMemFree_v2"), mock::calls("cuStreamSynchronize"));
  };
  const auto before = costs();
  const std::byte *gone = Workspace(neighbour, large, stream).data();
  EXPECT_EQ(costs(), before);
  EXPECT_FALSE(runtime::find_gpu_memory(gone));
}

TEST(Workspace, ReportsAFullGpuAndAForeignStream) {
  const Buffer neighbour = buffer_on(Device::cuda());
  EXPECT_THAT([&] { Workspace(neighbour, size_t{1} << 40, nullptr); },
              ThrowsError(ErrorKind::memory, "no room for the 1099511627776 bytes"));
  Stream foreign = mock::create_stream(mock::primary_context(1));
  EXPECT_THAT([&] { Workspace(neighbour, large, foreign); },
              ThrowsError(ErrorKind::device, "the stream must belong"));
}

TEST(Workspace, BelongsToTheGraphThatCapturesIt) {
  const Buffer neighbour = buffer_on(Device::cuda());
  Stream stream = mock::create_stream(mock::primary_context(0));
  const auto capture = [&] {
    mock::begin_capture(stream);
    std::byte *first = Workspace(neighbour, bytes, stream).data();
    {
      const Workspace again(neighbour, bytes, stream);
      EXPECT_EQ(again.data(), first);
      EXPECT_NE(Workspace(neighbour, 4 * bytes, stream).data(), first);
      EXPECT_NE(Workspace(neighbour, bytes, stream).data(), first);
      runtime::fill_zero(Tensor(first, DType::boolean, {bytes}), stream);
    }
    return std::pair(mock::end_capture(stream), first);
  };
  const auto [graph, memory] = capture();
  ASSERT_NE(graph, nullptr);
  const auto [other_graph, other_memory] = capture();
  EXPECT_NE(other_memory, memory);
  memory[bytes - 1] = std::byte{1}; // The mock's memory is the host's.
  mock::replay(graph);
  EXPECT_EQ(memory[bytes - 1], std::byte{0});
  mock::destroy(graph);
  const auto [next_graph, next_memory] = capture();
  EXPECT_EQ(next_memory, memory);
  mock::destroy(other_graph);
  mock::destroy(next_graph);
}

TEST(Workspace, LeavesAnotherStreamsCaptureValid) {
  const Buffer neighbour = buffer_on(Device::cuda());
  Stream capturing = mock::create_stream(mock::primary_context(0));
  mock::begin_capture(capturing);
  EXPECT_NE(Workspace(neighbour, bytes, mock::create_stream(mock::primary_context(0))).data(),
            nullptr);
  auto *graph = mock::end_capture(capturing);
  ASSERT_NE(graph, nullptr);
  mock::destroy(graph);
}

} // namespace
} // namespace kiln::test
