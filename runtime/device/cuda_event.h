#pragma once

#include "runtime/device/cuda_driver.h"

#include <memory>

namespace kiln::runtime {

struct DestroyEvent {
  void operator()(cuda::Event event) const noexcept {
    cuda::loaded_driver()->cuEventDestroy(event);
  }
};

/// A point in a stream's work.
using CudaEvent = std::unique_ptr<cuda::OpaqueEvent, DestroyEvent>;

inline CudaEvent make_event(unsigned flags = 0) {
  cuda::Event event = nullptr;
  KILN_CUDA(cuEventCreate, &event, flags);
  return CudaEvent(event);
}

} // namespace kiln::runtime
