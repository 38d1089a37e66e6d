#include "runtime/device/cuda_pool.h"

#include "runtime/device/cuda_driver.h"

#include <bit>
#include <limits>
#include <utility>

namespace kiln::runtime {

void *CudaPool::allocate(const MemoryBlock &block) {
  cuda::Address memory = 0;
  const auto attempt = [&] {
    return block.is_lasting ? allocate_lasting(memory, std::bit_ceil(block.bytes))
                            : cuda::driver().cuMemAllocFromPoolAsync(
                                  &memory, block.bytes, pool(block.device), block.stream);
  };
  cuda::Result result = attempt();
  if (result == cuda::error_out_of_memory) {
    reclaim();
    result = attempt();
  }
  if (result == cuda::error_out_of_memory)
    return nullptr;
  if (result != cuda::success)
    cuda::fail(block.is_lasting ? "cuMemAlloc" : "cuMemAllocFromPoolAsync", result);
  return reinterpret_cast<void *>(memory);
}

cuda::Result CudaPool::allocate_lasting(cuda::Address &memory, size_t bytes) {
  std::unique_lock lock(mutex_);
  if (const auto spare = spare_.extract(bytes)) {
    memory = spare.mapped();
    return cuda::success;
  }
  lock.unlock();
  return cuda::driver().cuMemAlloc(&memory, bytes);
}

void CudaPool::free(void *memory, const MemoryBlock &block) noexcept {
  if (!block.is_lasting) {
    cuda::loaded_driver()->cuMemFreeAsync(cuda::address_of(memory), block.stream);
    return;
  }
  const std::scoped_lock lock(mutex_);
  spare_.emplace(std::bit_ceil(block.bytes), cuda::address_of(memory));
}

void CudaPool::reclaim() noexcept {
  std::unique_lock lock(mutex_);
  const auto spare = std::exchange(spare_, {});
  cuda::Pool pool = pool_;
  lock.unlock();
  for (const auto &[bytes, memory] : spare)
    cuda::loaded_driver()->cuMemFree(memory);
  if (pool)
    cuda::loaded_driver()->cuMemPoolTrimTo(pool, 0);
}

cuda::Pool CudaPool::pool(int ordinal) {
  const std::scoped_lock lock(mutex_);
  if (!pool_) {
    cuda::PoolProperties properties{.ordinal = ordinal};
    KILN_CUDA(cuMemPoolCreate, &pool_, &properties);
    uint64_t kept_bytes = std::numeric_limits<uint64_t>::max();
    KILN_CUDA(cuMemPoolSetAttribute, pool_, cuda::pool_release_threshold, &kept_bytes);
  }
  return pool_;
}

} // namespace kiln::runtime
