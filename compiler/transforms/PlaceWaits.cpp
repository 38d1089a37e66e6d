// Makes the consumers' MMAs asynchronous, and derives the rest of their synchronization:
//
//   await      as late as possible: before the first op that needs the result or its registers
//   release    as early as possible: after the last read of the slot has finished
//   turns      around each run of MMAs that start together, if the schedule asks for ping-pong
//
// No MMA stays in flight past the end of its block, but a loop may carry a slot on. Only sm90 has
// awaits and turns.

#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "compiler/support/Scratch.h"
#include "compiler/transforms/Passes.h"

#include <deque>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PLACEWAITS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// Whether `op` may make the next iteration's left operand of `mma`, directly or through a branch.
/// It wants the same registers; computing it earlier would take a second set, and a copy.
bool replacesOperand(Operation &op, MmaOp mma) {
  return isa<BlockArgument>(mma.getLhs()) &&
         llvm::is_contained(op.getResultTypes(), mma.getLhs().getType());
}

/// Whether `op` takes a slot of a ring that `mma` reads. That may be the very same slot.
bool reusesRing(Operation &op, MmaOp mma) {
  return isa<AcquireOp, WaitOp>(op) && llvm::any_of(mma.getOperands(), [&](Value operand) {
           auto wait = dyn_cast_if_present<WaitOp>(getSlotSource(operand));
           return wait && wait.getChannel() == op.getOperand(0);
         });
}

/// Whether `op` can end only once the other consumers have come as far. A slot that they must
/// release counts, and in a loop any ring may come round to one.
bool dependsOnOtherConsumers(Operation &op) {
  auto isEarlierWait = [&](Operation *user) {
    Operation *place = op.getBlock()->findAncestorOpInBlock(*user);
    return isa<WaitOp>(user) && place && place->isBeforeInBlock(&op);
  };
  bool depends = waitsForConsumers(&op);
  op.walk([&](Operation *inner) {
    depends |= isa<AcquireOp, SendOp, scf::WhileOp>(inner) ||
               (isa<WaitOp>(inner) && llvm::any_of(inner->getOperand(0).getUsers(), isEarlierWait));
  });
  return depends;
}

void placeAwaits(Block &block, bool takeTurns) {
  struct InFlight {
    MmaOp original;
    AsyncMmaOp started;
  };
  std::deque<InFlight> inFlight;
  ImplicitLocOpBuilder b(block.getParentOp()->getLoc(), block.getParentOp()->getContext());
  // The turn is passed right after the newest MMA, until an await ends the run.
  PassTurnOp openRun;

  auto awaitOldest = [&] {
    auto [original, started] = inFlight.front();
    inFlight.pop_front();
    original.replaceAllUsesWith(
        AwaitOp::create(b, original.getLoc(), started, inFlight.size()).getResult());
    original.erase();
    openRun = nullptr;
  };

  for (Operation &op : llvm::make_early_inc_range(block)) {
    b.setInsertionPoint(&op);
    SetVector<Value> inputs = getInputs(&op);
    bool drains = op.hasTrait<OpTrait::IsTerminator>() || holdsAny<MmaOp, AsyncMmaOp>(&op);
    while (llvm::any_of(inFlight, [&](InFlight mma) {
      return drains || inputs.contains(mma.original) || replacesOperand(op, mma.original) ||
             reusesRing(op, mma.original);
    }))
      awaitOldest();

    // The other consumers may need the turn before they can get this far.
    if (openRun && dependsOnOtherConsumers(op))
      openRun = nullptr;
    auto mma = dyn_cast<MmaOp>(op);
    if (!mma)
      continue;
    b.setLoc(mma.getLoc());
    if (openRun)
      openRun.erase();
    else if (takeTurns)
      TakeTurnOp::create(b);
    inFlight.push_back(
        {mma, AsyncMmaOp::create(b, PendingType::get(mma.getType()), mma.getLhs(), mma.getRhs(),
                                 mma.getAcc(), mma.getTransposeLhs(), mma.getTransposeRhs(),
                                 mma.getLhsWindowAttr(), mma.getRhsWindowAttr())});
    if (takeTurns)
      openRun = PassTurnOp::create(b);
  }
  b.setInsertionPointToEnd(&block);
  while (!inFlight.empty())
    awaitOldest();
}

