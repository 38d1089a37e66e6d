#include "runtime/device/cuda_gpus.h"

#include "runtime/device/cuda_driver.h"
#include "support/message.h"

#include <kiln/error.h>

#include <algorithm>
#include <vector>

namespace kiln::runtime {
namespace {

constexpr int least_compute_capability = 80;

bool is_supported(const DeviceProperties &gpu) {
  return gpu.compute_capability >= least_compute_capability;
}

int gpu_count() {
  int count = 0;
  KILN_CUDA(cuDeviceGetCount, &count);
  return count;
}

[[noreturn]] void refuse_missing(int ordinal) {
  throw Error(ErrorKind::device,
              concat("there is no GPU ", ordinal, ": the driver sees ", gpu_count()));
}

DeviceProperties read_properties(int gpu) {
  auto attribute = [&](int which) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, which, gpu);
    return value;
  };
  char name[256] = {};
  KILN_CUDA(cuDeviceGetName, name, sizeof name - 1, gpu);
  return {.name = name,
          .compute_capability = 10 * attribute(cuda::device_major) + attribute(cuda::device_minor),
          .multiprocessors = attribute(cuda::device_multiprocessors),
          .shared_bytes_per_block = attribute(cuda::device_shared_bytes)};
}

const std::vector<DeviceProperties> &all_gpus() {
  static const auto &gpus = *new std::vector([] {
    std::vector<DeviceProperties> found(gpu_count());
    for (int ordinal = 0; DeviceProperties &gpu : found)
      gpu = read_properties(gpu_handle(ordinal++));
    return found;
  }());
  return gpus;
}

} // namespace

int gpu_handle(int ordinal) {
  int handle = 0;
  if (cuda::driver().cuDeviceGet(&handle, ordinal) != cuda::success)
    refuse_missing(ordinal);
  return handle;
}

const DeviceProperties &gpu_properties(int ordinal) {
  const std::vector<DeviceProperties> &gpus = all_gpus();
  if (ordinal < 0 || ordinal >= std::ssize(gpus))
    refuse_missing(ordinal);
  const DeviceProperties &gpu = gpus[ordinal];
  if (!is_supported(gpu))
    throw Error(ErrorKind::device,
                concat("GPU ", ordinal, " (", gpu.name, ") is sm", gpu.compute_capability,
                       ", and Kiln needs sm", least_compute_capability,
                       " (Ampere) or later; use such a GPU, or pass host memory to run on the "
                       "emulator"));
  return gpu;
}

std::optional<int> first_supported_gpu() {
  try {
    const std::vector<DeviceProperties> &gpus = all_gpus();
    const auto found = std::ranges::find_if(gpus, is_supported);
    return found == gpus.end() ? std::nullopt : std::optional<int>(found - gpus.begin());
  } catch (const Error &) {
    return std::nullopt;
  }
}

} // namespace kiln::runtime
