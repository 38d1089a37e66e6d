// sm100's channels are sm90's, with more roles on them. An issuer arrives through its MMAs, once
// they are done. In a pair only the first block, the leader, has issuers: it waits at its own
// barriers for both blocks, and arrives at the barriers of both, except for the tiles that it lends
// to itself (see Loans.h).

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/sm90/Barriers.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm100 {

/// Whether a channel's slots are for the MMAs of a pair.
static bool spansPair(Emitter &e, TileType slot) {
  return e.schedule.getBlocks() > 1 && (slot.getTensorMemory() || getLocalTile(slot) != slot);
}

/// How many warps of a role arrive at one of a channel's barriers.
static Scalar countArrivals(Emitter &e, ChannelOp op, Role role) {
  int64_t teams = countTeams(op.getParentOp());
  int64_t sets = isPerTeam(op.getType()) ? teams : 1;
  bool isShared = spansPair(e, op.getType().getSlot());
  if (role == Role::Issuer)
    return (isShared ? constantI32(e.b, 1) : e.getRank() ^ 1) * (teams / sets);
  return constantI32(e.b, compiler::countArrivals(op, role) *
                              (isShared && role != Role::Producer ? 2 : 1));
}

static bool emit(Emitter &e, ChannelOp op) {
  Scalar readers = constantI32(e.b, 0);
  for (Role role : kRoles)
    if (isReadBy(op, role))
      readers = readers + countArrivals(e, op, role);
  emitBarrierInit(e, op, countArrivals(e, op, getFiller(op)), max(readers, 1));
  return true;
}

static bool emit(Emitter &e, CommitOp op) {
  TileType slot = op.getSlot().getType();
  if (!spansPair(e, slot))
    return false;
  e.emitIf(e.getRank().equals(0),
           [&] { emitExpectBytes(e, getSlot(e, op.getSlot()).full, 2 * getSharedBytes(slot)); });
  return true;
}

static bool emit(Emitter &e, ReleaseOp op) {
  TileType slot = op.getSlot().getType();
  if (!runsIn(op, Role::Issuer) && !slot.getTensorMemory())
    return false;
  Value empty = getEmptyBarrier(e, getSlot(e, op.getSlot()), getChannel(op.getSlot()));
  if (runsIn(op, Role::Issuer)) {
    emitArriveAfterMmas(e, empty, spansPair(e, slot) && !slot.getTensorMemory());
  } else {
    emitFenceBeforeSync(e);
    emitWarpArrive(e, spansPair(e, slot) ? getInLeader(e, empty) : empty);
  }
  return true;
}

static bool emit(Emitter &e, DrainOp op) {
  Channel channel = op.getChannel();
  for (int64_t back = channel.getType().getDepth(); back > 0; --back) {
    auto [index, parity] = getEarlierPlace(e, channel, Side::Fill, back);
    emitBarrierWait(e, getEmptyBarrier(e, getSlot(e, channel, index), channel), parity);
  }
  return true;
}

static bool emit(Emitter &e, LendOp op) {
  Slot slot = getSlot(e, op.getChannel(), advanceRing(e, op.getChannel(), Side::Fill).index);
  // With no MMA since the drain, this is what orders one borrower's accesses before the next's.
  if (isa_and_present<DrainOp>(op->getPrevNode()))
    emitFenceAfterSync(e);
  emitArriveAfterMmas(e, slot.full,
                      e.schedule.getBlocks() > 1 && !isReadBy(op.getChannel(), Role::Issuer));
  return true;
}

bool emitOp(Emitter &e, Operation &op) {
  bool usesTensorMemory = llvm::any_of(op.getOperands(), getTensorMemory);
  return llvm::TypeSwitch<Operation *, bool>(&op)
      .Case<ChannelOp, CommitOp, DrainOp, LendOp, ReleaseOp>(
          [&](auto known) { return sm100::emit(e, known); })
      .Case<CorrectOp, IssueOp, ReadOp, SwapOp, WriteOp>([&](auto known) {
        if (usesTensorMemory)
          sm100::emit(e, known);
        return usesTensorMemory;
      })
      .Case([](BufferOp buffer) { return bool(getTensorMemory(buffer)); })
      .Default(false);
}

} // namespace kiln::compiler::sm100
