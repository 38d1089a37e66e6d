#pragma once

#include "runtime/device/cuda_api.h"
#include "support/fault_record.h"

#include <mutex>

namespace kiln::runtime {

/// A context that Kiln works in. It is the host's, which may destroy it at any time.
class CudaContext {
public:
  CudaContext(cuda::Context handle, int ordinal);

  operator cuda::Context() const { return handle_; }
  int ordinal() const { return ordinal_; }
  FaultRecord &fault_record() const { return fault_record_; }

  /// False too once the driver has shut down, and in a forked child.
  bool exists() const noexcept;
  /// Waits for all its streams.
  void synchronize() const;
  /// A stream that no other waits for, and that is never captured. The context must be current.
  cuda::Stream own_stream();

private:
  cuda::Context handle_;
  int ordinal_;
  FaultRecord &fault_record_ = make_pinnable_fault_record();
  std::mutex mutex_; ///< Guards `own_stream_`.
  cuda::Stream own_stream_ = nullptr;
};

} // namespace kiln::runtime
