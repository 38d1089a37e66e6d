#pragma once

#include "runtime/device/cuda_device.h"

#include <kiln/tensor.h>

#include <initializer_list>

namespace kiln::runtime {

/// Where a call will run, for a caller that chooses its kernels by that. It keeps the driver's
/// answer for the call's launches, so that asking early costs no more.
class Place {
public:
  /// The place is the device of the first tensor with elements, or `default_device` if that tensor
  /// has no data. With no such tensor nothing will run, and the place is the emulator, which leaves
  /// CUDA alone. Null pointers are skipped. Throws ErrorKind::device for a GPU that is too old.
  /// Every call starts here, so this also throws any fault that an earlier one has recorded.
  explicit Place(std::initializer_list<const Tensor *> tensors = {});

  const DeviceProperties &device() const { return *device_; }

  /// Null for the emulator, and where only another of the call's tensors can name the context.
  Device *gpu() const;

  /// Whether work queued on `stream` goes into a CUDA graph.
  bool is_capturing(Stream stream) const;

  /// As `find_gpu_memory`, but it does not ask the driver again about the constructor's tensor or
  /// its allocation.
  std::optional<GpuMemory> find(const void *pointer) const {
    const bool is_known = pointer == pointer_ || (memory_ && memory_->surely_holds(pointer));
    return is_known ? memory_ : find_gpu_memory(pointer);
  }

private:
  const void *pointer_ = nullptr;
  std::optional<GpuMemory> memory_;
  const DeviceProperties *device_;
};

/// Throws a fault that a kernel has recorded, once. It waits for nothing, and costs one load for
/// each device.
void throw_recorded_fault();

/// The name of the Fault with this code, if this process has made one.
std::optional<std::string> name_of_fault(int64_t code);

} // namespace kiln::runtime
