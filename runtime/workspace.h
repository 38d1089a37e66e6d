#pragma once

// Temporary memory for a call that launches several kernels. Nothing here waits for the device, and
// all of it may be captured in a CUDA graph.

#include "support/device.h"

#include <kiln/tensor.h>

#include <cstddef>

namespace kiln::runtime {

/// Memory with any contents, for the work that is queued on one stream while this object lives.
class Workspace {
public:
  /// On the device that holds `neighbour`, which must have elements. Throws ErrorKind::memory.
  Workspace(const Tensor &neighbour, size_t bytes, Stream stream);

  /// Aligned to 256 bytes.
  std::byte *data() const { return loan_.get(); }

private:
  Loan loan_;
};

/// Memory that outlives the call, on the device that holds `neighbour`: see Device::keep.
std::shared_ptr<KeptMemory> keep_beside(const Tensor &neighbour, size_t bytes, Stream stream);

/// Queues the zeroing of a dense tensor, which may be empty.
void fill_zero(const Tensor &dense, Stream stream);

} // namespace kiln::runtime
