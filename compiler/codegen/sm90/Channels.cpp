// The channel ops, on the barriers of Barriers.h.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/Barriers.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, ChannelOp op) {
  int64_t readers = 0;
  for (Role role : kRoles)
    if (isReadBy(op, role))
      readers += countArrivals(op, role);
  emitBarrierInit(e, op, constantI32(e.b, countArrivals(op, getFiller(op))),
                  constantI32(e.b, std::max<int64_t>(readers, 1)));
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
  auto copies = llvm::make_filter_range(op.getSlot().getUsers(), llvm::IsaPred<AsyncCopyOp>);
  if (copies.empty()) {
    if (op.getSlot().getType().isSwizzled()) // An MMA reads it in the async proxy.
      emitProxyFence(e);
    return emitWarpArrive(e, full);
  }
  if (Channel channel = getChannel(op.getSlot()); !isFilledByLanes(channel)) {
    WindowAttr window = cast<AsyncCopyOp>(*copies.begin()).getWindowAttr();
    // Only the sum counts, so each warp expects an equal share, whichever runs it has copied.
    int64_t warps = countArrivals(channel.getDefiningOp<ChannelOp>(), getFiller(channel));
    return emitExpectBytes(e, full,
                           getSharedBytes(getPart(op.getSlot().getType(), window)) / warps);
  }
  // Each lane's arrival takes place once its own copies have landed.
  NVVM::CpAsyncMBarrierArriveOp::create(e.b, full, /*noinc=*/true);
}

/// A mask's staged vectors go round their rings together, so one register counts for them all. This
/// is the channel of the first, unless `op` waits for that one or for something else.
static Channel findFirstVector(WaitOp op) {
  auto isAlike = [&](WaitOp wait) {
    return !wait.getType().isSwizzled() && wait.getType().getRows() == 1 &&
           wait.getChannel().getType().getDepth() == op.getChannel().getType().getDepth();
  };
  if (!findsMask(op->getParentOp()) || !isAlike(op))
    return nullptr;
  WaitOp first = *llvm::find_if(op->getBlock()->getOps<WaitOp>(), isAlike);
  return first.getChannel() == op.getChannel() ? nullptr : first.getChannel();
}

void emit(Emitter &e, WaitOp op) {
  if (Channel first = findFirstVector(op)) {
    auto [index, parity] = getEarlierPlace(e, first, Side::Read, 1);
    Slot slot = getSlot(e, op.getChannel(), index);
    emitBarrierWait(e, slot.full, parity);
    return e.set(op, {slot.data, slot.full});
  }
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Read);
  // cp.async writes in the generic proxy, and its thread never waits for the copy. So the reader
  // fences.
  if (isFilledByLanes(op.getChannel()))
    emitProxyFence(e);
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
  // A slot that a loop carries may have been read in the iteration before.
  if (llvm::none_of(op.getSlot().getUsers(), llvm::IsaPred<ReadOp>) &&
      llvm::none_of(getSlotSource(op.getSlot())->getUsers(), llvm::IsaPred<ReadOp>))
    return e.emitIfElected([&] { emitArrive(e, empty); });
  // TMA refills a swizzled slot that is read into registers, and must not overtake these reads.
  if (op.getSlot().getType().isSwizzled())
    emitProxyFence(e);
  emitWarpArrive(e, empty);
}

void emit(Emitter &e, SendOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Fill);
  e.emitIfElected([&] {
    e.emitIf(e.isFirstWarp(op), [&] { emitMessageStore(e, op, slot.data); });
    emitArrive(e, slot.full);
  });
}

void emit(Emitter &e, ReceiveOp op) {
  Slot slot = emitNextSlot(e, op.getChannel(), Side::Read);
  emitMessageLoad(e, op, slot.data);
  emitWarpArrive(e, getEmptyBarrier(e, slot, op.getChannel()));
}

} // namespace kiln::compiler
