#include "compiler/support/Roles.h"

#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

const TargetFacts &getTarget(ScheduleAttr schedule) {
  return *std::ranges::find(targets, schedule.getSm(), &TargetFacts::sm);
}

WarpRoleOp findRole(KernelOp kernel, Role role) {
  for (auto op : kernel.getOps<WarpRoleOp>())
    if (op.getRole() == role)
      return op;
  return nullptr;
}

bool hasCopyingWarpgroup(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  auto isCopiers = [](Operation *access) {
    return isa<LoadOp>(access) ? cast<LoadOp>(access).getByCopiers() : runsIn(access, Role::Copier);
  };
  bool found = false;
  kernel.walk([&](GatherOp gather) {
    found |= !gather.suitsTma() && llvm::any_of(gather->getUsers(), isCopiers);
  });
  return found && !schedule.hasTensorMemory() &&
         schedule.getConsumers() + schedule.wantsFeeder() <= 2;
}

int64_t countWarpgroups(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  int64_t consumers = schedule.getConsumers();
  return (findRole(kernel, Role::Corrector) ? 2 * consumers : consumers) +
         bool(findRole(kernel, Role::Feeder)) + hasCopyingWarpgroup(kernel) +
         schedule.hasProducer();
}

int64_t getLaunchRegisters(KernelOp kernel) {
  int64_t warpgroups = countWarpgroups(kernel) * kernel.getSchedule().getResidentBlocks();
  return 65536 / (warpgroups * kWarpgroupSize) / 8 * 8;
}

int64_t countTeams(KernelOp kernel) {
  for (auto buffer : kernel.getOps<BufferOp>())
    if (TensorMemoryAttr place = getTensorMemory(buffer))
      return place.getTeams();
  return 1;
}

int64_t countCopiers(KernelOp kernel) {
  if (hasCopyingWarpgroup(kernel))
    return kWarpgroupWarps;
  return countCopiers(findRole(kernel, Role::Issuer) ? countTeams(kernel) : 0);
}

bool isFilledByLanes(Value channel) {
  for (Operation *user : channel.getUsers())
    if (isa<AcquireOp>(user) && runsIn(user, Role::Copier))
      for (Operation *fill : user->getUsers())
        if (auto copy = dyn_cast<AsyncCopyOp>(fill))
          return !copy.getTensor().getDefiningOp<GatherOp>().suitsTma();
  return false;
}

bool isPerTeam(ChannelType channel) {
  TileType slot = channel.getSlot();
  bool isLinear = slot.getLayout() == SharedAttr::get(slot.getContext(), 0);
  return slot.getTensorMemory() || (isLinear && slot.getColumns() == 1 && slot.getRows() > 1);
}

} // namespace kiln::compiler
