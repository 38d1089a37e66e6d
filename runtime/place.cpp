#include "runtime/place.h"

#include "runtime/device/cuda_driver.h"
#include "runtime/device/cuda_gpus.h"
#include "runtime/device/host_device.h"
#include "runtime/targets.h"

namespace kiln::runtime {

Place::Place(std::initializer_list<const Tensor *> tensors) : device_(&host_device().properties()) {
  throw_recorded_fault();
  for (const Tensor *tensor : tensors) {
    if (!tensor || tensor->elements() == 0)
      continue;
    pointer_ = tensor->data();
    memory_ = pointer_ ? find_gpu_memory(pointer_) : std::nullopt;
    if (memory_)
      device_ = &gpu_properties(memory_->ordinal);
    else if (!pointer_)
      device_ = &default_device();
    return;
  }
}

Device *Place::gpu() const {
  if (!memory_)
    return nullptr;
  cuda::Context context = memory_->context;
  if (!context)
    KILN_CUDA(cuCtxGetCurrent, &context);
  return context ? &cuda_device(*memory_) : nullptr;
}

bool Place::is_capturing(Stream stream) const {
  return memory_ && stream && cuda_device(*memory_).is_capturing(stream);
}

} // namespace kiln::runtime
