// On sm80 every warp runs the one role, and its channel ops only count slots: the passes have put
// barriers wherever a warp must wait.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Rings.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm80 {

static Value takeSlot(Emitter &e, Channel channel, Side side) {
  return getSlotData(e, channel, advanceRing(e, channel, side).index);
}

static void emit(Emitter &e, WarpRoleOp op) { e.emitBlock(*op.getBody()); }
static void emit(Emitter &e, AcquireOp op) { e.set(op, takeSlot(e, op.getChannel(), Side::Fill)); }
static void emit(Emitter &e, WaitOp op) { e.set(op, takeSlot(e, op.getChannel(), Side::Read)); }

static void emit(Emitter &e, SendOp op) {
  Value data = takeSlot(e, op.getChannel(), Side::Fill);
  e.emitIf((e.getLane() | e.getWarp()).equals(0), [&] { emitMessageStore(e, op, data); });
}

static void emit(Emitter &e, ReceiveOp op) {
  emitMessageLoad(e, op, takeSlot(e, op.getChannel(), Side::Read));
}

static void emit(Emitter &e, BarrierOp) {
  emitCopyDrain(e);
  e.emitSyncBlocks();
}

bool emitOp(Emitter &e, Operation &op) {
  return llvm::TypeSwitch<Operation *, bool>(&op)
      .Case<AcquireOp, AsyncCopyOp, BarrierOp, MmaOp, ReceiveOp, SendOp, WaitOp, WarpRoleOp>(
          [&](auto known) {
            sm80::emit(e, known);
            return true;
          })
      .Default(isa<ChannelOp, CommitOp, ReleaseOp>(op));
}

} // namespace kiln::compiler::sm80
