#pragma once

#include "runtime/device/cuda_api.h"

#include <kiln/memory.h>

#include <map>
#include <mutex>

namespace kiln::runtime {

/// Kiln's own allocator for one context, which must be current. It keeps what is freed until
/// `reclaim`, so that a warm allocation maps no memory and freeing waits for nothing.
///
/// Lasting blocks are plain allocations. The rest come from a stream-ordered pool, and never during
/// a capture, which would bar its graph from being copied or nested.
class CudaPool final : public Allocator {
public:
  void *allocate(const MemoryBlock &block) override;
  void free(void *memory, const MemoryBlock &block) noexcept override;
  void reclaim() noexcept override;

private:
  cuda::Result allocate_lasting(cuda::Address &memory, size_t bytes);
  cuda::Pool pool(int ordinal);

  std::mutex mutex_;
  cuda::Pool pool_ = nullptr;
  std::multimap<size_t, cuda::Address> spare_; ///< Lasting blocks, by their size.
};

} // namespace kiln::runtime