/// A table read that starts before the first await has arrived by the time that it is needed.
void startLookupsEarly(Block &block) {
  if (auto awaits = block.getOps<AwaitOp>(); !awaits.empty())
    for (LookupOp lookup : llvm::to_vector(block.getOps<LookupOp>()))
      hoistBefore(lookup, *awaits.begin());
}

/// The op after which `user` has finished with the slot that it reads.
Operation *getCompletion(Operation *user) {
  if (isa<AsyncMmaOp>(user))
    return *user->user_begin();
  if (auto read = dyn_cast<ReadOp>(user); read && read.getFusedMap())
    return read.getFusedMap();
  // A release must wait for the read, and can do so under the MMA that takes the registers.
  if (isa<ReadOp>(user))
    if (auto mma = dyn_cast_if_present<AsyncMmaOp>(findFirstUser(user->getResult(0))))
      return isa_and_present<PassTurnOp>(mma->getNextNode()) ? mma->getNextNode() : mma;
  return user;
}

void placeRelease(Value slot, Block &block) {
  Operation *last = slot.getParentBlock() == &block ? slot.getDefiningOp() : nullptr;
  for (Operation *user : slot.getUsers()) {
    Operation *end = block.findAncestorOpInBlock(*getCompletion(user));
    if (end && (!last || last->isBeforeInBlock(end)))
      last = end;
  }
  if (isa_and_present<scf::WhileOp, scf::YieldOp>(last) &&
      llvm::is_contained(last->getOperands(), slot))
    return;
  if (auto branch = dyn_cast_if_present<scf::IfOp>(last); branch && branch.elseBlock()) {
    placeRelease(slot, *branch.thenBlock());
    placeRelease(slot, *branch.elseBlock());
    return;
  }
  OpBuilder b(&block, last ? std::next(last->getIterator()) : block.begin());
  ReleaseOp::create(b, slot.getLoc(), slot);
}

void releaseCarriedSlots(scf::WhileOp loop) {
  for (Value value : llvm::concat<Value>(ValueRange(loop.getAfterArguments()), loop.getResults()))
    if (TileType tile = getTileType(value); tile && tile.isShared())
      placeRelease(value, *value.getParentBlock());
}

/// The other consumers' rows of an exchanged tile may come late, so other MMAs start first.
void sinkExchanges(Block &block) {
  for (WaitOp wait : llvm::to_vector(block.getOps<WaitOp>()))
    if (getFiller(wait.getChannel()) == Role::Consumer && !wait.use_empty())
      wait->moveBefore(findFirstUser(wait));
}

/// A commit waits until the writes have landed. If the tile is not read before the next await, it
/// can do so under that MMA.
void sinkCommits(Block &block) {
  for (CommitOp commit : llvm::to_vector(block.getOps<CommitOp>())) {
    Operation *next = commit;
    auto readsRing = [&] {
      return isa<WaitOp>(next) &&
             next->getOperand(0) == getSlotSource(commit.getSlot())->getOperand(0);
    };
    while (next && !isa<AwaitOp>(next) && !readsRing())
      next = next->getNextNode();
    if (isa_and_present<AwaitOp>(next))
      commit->moveBefore(next);
  }
}

struct PlaceWaits : impl::PlaceWaitsBase<PlaceWaits> {
  void runOnOperation() override {
    ScheduleAttr schedule = getOperation().getSchedule();
    bool takeTurns = schedule.getPingPong() != 0 && schedule.getConsumers() > 1;
    for (auto role : getOperation().getOps<WarpRoleOp>()) {
      role.walk([&](Block *block) {
        sinkExchanges(*block);
        if (schedule.hasProducer())
          placeAwaits(*block, takeTurns && role.getRole() == Role::Consumer);
        startLookupsEarly(*block);
        if (schedule.getLateExchange() != 0 && role.getRole() == Role::Consumer)
          sinkCommits(*block);
      });
      role.walk([](WaitOp wait) { placeRelease(wait, *wait->getBlock()); });
      role.walk(releaseCarriedSlots);
    }
  }
};

} // namespace
} // namespace kiln::compiler
