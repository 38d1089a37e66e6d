#pragma once

#include "runtime/device/cuda_driver.h"
#include "runtime/device/cuda_lanes.h"
#include "runtime/device/cuda_supplier.h"

#include <list>

namespace kiln::runtime {

/// The KeptMemory of one context. A stream may be gone by the time that memory is, so each use
/// leaves an event, and the memory is freed once those have passed.
class CudaKept {
public:
  CudaKept(CudaContext &context, CudaLanes &lanes) : context_(context), lanes_(lanes) {}

  /// Both need the context to be current.
  std::shared_ptr<KeptMemory> keep(CudaSupplier &supplier, size_t bytes, StreamHandle stream);
  /// Frees what has no owner and no unfinished work.
  void collect() noexcept;

private:
  class Memory;

  /// The memory's last use on one stream.
  struct Use {
    cuda::OwnedEvent event;
    bool follows_write = false;
    /// Its stream frees the memory, so the event need not have passed.
    bool precedes_freeing = false;
  };
  struct Block {
    Loan loan;
    std::map<cuda::Id, Use> uses;
  };

  void retire(std::list<Block> &block) noexcept;

  CudaContext &context_;
  CudaLanes &lanes_;
  std::mutex mutex_; ///< Guards `retired_`.
  std::list<Block> retired_;
};

} // namespace kiln::runtime
