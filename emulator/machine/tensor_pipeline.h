// The order of a warp's tcgen05 instructions, among themselves and with other threads'.
//
// Each takes effect as it is issued. No kernel can tell, since whatever would see the difference is
// a race. An access comes after an earlier one only in these ways:
//
//   the same warp's ld or st   tcgen05.wait
//   another warp's ld or st    tcgen05.wait, fence::before_thread_sync, a barrier, fence::after
//   an MMA                     tcgen05.commit, a wait on its mbarrier, fence::after_thread_sync
//   an MMA, for the next with the same accumulator and shape
//                              nothing in one thread, else the two fences around a barrier
#pragma once

#include "emulator/machine/copy_queue.h"
#include "emulator/machine/tensor_memory.h"

#include <memory>
#include <optional>

namespace kiln::emulator {

class Warp;

class TensorPipeline {
public:
  using Kind = TensorAccess::Kind;

  explicit TensorPipeline(Warp &warp);

  /// `kind` is a load or a store, here and in `wait`.
  TensorAccess issue_transfer(Kind kind);
  void wait(Kind kind);

  /// Each lane's MMAs and commits.
  CopyQueue &mmas();
  /// Returns the access to the result.
  TensorAccess issue_mma(int lane, uint64_t accumulator);

  void fence_before_sync(Lanes lanes);
  void fence_after_sync(Lanes lanes);

  /// Throws unless `lanes` know that `column` of their block has been allocated.
  void check_allocated(Lanes lanes, uint32_t column);
  /// For an access that `lanes` make. It must outlive the check.
  TensorMemory::OrderCheck order_check(Lanes lanes, const TensorAccess &access);

private:
  /// A warp's loads, or its stores.
  struct Transfers {
    Agent agent = 0;
    Time issued = 0, awaited = 0;
  };

  Transfers &transfers(Kind kind) { return kind == Kind::load ? loads_ : stores_; }
  void check_order(Lanes lanes, const TensorAccess &earlier, const TensorAccess &access);

  Warp &warp_;
  Transfers loads_, stores_;
  std::optional<CopyQueue> mmas_;
  Agent first_issuer_ = 0;                       ///< There is one for each lane.
  PerLane<std::shared_ptr<const Clock>> synced_; ///< As of the last fence::after_thread_sync.
};

} // namespace kiln::emulator
