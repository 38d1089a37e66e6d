#pragma once

#include "emulator/machine/barrier.h"
#include "emulator/machine/clock.h"
#include "emulator/machine/copy_queue.h"
#include "emulator/machine/flags.h"
#include "emulator/machine/kernel.h"
#include "emulator/machine/registers.h"
#include "emulator/machine/shared_memory.h"
#include "emulator/machine/tensor_pipeline.h"
#include "emulator/machine/wgmma_pipeline.h"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kiln::emulator {

struct Block;
class Cluster;

/// 32 threads in lockstep. Lanes that take different sides of a branch run one side at a time, and
/// go on together from the branch's immediate post-dominator.
class Warp {
public:
  using Reason = std::function<std::string()>;

  /// The lanes that stand at one instruction.
  struct Path {
    uint32_t instruction = 0;
    Lanes lanes = 0;
    Reason waits_for;       ///< Empty unless the last attempt to go on failed.
    bool times_out = false; ///< A failing try_wait is to return false instead of waiting.
  };

  Warp(Cluster &cluster, Block &block, uint32_t index_in_block);

  /// Executes up to `budget` instructions, and returns how many it could.
  uint64_t run(uint64_t budget);

  // On hardware, neither a try_wait nor the wait for the other side of a branch lasts for ever.
  void time_out();
  void give_up_rejoining() { rejoins_.clear(); }

  Lanes live() const { return live_; }
  const std::vector<Path> &paths() const { return paths_; }
  Site site() const { return {.instruction = current_, .warp = index_in_cluster}; }

  // The rest is for actions.

  /// Leaves the current instruction to be tried again.
  void wait_for(Reason reason) { paths_.front().waits_for = std::move(reason); }
  bool take_time_out() { return std::exchange(paths_.front().times_out, false); }

  /// Whether all of `members` that have not exited are here. If not, waits for them.
  bool gather(Lanes active, Lanes members = all_lanes);

  /// An ordinary access by one lane, now.
  Access access(Access::Kind kind, int lane) const {
    return {.kind = kind,
            .first = clock.first_lane(),
            .lanes = only(lane),
            .time = clock.now(),
            .site = site()};
  }

  CopyQueue &async_copies();
  CopyQueue &bulk_stores();
  TensorPipeline &tensor_pipeline();

  Cluster &cluster;
  Block &block;
  const uint32_t index_in_block;
  const uint32_t index_in_cluster;

  Registers registers;
  std::vector<std::byte> local_memory; ///< Lane after lane.
  uint32_t register_allowance;         ///< For each thread, as setmaxnreg leaves it.

  WarpClock clock;
  const Agent waits_agent; ///< Its time is `mbarrier_waits`.
  Time mbarrier_waits = 0;
  PerLane<OpenPatterns> open_patterns;
  /// A bulk store has read its source long before it has written, so the write is by another agent.
  /// These are by lane, from its first store, and keep the time of `bulk_stores`.
  std::map<int, Agent> bulk_writers;
  WgmmaPipeline wgmma;
  /// The barrier rounds that the warp has arrived at, and has yet to wait for.
  std::shared_ptr<Barrier::Round> block_round, cluster_round, pair_round;

private:
  struct Rejoin {
    uint32_t instruction;
    Lanes lanes;
  };

  bool step();
  bool rejoined(const Path &path);
  void branch(const Instruction &instruction, Lanes taken);
  void exit(Lanes lanes);
  void merge_paths();

  const Kernel &kernel_;
  Lanes live_;
  uint32_t current_ = 0;
  std::vector<Path> paths_; ///< The first one runs.
  std::vector<Rejoin> rejoins_;
  std::optional<CopyQueue> async_copies_, bulk_stores_;
  std::optional<TensorPipeline> tensor_pipeline_;
};

} // namespace kiln::emulator
