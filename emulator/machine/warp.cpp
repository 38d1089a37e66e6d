#include "emulator/machine/warp.h"

#include "emulator/machine/cluster.h"

#include <algorithm>

namespace kiln::emulator {
namespace {

/// The registers that ptxas gives each thread of a kernel that uses setmaxnreg: all that it may.
uint32_t initial_registers(const Grid &grid) {
  constexpr uint32_t per_multiprocessor = 65536;
  constexpr uint32_t per_thread = 256;
  if (grid.kernel.max_registers != 0)
    return grid.kernel.max_registers;
  const uint32_t threads = grid.threads * std::max(grid.kernel.min_resident_blocks, 1U);
  return std::min(per_multiprocessor / threads / 8 * 8, per_thread);
}

Lanes lanes_of(uint32_t warp, uint32_t threads) {
  return all_lanes >> (warp_size - std::min<uint32_t>(threads - warp * warp_size, warp_size));
}

} // namespace

Warp::Warp(Cluster &cluster, Block &block, uint32_t index_in_block)
    : cluster(cluster), block(block), index_in_block(index_in_block),
      index_in_cluster(block.rank * cluster.grid.warps_per_block() + index_in_block),
      registers(cluster.grid.kernel.slots),
      local_memory(size_t{cluster.grid.kernel.local_bytes} * warp_size),
      register_allowance(initial_registers(cluster.grid)), clock(cluster.new_agents(warp_size)),
      waits_agent(cluster.new_agents(1)),
      wgmma(cluster.grid.kernel.uses_wgmma ? cluster.grid.kernel.slots : 0),
      kernel_(cluster.grid.kernel), live_(lanes_of(index_in_block, cluster.grid.threads)),
      paths_{{.lanes = live_}} {
  poison(local_memory);
  for (const Preset &preset : kernel_.presets) {
    PerLane<uint64_t> values;
    for (int lane = 0; lane < warp_size; ++lane)
      values[lane] = preset.value(*this, lane);
    registers.write(preset.operand, values, all_lanes);
  }
}

uint64_t Warp::run(uint64_t budget) {
  uint64_t executed = 0;
  for (size_t stalled = 0; executed < budget && stalled < paths_.size(); ++stalled) {
    // Taking turns lets one side of a branch wait for the other.
    std::rotate(paths_.begin(), paths_.begin() + 1, paths_.end());
    while (executed < budget && !paths_.empty() && step()) {
      ++executed;
      stalled = 0;
    }
  }
  return executed;
}

bool Warp::step() {
  Path &path = paths_.front();
  current_ = path.instruction;
  path.waits_for = nullptr;
  if (!rejoins_.empty() && !rejoined(path))
    return false;

  const Instruction &instruction = kernel_.code[current_];
  const Lanes active =
      instruction.guard ? path.lanes & registers.read_predicate(*instruction.guard) : path.lanes;
  if (active != 0 && instruction.action) {
    if (kernel_.uses_wgmma)
      wgmma.check(instruction);
    instruction.action(*this, active);
    if (path.waits_for)
      return false;
  }

  ++path.instruction;
  if (active != 0 && instruction.role == Instruction::Role::branch)
    branch(instruction, active);
  else if (active != 0 && instruction.role == Instruction::Role::exit)
    exit(active);
  if (paths_.size() > 1)
    merge_paths();
  return true;
}

bool Warp::rejoined(const Path &path) {
  const auto is_here = [&](const Rejoin &rejoin) {
    return rejoin.instruction == path.instruction && (rejoin.lanes & path.lanes) != 0;
  };
  for (const Rejoin &rejoin : rejoins_) {
    if (is_here(rejoin) && (rejoin.lanes & live_ & ~path.lanes) != 0) {
      wait_for([] { return "the lanes that took another branch"; });
      return false;
    }
  }
  std::erase_if(rejoins_, is_here);
  return true;
}

void Warp::branch(const Instruction &instruction, Lanes taken) {
  Path &path = paths_.front();
  if (taken == path.lanes) {
    path.instruction = instruction.target;
    return;
  }
  rejoins_.push_back({.instruction = instruction.rejoin, .lanes = path.lanes});
  path.lanes &= ~taken;
  paths_.push_back({.instruction = instruction.target, .lanes = taken});
}

void Warp::exit(Lanes lanes) {
  if (const std::optional<Site> site = wgmma.unawaited())
    throw Fault("unfinished work", "the warp exits without waiting for a wgmma").after(*site);
  for (const int lane : Each(lanes))
    if (const auto site = bulk_stores_ ? bulk_stores_->unawaited(lane) : std::nullopt)
      throw Fault("unfinished work", "lane ", lane,
                  " exits without waiting for a bulk store to read its shared memory")
          .after(*site);

  block.known_at_exit.join(clock.release(lanes));
  live_ &= ~lanes;
  paths_.front().lanes &= ~lanes;
  if (paths_.front().lanes == 0)
    paths_.erase(paths_.begin());
  if (live_ == 0)
    cluster.retire(*this);
}

void Warp::merge_paths() {
  for (size_t i = paths_.size(); i-- > 1;) {
    const auto path = paths_.begin() + static_cast<ptrdiff_t>(i);
    const auto same = std::ranges::find(paths_, path->instruction, &Path::instruction);
    if (same != path) {
      same->lanes |= path->lanes;
      paths_.erase(path);
    }
  }
}

void Warp::time_out() {
  for (Path &path : paths_)
    path.times_out = true;
}

bool Warp::gather(Lanes active, Lanes members) {
  const Lanes missing = members & live_ & ~active;
  if ((missing & paths_.front().lanes) != 0)
    throw Fault("divergence", "lanes ", Hex{missing},
                " must execute this instruction with the others, but its guard is false for them");
  if ((active & ~members) != 0)
    throw Fault("divergence", "lanes ", Hex{active & ~members},
                " execute this instruction but are not in its member mask");
  if (missing != 0)
    wait_for([missing] { return concat("lanes ", Hex{missing}, " to reach this instruction"); });
  return missing == 0;
}

// Most warps copy nothing, and each agent makes every clock longer.
CopyQueue &Warp::async_copies() {
  return async_copies_ ? *async_copies_ : async_copies_.emplace(cluster.new_agents(warp_size));
}

CopyQueue &Warp::bulk_stores() {
  return bulk_stores_ ? *bulk_stores_ : bulk_stores_.emplace(cluster.new_agents(warp_size));
}

TensorPipeline &Warp::tensor_pipeline() {
  return tensor_pipeline_ ? *tensor_pipeline_ : tensor_pipeline_.emplace(*this);
}

} // namespace kiln::emulator
