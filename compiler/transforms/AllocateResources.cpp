// Places channels and buffers in shared memory, and splits the register file between the roles. A
// schedule that does not fit is refused, with the arithmetic.

#include "compiler/support/Diagnostics.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "compiler/support/Scratch.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include "mlir/Analysis/Liveness.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ALLOCATERESOURCES
#include "compiler/transforms/Passes.h.inc"

namespace {

/// Addresses, loop state and the like, which a consumer needs beside its matrices.
constexpr int64_t kScalarRegisters = 16;
constexpr int64_t kCorrectorRegisters = 40;
constexpr int64_t kCopierRegisters = 56;
constexpr int64_t kLeastRegisters = 24;
constexpr int64_t kMaxWarpgroups = 8;

/// The source line at which a channel or a buffer is first filled, for the message that adds up
/// shared memory.
std::string describeLine(Operation *allocation) {
  std::optional<unsigned> line;
  for (Operation *user : allocation->getUsers())
    if (auto loc = dyn_cast<FileLineColLoc>(user->getLoc());
        loc && isa<AcquireOp, AsyncStoreOp>(user))
      line = std::min(line.value_or(loc.getLine()), loc.getLine());
  return line ? ", line " + std::to_string(*line) : "";
}

LogicalResult allocateShared(KernelOp kernel) {
  struct Allocation {
    Operation *op;
    TileType tile;
    int64_t count;
  };
  SmallVector<Allocation> allocations;
  for (Operation &op : *kernel.getBody()) {
    if (auto channel = dyn_cast<ChannelOp>(op))
      allocations.push_back({&op, channel.getType().getSlot(), channel.getType().getDepth()});
    else if (auto buffer = dyn_cast<BufferOp>(op))
      allocations.push_back({&op, buffer.getType(), 1});
  }
  llvm::erase_if(allocations,
                 [](const Allocation &allocation) { return !allocation.tile.isShared(); });
  // Swizzled tiles need 1,024-byte alignment, and their sizes are multiples of it. So they go
  // first, where they need no padding.
  auto getSwizzle = [](const Allocation &allocation) {
    return cast<SharedAttr>(allocation.tile.getLayout()).getSwizzle();
  };
  llvm::sort(allocations, [&](const Allocation &a, const Allocation &b) {
    return getSwizzle(a) != getSwizzle(b) ? getSwizzle(a) > getSwizzle(b)
                                          : a.op->isBeforeInBlock(b.op);
  });

  int64_t bytes = 0;
  std::string terms;
  for (auto [op, tile, count] : allocations) {
    if (auto channel = dyn_cast<ChannelOp>(op))
      channel.setSlots(bytes);
    else
      cast<BufferOp>(op).setOffset(bytes);
    bytes += count * getSharedBytes(tile);
    terms += llvm::formatv("{0} x {1} ({2}x{3}{4}) + ", count, getSharedBytes(tile), tile.getRows(),
                           tile.getColumns(), describeLine(op));
  }
  int64_t tileBytes = bytes;
  ScheduleAttr schedule = kernel.getSchedule();
  for (auto channel : kernel.getOps<ChannelOp>()) {
    if (!schedule.hasProducer())
      break;
    channel.setBarriers(bytes);
    int64_t sets = isPerTeam(channel.getType()) ? countTeams(kernel) : 1;
    bytes += sets * 2 * channel.getType().getDepth() * kBarrierBytes;
  }
  // The last word takes the address that allocating tensor memory returns.
  int64_t lastBytes = findRole(kernel, Role::Issuer) ? kBarrierBytes : 0;
  terms += llvm::formatv("{0} (barriers)", bytes + lastBytes - tileBytes);

  int64_t capacity = getSharedCapacity(schedule);
  if (auto [least, most] = countScratchBytes(kernel); least > 0) {
    int64_t scratch = roundUp(std::clamp(capacity - bytes - lastBytes, least, most), kBarrierBytes);
    kernel.setScratchOffset(std::exchange(bytes, bytes + scratch));
    kernel.setScratchBytes(scratch);
    terms += llvm::formatv(" + {0} (scratch)", scratch);
  }
  bytes += lastBytes;
  std::string sum = llvm::formatv("it needs {0} = {1} bytes of shared memory, and a block has {2}",
                                  terms, bytes, capacity);
  if (bytes > capacity)
    return emitScheduleError(kernel) << sum << "; use smaller tiles or fewer stages";
  emitRemark(kernel.getLoc(), sum);
  kernel.setSharedBytes(bytes);
  return success();
}

int64_t countMatrixRegisters(Type type) {
  auto pending = dyn_cast<PendingType>(type);
  TileType tile = pending ? pending.getTile() : dyn_cast<TileType>(type);
  if (!tile || !tile.getDistribution() || tile.getRows() == 1 || tile.getColumns() == 1)
    return 0;
  return countValues(tile.getDistribution().getRegisters()) *
         getElementBytes(tile.getElementType()) / 4;
}

bool isInInnermostLoop(Operation *op) {
  auto loop = op->getParentOfType<LoopLikeOpInterface>();
  auto findInner = [&](LoopLikeOpInterface inner) {
    return inner == loop ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !loop || !loop->walk(findInner).wasInterrupted();
}

/// The registers of each matrix that is live where an MMA starts, or an innermost loop reads its
/// result from tensor memory, at the worst such point. These cannot be spilled without stalling the
/// tensor cores.
SmallVector<int64_t> findPeakMatrices(WarpRoleOp role) {
  Liveness liveness(role);
  SmallVector<int64_t> peak;
  role.walk([&](Operation *op) {
    bool isMma = isa<AsyncMmaOp, MmaOp>(op);
    if (!isMma && !(isa<ReadOp>(op) && getTensorMemory(op->getOperand(0)) && isInInnermostLoop(op)))
      return;
    Value acc = isMma && op->getNumOperands() > 2 ? op->getOperand(2) : nullptr;
    SmallVector<int64_t> sizes;
    for (Value value : liveness.getLiveness(op->getBlock())->currentlyLiveValues(op))
      if (int64_t size = countMatrixRegisters(value.getType());
          size > 0 && value != acc && !findsMask(value.getDefiningOp()))
        sizes.push_back(size);
    if (llvm::sum_of(sizes) > llvm::sum_of(peak))
      peak = sizes;
  });
  llvm::sort(peak, std::greater());
  return peak;
}

/// Issuers share the producer's warpgroup, and keep many descriptors at hand.
int64_t chooseProducerRegisters(KernelOp kernel) {
  if (findRole(kernel, Role::Issuer))
    return countWarpgroups(kernel) <= 3 ? 88 : 64;
  return kernel.getSchedule().getConsumers() <= 2 ? 40 : 32;
}

/// Beyond their matrices, the feeder gets twice what each consumer does, since most scalar work is
/// the feeder's.
int64_t chooseFeederRegisters(KernelOp kernel, int64_t pool) {
  auto countNeeded = [&](Role role) {
    return llvm::sum_of(findPeakMatrices(findRole(kernel, role))) + kScalarRegisters;
  };
  int64_t consumers = kernel.getSchedule().getConsumers();
  int64_t spare = pool - consumers * countNeeded(Role::Consumer) - countNeeded(Role::Feeder);
  int64_t consumer = (countNeeded(Role::Consumer) + spare / (consumers + 2)) / 8 * 8;
  return std::clamp<int64_t>(pool - consumers * consumer, kLeastRegisters, 256);
}

LogicalResult splitRegisters(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  int64_t consumers = schedule.getConsumers();
  int64_t warpgroups = countWarpgroups(kernel);
  if (warpgroups > kMaxWarpgroups)
    return emitScheduleError(kernel) << "it needs " << warpgroups << " warpgroups, and a block has "
                                     << kMaxWarpgroups << "; use fewer consumers or correction=0";
  if (int64_t blocks = schedule.getResidentBlocks(); blocks * warpgroups > kMaxWarpgroups)
    return emitScheduleError(kernel)
           << blocks << " blocks have " << blocks * warpgroups
           << " warpgroups, and a multiprocessor has registers for " << kMaxWarpgroups
           << "; use fewer consumers or a lower occupancy";
  int64_t producer = schedule.getProducerRegisters();
  if (producer == 0)
    producer = chooseProducerRegisters(kernel);
  if (producer < kLeastRegisters || producer % 8 != 0)
    return emitScheduleError(kernel)
           << "registers come in eights from 24, and producer_registers is " << producer;
  int64_t pool = getLaunchRegisters(kernel) * warpgroups;
  int64_t copier = producer;
  if (hasCopyingWarpgroup(kernel)) {
    // The copiers then limit the loop's speed, and the producer's spills would be outside the loop.
    copier = std::max(producer, kCopierRegisters);
    producer = consumers > 1 ? kLeastRegisters : copier;
    pool -= copier;
  }
  if (schedule.hasProducer())
    pool -= producer + (findRole(kernel, Role::Corrector) ? consumers * kCorrectorRegisters : 0);
  int64_t feeder = findRole(kernel, Role::Feeder) ? chooseFeederRegisters(kernel, pool) : 0;
  pool -= feeder;
  int64_t consumer = std::min<int64_t>(pool / consumers / 8 * 8, 256);

  for (auto role : kernel.getOps<WarpRoleOp>()) {
    SmallVector<int64_t> matrices = findPeakMatrices(role);
    int64_t needed = llvm::sum_of(matrices) + kScalarRegisters;
    bool isFeeder = role.getRole() == Role::Feeder;
    int64_t available = isFeeder ? feeder : consumer;
    std::string sum = isFeeder ? "a feeder thread needs " : "a consumer thread needs ";
    for (int64_t size : matrices)
      sum += std::to_string(size) + " + ";
    sum += llvm::formatv("{0} (scalars) = {1} registers and has {2}", kScalarRegisters, needed,
                         available);
    if (needed > available)
      return emitScheduleError(kernel) << sum << "; use smaller tiles or fewer consumers";
    if (!matrices.empty())
      emitRemark(kernel.getLoc(), sum);
    // Two warpgroups already have all the registers that a thread can address.
    if (schedule.hasProducer() && warpgroups * schedule.getResidentBlocks() > 2)
      role.setRegisters(role.getRole() == Role::Consumer || isFeeder ? available
                        : role.getRole() == Role::Corrector          ? kCorrectorRegisters
                        : role.getRole() == Role::Copier             ? copier
                                                                     : producer);
  }
  return success();
}

struct AllocateResources : impl::AllocateResourcesBase<AllocateResources> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getSchedule().getBlocks() > 1 && waitsForConsumers(kernel)) {
      emitScheduleError(kernel) << "a pair of blocks cannot move elements between warps, or order "
                                   "its loads and stores; set pair=0";
      return signalPassFailure();
    }
    if (failed(allocateShared(kernel)) || failed(splitRegisters(kernel)))
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln::compiler
