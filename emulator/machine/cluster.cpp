#include "emulator/machine/cluster.h"

#include <kiln/error.h>

#include <algorithm>

namespace kiln::emulator {
namespace {

/// A turn is 2^n instructions for a random n below this, so that warps both interleave finely and
/// run far ahead of each other.
constexpr int turn_exponents = 13;

/// How often all waits may time out with nothing else happening before it is called a deadlock.
constexpr int max_time_outs = 64;

/// Cuts out line breaks and the middle of long operand lists.
std::string abbreviate(std::string_view text) {
  constexpr size_t head = 90;
  constexpr size_t tail = 40;
  std::string line;
  for (const char c : text)
    if (const bool blank = c == ' ' || c == '\t' || c == '\n'; !blank || !line.ends_with(' '))
      line += blank ? ' ' : c;
  if (line.size() > head + tail)
    line.replace(head, line.size() - head - tail, " ... ");
  return line;
}

} // namespace

std::array<uint32_t, 3> Grid::block_index(uint64_t cluster, uint32_t rank) const {
  const uint64_t linear = cluster * cluster_blocks + rank;
  const uint64_t row = linear / blocks[0];
  return {static_cast<uint32_t>(linear % blocks[0]), static_cast<uint32_t>(row % blocks[1]),
          static_cast<uint32_t>(row / blocks[1])};
}

Cluster::Cluster(const Grid &grid, uint64_t index, Meter &meter)
    : grid(grid), index(index), meter(meter), random_state_(grid.options.seed ^ (index << 32)) {
  const uint32_t shared_end = grid.kernel.dynamic_shared_begin + grid.dynamic_shared_bytes;
  for (uint32_t rank = 0; rank < grid.cluster_blocks; ++rank) {
    Block &block =
        blocks_.emplace_back(Block{.index = grid.block_index(index, rank),
                                   .rank = rank,
                                   .shared = SharedMemory(shared_end),
                                   .first_wgmma_agent = new_agents(grid.warps_per_block())});
    for (uint32_t i = 0; i < grid.warps_per_block(); ++i) {
      Warp &warp = warps_.emplace_back(*this, block, i);
      block.live_warps.set(warp.index_in_cluster);
      order_.push_back(&warp);
    }
    live_warps |= block.live_warps;
  }
}

// SplitMix64. The standard distributions differ between libraries, and a seed should not.
uint64_t Cluster::random(uint64_t bound) {
  uint64_t x = random_state_ += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return (x ^ (x >> 31)) % bound;
}

bool Cluster::run_round() {
  uint64_t executed = 0;
  for (size_t i = 0; i < order_.size(); ++i) {
    std::swap(order_[i], order_[i + random(order_.size() - i)]);
    Warp &warp = *order_[i];
    // A try_wait may return false at any time, but stuck warps must get to show that they are.
    if (executed != 0 && random(64) == 0)
      warp.time_out();
    try {
      executed += warp.run(uint64_t{1} << random(turn_exponents));
    } catch (const Fault &fault) {
      report(fault, warp.site());
    }
    if (grid.options.completion == Completion::random && !pending_.empty() && random(4) == 0)
      land(random(pending_.size()));
  }
  meter.instructions += executed;
  std::erase_if(order_, [](const Warp *warp) { return warp->live() == 0; });

  if (order_.empty()) {
    while (!pending_.empty())
      land(0);
    if (const std::optional<Site> print = printer.incomplete())
      report(Fault("unfinished work", "the tile that this prints never got all its elements"),
             *print);
    return false;
  }
  if (executed == 0)
    unblock();
  return true;
}

void Cluster::unblock() {
  if (!pending_.empty()) {
    land(random(pending_.size()));
    return;
  }
  if (++time_outs_ > max_time_outs)
    report_deadlock();
  for (Warp *warp : order_) {
    warp->time_out();
    warp->give_up_rejoining();
  }
}

Block &Cluster::block(uint64_t rank) {
  if (rank >= blocks_.size())
    throw Fault("out-of-bounds access", "a shared address names block ", rank, " of a cluster of ",
                blocks_.size());
  if (blocks_[rank].live_warps.none())
    throw Fault("out-of-bounds access", "a shared address names block ", rank,
                " of the cluster, which has exited");
  return blocks_[rank];
}

Block &Cluster::peer(const Block &block) {
  const uint32_t rank = block.rank ^ 1;
  if (rank >= blocks_.size() || blocks_[rank].live_warps.none())
    throw Fault("missing peer", "cta_group::2 needs block ", rank, " of the cluster, which ",
                rank >= blocks_.size() ? "does not exist" : "has exited");
  return blocks_[rank];
}

Clock Cluster::phases_in(const Clock &view) const {
  Clock clock;
  const auto pass = [&](Agent agent) { clock.advance(agent, {.seen = view[agent].seen}); };
  for (const Block &block : blocks_)
    for (const auto &[offset, mbarrier] : block.mbarriers)
      pass(mbarrier.agent());
  for (const Warp &warp : warps_)
    pass(warp.waits_agent);
  return clock;
}

void Cluster::defer(PendingWork work) {
  pending_.push_back(std::move(work));
  if (grid.options.completion == Completion::early)
    land(pending_.size() - 1);
}

void Cluster::drain(const CopyQueue &queue, Lanes lanes, Time time) {
  const auto is_due = [&](const PendingWork &work) {
    return work.queue == &queue && (work.lanes & lanes) != 0 && work.time <= time;
  };
  for (auto due = std::ranges::find_if(pending_, is_due); due != pending_.end();
       due = std::ranges::find_if(pending_, is_due))
    land(due - pending_.begin());
}

void Cluster::land(size_t position) {
  const PendingWork work = std::move(pending_[position]);
  pending_.erase(pending_.begin() + static_cast<ptrdiff_t>(position));
  note_progress();
  try {
    work.land();
  } catch (const Fault &fault) {
    report(fault, work.site);
  }
}

void Cluster::retire(Warp &warp) {
  note_progress();
  Block &block = warp.block;
  block.live_warps.reset(warp.index_in_cluster);
  live_warps.reset(warp.index_in_cluster);
  for (Barrier &named : block.barriers)
    named.settle(block.live_warps);
  barrier.settle(live_warps);

  if (block.live_warps.any())
    return;
  if (const std::optional<Site> allocation = block.tensor_memory.any_allocation())
    throw Fault("unfinished work", "the block exits without a tcgen05.dealloc of its tensor memory")
        .after(*allocation);
  if (const std::optional<Site> commit = block.commits.unknown_to(block.known_at_exit))
    throw Fault("unfinished work",
                "the block exits while a tcgen05.commit may yet signal one of its mbarriers")
        .after(*commit);
  if (const std::optional<Site> arrival = block.copy_arrivals.unknown_to(block.known_at_exit))
    throw Fault("unfinished work",
                "the block exits while a cp.async may yet signal one of its mbarriers")
        .after(*arrival);
  for (const auto &[index, warpgroup] : block.warpgroups)
    if (const std::optional<Site> mma = warpgroup.unmatched())
      throw Fault("divergence", "not all four warps of warpgroup ", index, " issued a wgmma")
          .after(*mma);
  for (const auto &[offset, mbarrier] : block.mbarriers)
    if (const std::optional<Site> copy = mbarrier.unawaited_copy())
      throw Fault("unfinished work", "the block exits without waiting for a copy that signals ",
                  mbarrier.describe())
          .after(*copy);
}

std::string Cluster::describe_warp(uint32_t cluster, uint32_t warp) const {
  const auto [x, y, z] = grid.block_index(cluster, warps_[warp].block.rank);
  return concat("block (", x, ", ", y, ", ", z, "), warp ", warps_[warp].index_in_block);
}

std::string Cluster::describe_instruction(uint32_t instruction) const {
  const ptx::Origin &origin = grid.kernel.code[instruction].origin;
  const auto place = [&](std::string_view label, ptx::SourceLine source) {
    const auto file = grid.kernel.files.find(source.file);
    if (source.line == 0 || file == grid.kernel.files.end())
      return std::string();
    return concat("\n    ", label, file->second, ":", source.line);
  };
  return concat(place("at ", origin.source), place("inlined at ", origin.inlined_at),
                "\n    PTX line ", origin.ptx_line, ": ", abbreviate(origin.text));
}

void Cluster::report(const Fault &fault, Site site) const {
  std::string message =
      concat(fault.what(), "\n  in kernel ", grid.kernel.name, ", ",
             describe_warp(index, site.warp), describe_instruction(site.instruction));
  if (const std::optional<Site> earlier = fault.earlier())
    message += concat("\n  the earlier instruction: ",
                      describe_warp(fault.earlier_cluster().value_or(index), earlier->warp),
                      describe_instruction(earlier->instruction));
  throw Error(ErrorKind::fault, message);
}

void Cluster::report_deadlock() const {
  std::string message = concat("deadlock: no warp of kernel ", grid.kernel.name, " can go on");
  std::string previous;
  for (const Warp &warp : warps_) {
    for (const Warp::Path &path : warp.paths()) {
      const std::string wait = concat(path.waits_for(), describe_instruction(path.instruction));
      message += concat("\n  ", describe_warp(index, warp.index_in_cluster),
                        path.lanes == warp.live() ? "" : concat(", lanes ", Hex{path.lanes}),
                        " waits for ", wait == previous ? "the same" : wait);
      previous = wait;
    }
  }
  throw Error(ErrorKind::fault, message);
}

} // namespace kiln::emulator
