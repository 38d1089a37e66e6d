#pragma once

#include "runtime/device/cuda_kept.h"
#include "runtime/device/cuda_lanes.h"
#include "runtime/device/cuda_pool.h"
#include "runtime/device/cuda_supplier.h"

namespace kiln::runtime {

/// Decides where one context's counters, plans and workspaces live. See Device for each call.
///
/// Calling the host's allocator may cost more than a launch. So each lane keeps its Scratch, and a
/// few streams keep a room for small loans. Every other loan comes from the allocator.
class CudaMemory {
public:
  CudaMemory(CudaContext &context, CudaLanes &lanes) : context_(context), lanes_(lanes) {}

  Scratch scratch(StreamHandle stream);
  Loan borrow(size_t bytes, StreamHandle stream);
  std::shared_ptr<KeptMemory> keep(size_t bytes, StreamHandle stream);
  /// Waits for the context, and frees all that nothing needs.
  void release();

private:
  std::shared_ptr<Lane> lane_of(StreamHandle stream);
  /// Frees what finished graphs and plans have left.
  void collect();
  /// The allocator to use now, after a `collect`.
  std::shared_ptr<CudaSupplier> supplier();
  Loan take_scratch();
  bool may_have_room(Lane &lane, StreamHandle stream);

  CudaContext &context_;
  CudaLanes &lanes_;
  CudaKept kept_{context_, lanes_};
  std::shared_ptr<CudaPool> pool_ = std::make_shared<CudaPool>();
  std::mutex mutex_; ///< Guards the rest.
  std::shared_ptr<CudaSupplier> supplier_;
  std::vector<std::shared_ptr<ScratchSlab>> slabs_;
  std::vector<std::weak_ptr<Room>> stream_rooms_;
};

} // namespace kiln::runtime
