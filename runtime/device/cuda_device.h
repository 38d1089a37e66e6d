#pragma once

#include "runtime/device/cuda_api.h"
#include "support/device.h"

#include <optional>

namespace kiln::runtime {

struct GpuMemory {
  int ordinal = 0;
  cuda::Context context = nullptr; ///< Null for pooled and virtual memory, which has none.
  cuda::Address range_start = 0;
  size_t range_bytes = 0;

  /// Whether `pointer` is in the same allocation. The range of virtual memory may span GPUs.
  bool surely_holds(const void *pointer) const {
    return context && reinterpret_cast<cuda::Address>(pointer) - range_start < range_bytes;
  }
};

/// The GPU that holds `pointer`, or nothing for host memory. Never loads or initializes CUDA.
std::optional<GpuMemory> find_gpu_memory(const void *pointer);

/// The context in which to use `memory`: the thread's current one if that is on the same GPU, else
/// the memory's own, else the GPU's primary one. The result lasts as long as the process. Throws
/// ErrorKind::device for a GPU that is missing or unsupported.
Device &cuda_device(const GpuMemory &memory);

/// Waits for all work in every context that Kiln has used and that still exists. Never loads CUDA.
/// Throws ErrorKind::device while one of them is capturing a graph.
void synchronize_gpus();

} // namespace kiln::runtime
