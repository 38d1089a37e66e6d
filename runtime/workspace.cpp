#include "runtime/workspace.h"

#include "runtime/device/cuda_device.h"
#include "runtime/device/host_device.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

Device &device_of(const Tensor &tensor) {
  const std::optional<GpuMemory> memory = find_gpu_memory(tensor.data());
  return memory ? cuda_device(*memory) : host_device();
}

} // namespace

Workspace::Workspace(const Tensor &neighbour, size_t bytes, Stream stream)
    : loan_(device_of(neighbour).borrow(std::max<size_t>(bytes, 1), stream)) {}

std::shared_ptr<KeptMemory> keep_beside(const Tensor &neighbour, size_t bytes, Stream stream) {
  return device_of(neighbour).keep(bytes, stream);
}

void fill_zero(const Tensor &dense, Stream stream) {
  if (dense.elements() != 0)
    device_of(dense).zero(dense.data(), dense.elements() * size_of(dense.dtype()), stream);
}

} // namespace kiln::runtime
