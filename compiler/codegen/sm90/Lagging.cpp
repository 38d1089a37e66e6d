#include "compiler/codegen/sm90/Lagging.h"

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/Barriers.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// A variable that is 0 until the first iteration has passed the last lagging op.
static Value getStarted(Emitter &e, Value slot) { return e.getVariable(slot, 0); }

static Scalar emitHasStarted(Emitter &e, Value slot) {
  return Scalar(e.b, LLVM::LoadOp::create(e.b, e.b.getI32Type(), getStarted(e, slot))) > 0;
}

static void emitWaitAndMma(Emitter &e, AsyncMmaOp mma) {
  ImplicitLocOpBuilder &b = e.b;
  auto wait = mma.getRhs().getDefiningOp<WaitOp>();
  Scalar hasStarted = emitHasStarted(e, wait);
  if (getenv("KILN_X_VOTE"))
    hasStarted = e.emitAnyLane(hasStarted);
  // If the branch changed the ring's count, ptxas would keep that out of the uniform registers.
  RingPlace place = advanceRingIf(e, wait.getChannel(), Side::Read, hasStarted);
  Slot slot = getSlot(e, wait.getChannel(), place.index);
  e.set(wait, {slot.data, slot.full});
  auto branch = scf::IfOp::create(
      b, hasStarted,
      [&](OpBuilder &, Location) {
        emitBarrierWait(e, slot.full, place.parity);
        emit(e, mma);
        scf::YieldOp::create(b, e.get(mma));
      },
      [&](OpBuilder &, Location) {
        // An empty group takes the MMA's place, so that each await counts the same newer groups.
        if (getenv("KILN_X_WAIT"))
          NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
        else {
          NVVM::WgmmaFenceAlignedOp::create(b);
          NVVM::WgmmaGroupSyncAlignedOp::create(b);
        }
        scf::YieldOp::create(b, e.get(mma.getAcc()));
      });
  e.set(mma, branch.getResults());
}

static void emitRelease(Emitter &e, ReleaseOp release) {
  Value slot = release.getSlot();
  Scalar hasStarted = emitHasStarted(e, slot);
  Value empty = getEmptyBarrier(e, getSlot(e, slot), getChannel(slot));
  e.emitIfElected([&] {
    e.emitIf(hasStarted, [&] { NVVM::MBarrierArriveOp::create(e.b, Type(), empty, Value()); });
  });
  Value started = getStarted(e, slot);
  LLVM::StoreOp::create(e.b, constantI32(e.b, 1), started);
  e.afterLoop([&e, started] { LLVM::StoreOp::create(e.b, constantI32(e.b, 0), started); });
}

void emitLagging(Emitter &e, Operation &op) {
  if (auto mma = dyn_cast<AsyncMmaOp>(op))
    emitWaitAndMma(e, mma);
  else if (auto release = dyn_cast<ReleaseOp>(op))
    emitRelease(e, release);
}

} // namespace kiln::compiler
