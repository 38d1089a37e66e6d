#pragma once

#include "emulator/emulator.h"
#include "emulator/machine/barrier.h"
#include "emulator/machine/flags.h"
#include "emulator/machine/global_history.h"
#include "emulator/machine/global_memory.h"
#include "emulator/machine/kernel.h"
#include "emulator/machine/mbarrier.h"
#include "emulator/machine/printer.h"
#include "emulator/machine/shared_memory.h"
#include "emulator/machine/tensor_memory.h"
#include "emulator/machine/warp.h"
#include "emulator/machine/warpgroup.h"

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

namespace kiln::emulator {

/// What all the blocks of a launch have in common.
struct Grid {
  const Kernel &kernel;
  Options options;
  std::array<uint32_t, 3> blocks;
  uint32_t threads;
  uint32_t cluster_blocks;
  uint32_t dynamic_shared_bytes;
  std::span<std::byte> parameters;
  GlobalHistory &history;
  Flags &flags;

  uint32_t warps_per_block() const { return (threads + warp_size - 1) / warp_size; }
  uint64_t clusters() const { return uint64_t{blocks[0]} / cluster_blocks * blocks[1] * blocks[2]; }
  std::array<uint32_t, 3> block_index(uint64_t cluster, uint32_t rank) const;
};

/// The work that one host thread has done.
struct Meter {
  GlobalMemory global;
  uint64_t mma_flops = 0;
  uint64_t instructions = 0;
};

struct Block {
  std::array<uint32_t, 3> index;
  uint32_t rank; ///< In its cluster.
  SharedMemory shared;
  Agent first_wgmma_agent;                ///< There is one for each warp.
  std::map<uint32_t, Mbarrier> mbarriers; ///< By offset.
  std::array<Barrier, 16> barriers;
  std::map<uint32_t, Warpgroup> warpgroups; ///< By index, from their first wgmma.
  WarpSet live_warps;
  uint32_t spare_registers = 0; ///< Given up by setmaxnreg.dec, in units of one for each lane.
  TensorMemory tensor_memory;
  Barrier pair_barrier;       ///< In the even block of a pair: where the two manage tensor memory.
  LatestEvents commits;       ///< The tcgen05.commits that signal its mbarriers.
  LatestEvents copy_arrivals; ///< The same for cp.async.mbarrier.arrive.
  Clock known_at_exit;        ///< To the threads that have exited.
};

/// Asynchronous work that has been issued and checked, and has yet to take effect.
struct PendingWork {
  std::function<void()> land;
  Site site;
  // Where it is in a queue, if it is in one.
  const CopyQueue *queue = nullptr;
  Lanes lanes = 0;
  Time time = 0;
};

/// The blocks that can reach each other's shared memory, and their seeded scheduler. A launch
/// without clusters has one block in each.
class Cluster {
public:
  Cluster(const Grid &grid, uint64_t index, Meter &meter);
  Cluster(const Cluster &) = delete;
  Cluster &operator=(const Cluster &) = delete;

  /// Gives each warp a turn, and returns whether any is left. Throws Error(ErrorKind::fault).
  bool run_round();

  // The rest is for warps and actions.

  Agent new_agents(uint32_t count) { return std::exchange(agents_, agents_ + count); }
  uint64_t random(uint64_t bound);

  /// Throws unless the block exists and has not exited.
  Block &block(uint64_t rank);
  /// The same for the other block of a pair, whose rank differs in the lowest bit.
  Block &peer(const Block &block);

  /// The part of `view` that says which phases of mbarriers, and which waits for them, are over.
  Clock phases_in(const Clock &view) const;

  void defer(PendingWork work);
  /// Lands, in order, all that `lanes` put in `queue` up to `time`.
  void drain(const CopyQueue &queue, Lanes lanes, Time time);

  /// To be called when something changes that a warp may be waiting for.
  void note_progress() { time_outs_ = 0; }
  void retire(Warp &warp);

  const Grid &grid;
  const uint32_t index;
  Meter &meter;
  Barrier barrier;
  WarpSet live_warps;
  Printer printer;

private:
  void land(size_t position);
  void unblock();
  std::string describe_warp(uint32_t cluster, uint32_t warp) const;
  std::string describe_instruction(uint32_t instruction) const;
  [[noreturn]] void report(const Fault &fault, Site site) const;
  [[noreturn]] void report_deadlock() const;

  uint64_t random_state_;
  Agent agents_ = 0;
  std::deque<Block> blocks_;
  std::deque<Warp> warps_;
  std::vector<Warp *> order_;
  std::vector<PendingWork> pending_;
  int time_outs_ = 0; ///< Since the last progress.
};

} // namespace kiln::emulator
