// The channel ops, on the barriers of Barriers.h.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/Barriers.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, ChannelOp op) {
  Scalar consumerWarps = constantI32(e.b, e.schedule.getConsumers() * kWarpgroupWarps);
  emitBarrierInit(e, op, getFiller(op) == Role::Consumer ? consumerWarps : constantI32(e.b, 1),
                  consumerWarps);
}

static void emitArrive(Emitter &e, Value barrier) {
  NVVM::MBarrierArriveOp::create(e.b, Type(), barrier, /*count=*/Value());
}

void emit(Emitter &e, AcquireOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Fill);
  e.set(op, {slot.data, slot.full});
}

void emit(Emitter &e, CommitOp op) {
  Value full = getSlot(e, op.getSlot()).full;
  if (llvm::any_of(op.getSlot().getUsers(), llvm::IsaPred<AsyncCopyOp>))
    emitExpectBytes(e, full, getSharedBytes(op.getSlot().getType()));
  else
    emitWarpArrive(e, full);
}

void emit(Emitter &e, WaitOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Read);
  e.set(op, {slot.data, slot.full});
}

static bool hasNestedMmaLoops(Block &block) {
  return llvm::any_of(block.getOps<scf::WhileOp>(), [](scf::WhileOp outer) {
    return llvm::any_of(outer.getAfterBody()->getOps<scf::WhileOp>(), holdsAny<AsyncMmaOp>);
  });
}

void emit(Emitter &e, ReleaseOp op) {
  Value empty = getEmptyBarrier(e, getSlot(e, op.getSlot()), getChannel(op.getSlot()));
  // If one lane alone uses a constant address after such loops, ptxas keeps nothing of them in
  // uniform registers.
  if (getChannel(op.getSlot()).getType().getDepth() == 1 && hasNestedMmaLoops(*op->getBlock()))
    empty = e.toPointer(
        e.pin(LLVM::PtrToIntOp::create(e.b, e.b.getI32Type(), empty).getResult()).front(),
        kSharedSpace);
  if (llvm::none_of(op.getSlot().getUsers(), llvm::IsaPred<ReadOp>))
    return e.emitIfElected([&] { emitArrive(e, empty); });
  // TMA refills a swizzled slot that is read into registers, and must not overtake these reads.
  if (cast<SharedAttr>(op.getSlot().getType().getLayout()).getSwizzle() != 0)
    emitProxyFence(e);
  emitWarpArrive(e, empty);
}

void emit(Emitter &e, SendOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Fill);
  e.emitIfElected([&] {
    emitMessageStore(e, op, slot.data);
    emitArrive(e, slot.full);
  });
}

void emit(Emitter &e, ReceiveOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Read);
  emitMessageLoad(e, op, slot.data);
  emitWarpArrive(e, getEmptyBarrier(e, slot, op.getChannel()));
}

} // namespace kiln::compiler
