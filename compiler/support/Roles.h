#pragma once

// How many warps a scheduled kernel's roles have.

#include "dialect/Dialect.h"
#include "support/target.h"

namespace kiln::compiler {

const TargetFacts &getTarget(ir::ScheduleAttr schedule);

/// Null if the kernel has no such role.
ir::WarpRoleOp findRole(ir::KernelOp kernel, ir::Role role);

int64_t countWarpgroups(ir::KernelOp kernel);

/// The registers that each thread starts with.
int64_t getLaunchRegisters(ir::KernelOp kernel);

/// The number of teams (see RowSplit in Layout.h) among which tensor memory is divided, or 1.
int64_t countTeams(ir::KernelOp kernel);

/// Whether the copiers have a warpgroup of their own. They do if they copy by cp.async, for which
/// two warps are too few, and if the other roles can spare the registers.
bool hasCopyingWarpgroup(ir::KernelOp kernel);

/// How many warps of the producer's warpgroup copy, beside so many issuers. It is a power of two,
/// so that they can share a tile's runs evenly.
constexpr int64_t countCopiers(int64_t issuers) { return issuers < 2 ? 2 : 1; }
int64_t countCopiers(ir::KernelOp kernel);

/// Whether the copiers fill a channel by cp.async, rather than some role by other means.
bool isFilledByLanes(mlir::Value channel);

/// Whether each team touches only its own rows of a channel, and so has barriers of its own.
bool isPerTeam(ir::ChannelType channel);

template <typename... Ops>
bool holdsAny(mlir::Operation *parent) {
  return parent
      ->walk([&](mlir::Operation *op) {
        return op != parent && llvm::isa<Ops...>(op) ? mlir::WalkResult::interrupt()
                                                     : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

} // namespace kiln::compiler
