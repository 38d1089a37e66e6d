#include "runtime/device/cuda_context.h"

#include "runtime/device/cuda_driver.h"

#include <kiln/error.h>

namespace kiln::runtime {

CudaContext::CudaContext(cuda::Context handle, int ordinal) : handle_(handle), ordinal_(ordinal) {
  cuda::ContextScope scope(handle_);
  cuda::OutsideCapture outside;
  cuda::Address address = 0;
  KILN_CUDA(cuMemHostRegister, &fault_record_, sizeof fault_record_, cuda::register_mapped);
  KILN_CUDA(cuMemHostGetDevicePointer, &address, &fault_record_, 0);
  fault_record_.device_address = reinterpret_cast<void *>(address);
}

// A destroyed context's handle may not be used, even to ask. But its pages are unpinned with it.
bool CudaContext::exists() const noexcept {
  unsigned type = 0;
  int attribute = cuda::pointer_memory_type;
  void *value = &type;
  return cuda::loaded_driver()->cuPointerGetAttributes(
             1, &attribute, &value, cuda::address_of(&fault_record_)) == cuda::success &&
         type != 0;
}

void CudaContext::synchronize() const {
  cuda::ContextScope scope(handle_);
  const cuda::Result result = cuda::driver().cuCtxSynchronize();
  if (result == cuda::error_while_capturing)
    throw Error(ErrorKind::device, "cannot wait for the GPU while a CUDA graph is being captured; "
                                   "do so before or after the capture");
  if (result != cuda::success)
    cuda::fail("cuCtxSynchronize", result);
}

cuda::Stream CudaContext::own_stream() {
  std::unique_lock lock(mutex_);
  if (own_stream_)
    return own_stream_;
  lock.unlock(); // If the GPU is full, the next call runs the host's allocator.
  cuda::OutsideCapture outside;
  cuda::Stream stream = nullptr;
  KILN_CUDA(cuStreamCreate, &stream, cuda::stream_non_blocking);
  lock.lock();
  if (own_stream_)
    cuda::driver().cuStreamDestroy(stream);
  else
    own_stream_ = stream;
  return own_stream_;
}

} // namespace kiln::runtime
