// Warp roles and their turns. A block's warpgroups are the consumers, then any feeder or
// correctors, then the copiers if they have one, and last the producer's. In that last warpgroup,
// the first warp is the producer, the next are any issuers, and the last any other copiers. The
// rest exist only to give up their registers.

#include "compiler/support/Roles.h"
#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Barrier 0 is the block's. Warpgroup g takes its turn at barrier g + 1, where it meets the
/// warpgroup that passes it.
constexpr int64_t kFirstTurnBarrier = 1;
constexpr int64_t kTurnThreads = 2 * kWarpgroupSize;

static Scalar getWarpgroup(Emitter &e) { return e.getWarp() / kWarpgroupWarps; }

static void emitTakeTurn(Emitter &e) {
  NVVM::BarrierOp::create(e.b, Type(), getWarpgroup(e) + kFirstTurnBarrier,
                          constantI32(e.b, kTurnThreads),
                          /*reductionOp=*/nullptr, /*reductionPredicate=*/Value());
}

static void emitPassTurn(Emitter &e, int64_t consumers) {
  Scalar next = select(getWarpgroup(e) < consumers - 1, getWarpgroup(e) + 1, 0);
  // NVVM's op for this lowers only through inline PTX.
  LLVM::CallIntrinsicOp::create(
      e.b, e.b.getStringAttr("llvm.nvvm.barrier.cta.arrive.aligned.count"),
      ValueRange{next + kFirstTurnBarrier, constantI32(e.b, kTurnThreads)});
}

void emit(Emitter &e, TakeTurnOp op) {
  // The operand must be ready, or the tensor cores would idle while this turn is spent on it.
  auto mma = dyn_cast<AsyncMmaOp>(op->getNextNode());
  if (mma && !mma.getLhs().getType().isShared() &&
      mma.getLhs().getParentBlock() == op->getBlock()) {
    e.pin(e.get(mma.getLhs()));
    e.emitSchedulingFence();
  }
  emitTakeTurn(e);
}

void emit(Emitter &e, PassTurnOp) { emitPassTurn(e, e.schedule.getConsumers()); }

static void emitRegisters(Emitter &e, WarpRoleOp op) {
  std::optional<uint64_t> registers = op.getRegisters();
  if (!registers)
    return;
  bool grows = std::cmp_greater(*registers, getLaunchRegisters(op.getParentOp()));
  NVVM::SetMaxRegisterOp::create(e.b, static_cast<uint32_t>(*registers),
                                 grows ? NVVM::SetMaxRegisterAction::increase
                                       : NVVM::SetMaxRegisterAction::decrease);
}

/// Emits any role that runs on whole warpgroups.
static void emitWarpgroups(Emitter &e, WarpRoleOp op) {
  int64_t consumers = e.schedule.getConsumers();
  emitRegisters(e, op);
  e.setTeam(getWarpgroup(e) % consumers / (consumers / countTeams(op.getParentOp())));
  // The last warpgroup passes the first turn, and the first one takes the pass left at the end.
  if (holdsAny<TakeTurnOp>(op))
    e.emitIf(getWarpgroup(e).equals(consumers - 1), [&] { emitPassTurn(e, consumers); });
  e.emitBlock(*op.getBody());
  if (holdsAny<TakeTurnOp>(op))
    e.emitIf(getWarpgroup(e).equals(0), [&] { emitTakeTurn(e); });
  if (holdsAny<AsyncStoreOp>(op))
    emitStoreDrain(e);
}

static void emitLastWarpgroup(Emitter &e, KernelOp kernel) {
  int64_t first = (countWarpgroups(kernel) - 1) * kWarpgroupWarps;
  WarpRoleOp producer = findRole(kernel, Role::Producer);
  emitRegisters(e, producer);
  e.emitIf(e.getWarp().equals(first), [&] { e.emitBlock(*producer.getBody()); });
  if (WarpRoleOp issuer = findRole(kernel, Role::Issuer)) {
    e.setTeam(e.getWarp() - (first + 1));
    e.emitIf(e.getTeam().isBelow(countTeams(kernel)) & e.getRank().equals(0),
             [&] { e.emitBlock(*issuer.getBody()); });
  }
  if (WarpRoleOp copier = findRole(kernel, Role::Copier); copier && !hasCopyingWarpgroup(kernel)) {
    e.emitIf(e.getWarp() >= first + kWarpgroupWarps - countCopiers(kernel), [&] {
      e.emitBlock(*copier.getBody());
      sm80::emitCopyDrain(e);
    });
  }
}

/// The kernel's last `kiln.warp_role` emits all the roles.
void emit(Emitter &e, WarpRoleOp op) {
  if (op->getNextNode())
    return;
  KernelOp kernel = op.getParentOp();
  // The channels' barriers are initialized; make them visible to TMA and to the other warps.
  emitProxyFence(e);
  if (!kernel.getSettled()) // Otherwise each role waits only once it must.
    emitLaunchWait(e);
  e.emitSyncBlocks();
  bool hasTensorMemory = findRole(kernel, Role::Issuer);
  if (hasTensorMemory)
    sm100::emitAllocation(e, kernel);

  // ptxas honours setmaxnreg only if the roles are the arms of one branch, and spills whatever is
  // needed after that.
  auto emitArm = [&](int64_t firstWarpgroup, function_ref<void()> body) {
    auto branch =
        scf::IfOp::create(e.b, getWarpgroup(e) >= firstWarpgroup, /*withElseRegion=*/true);
    e.b.setInsertionPoint(branch.thenYield());
    body();
    if (hasTensorMemory)
      sm100::emitDeallocation(e, /*hasFirstWarp=*/false);
    e.b.setInsertionPoint(branch.elseYield());
  };
  emitArm(countWarpgroups(kernel) - 1, [&] { emitLastWarpgroup(e, kernel); });
  if (hasCopyingWarpgroup(kernel))
    emitArm(countWarpgroups(kernel) - 2, [&] {
      emitWarpgroups(e, findRole(kernel, Role::Copier));
      sm80::emitCopyDrain(e);
    });
  for (Role role : {Role::Feeder, Role::Corrector}) // No target has both.
    if (WarpRoleOp helper = findRole(kernel, role))
      emitArm(e.schedule.getConsumers(), [&] { emitWarpgroups(e, helper); });
  emitWarpgroups(e, findRole(kernel, Role::Consumer));
  if (!e.hasWaited) // Whoever waits for this kernel counts on the earlier ones having ended too.
    emitLaunchWait(e);
  if (hasTensorMemory)
    sm100::emitDeallocation(e, /*hasFirstWarp=*/true);
}

} // namespace kiln::compiler
