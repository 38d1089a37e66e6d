// Where the consumers load for themselves, this starts each fill well before its wait. A fill that
// needs only the loop's tile, and nothing that the loop carries, moves to one of three places:
//
//   two slots                  the next tile's starts at the top of the iteration
//   the first load, one slot   the next tile's starts as soon as the slot is released
//   any other with one slot    this tile's starts at the top
//
// With one slot each for K and V, as on Ampere by default, V arrives under QK, and the next
// K under the softmax and PV. An iteration starts with a barrier, which is all that rings of two
// slots need; kiln-place-barriers serves the rest. A vector's table reads start at the top too, but
// it is written at the bottom. Every wait moves down to the first use of its slot.

#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/support/Slice.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PREFETCHLOADS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// The three adjacent ops that fill a slot.
struct Fill {
  explicit Fill(CommitOp commit)
      : acquire(commit.getSlot().getDefiningOp<AcquireOp>()), move(commit->getPrevNode()),
        commit(commit) {}

  TypedValue<ChannelType> getChannel() { return acquire.getChannel(); }
  /// Loops are not peeled here, so a channel that a loop loads has only one wait.
  Operation *getWait() { return *llvm::find_if(getChannel().getUsers(), llvm::IsaPred<WaitOp>); }

  AcquireOp acquire;
  Operation *move;
  CommitOp commit;
};

class Prefetcher {
public:
  Prefetcher(scf::WhileOp loop, DenseSet<Value> &doubled)
      : loop(loop), body(*loop.getAfterBody()), doubled(doubled), b(loop.getLoc(), loop) {}

  void run() {
    auto first = llvm::find_if(
        body, [](Operation &op) { return isa<AcquireOp>(op) || holdsAny<AcquireOp>(&op); });
    if (first == body.end())
      return;
    top = &*first;
    scf::ConditionOp condition = loop.getConditionOp();
    std::optional<Ahead> exists = lookAhead(condition.getCondition());
    IRMapping firstTile;
    IRMapping nextTile;
    for (auto [argument, value] : llvm::zip(body.getArguments(), condition.getArgs())) {
      if (std::optional<Ahead> ahead = lookAhead(value)) {
        firstTile.map(argument, ahead->first);
        nextTile.map(argument, ahead->next);
      }
    }

    SmallVector<Fill> copies;
    SmallVector<Fill> vectors;
    body.walk([&](CommitOp commit) {
      // An inner loop's first fills are in this body, but they are not this loop's to move.
      if (Fill fill(commit);
          fill.getWait()->getParentOfType<scf::WhileOp>() == loop && canMove(fill, nextTile))
        (isa<AsyncCopyOp>(fill.move) ? copies : vectors).push_back(fill);
    });
    if (!exists || (copies.empty() && vectors.empty()))
      return;

    b.setInsertionPoint(top);
    BarrierOp::create(b);
    for (Fill &fill : llvm::concat<Fill>(copies, vectors)) {
      bool hasTwoSlots = fill.getChannel().getType().getDepth() > 1;
      if (hasTwoSlots || &fill == copies.begin()) {
        b.setInsertionPoint(loop);
        emit(fill, firstTile, exists->first);
        b.setInsertionPoint(hasTwoSlots ? top : findRelease(fill)->getNextNode());
        // Placed later, this barrier would land under the guard, and another would await the fill.
        if (!hasTwoSlots)
          BarrierOp::create(b);
        emit(fill, nextTile, exists->next);
      } else {
        b.setInsertionPoint(top);
        emit(fill, IRMapping(), /*exists=*/nullptr);
      }
      if (hasTwoSlots)
        doubled.insert(fill.getChannel());
    }
    for (Fill fill : llvm::concat<Fill>(copies, vectors))
      for (Operation *op : {fill.commit.getOperation(), fill.move, fill.acquire.getOperation()})
        op->erase();
  }

private:
  /// A carried scalar's values in the first iteration and in the next one.
  struct Ahead {
    Value first;
    Value next;
  };

  /// Empty unless an iteration knows the next value of `carried` by its top.
  std::optional<Ahead> lookAhead(Value carried) {
    auto argument = dyn_cast<BlockArgument>(carried);
    if (!argument || argument.getOwner() != loop.getBeforeBody() ||
        !carried.getType().isIntOrFloat())
      return std::nullopt;
    Value next = loop.getYieldOp().getOperand(argument.getArgNumber());
    if (Operation *op = next.getDefiningOp();
        op && op->getBlock() == &body && !op->isBeforeInBlock(top))
      return std::nullopt;
    return Ahead{loop.getInits()[argument.getArgNumber()], next};
  }

  Slice getSlice(Fill fill) {
    Slice slice(loop);
    slice.add(fill.move);
    slice.add(fill.commit);
    return slice;
  }

  /// A computed tile is exchanged where it is, and a fill stays after whatever it needs from memory
  /// that is not a table.
  bool canMove(Fill fill, const IRMapping &known) {
    if (auto write = dyn_cast<WriteOp>(fill.move); write && write.getTile().getType().getRows() > 1)
      return false;
    Slice slice = getSlice(fill);
    bool readsMemory = false;
    body.walk([&](Operation *op) {
      readsMemory |= isa<WaitOp, DirectLoadOp, AtomicOp>(op) && slice.contains(op);
    });
    return !readsMemory && llvm::all_of(body.getArguments(), [&](Value carried) {
      return !slice.contains(carried) || known.contains(carried);
    });
  }

  /// The op of the body that is, or holds, the release of a channel's slot.
  Operation *findRelease(Fill fill) {
    return body.findAncestorOpInBlock(
        **llvm::find_if(fill.getWait()->getUsers(), llvm::IsaPred<ReleaseOp>));
  }

  /// Emits the fill for some tile. Scalar code is harmless on any input, so only the fill itself is
  /// guarded by `exists`.
  void emit(Fill fill, IRMapping mapping, Value exists) {
    getSlice(fill).copy(b, body, mapping, [&](Operation *op) {
      if (!exists || (op != fill.move && op != fill.commit && op != fill.acquire))
        return false;
      if (op != fill.commit)
        return true;
      OpBuilder::InsertionGuard guard(b);
      if (isa<WriteOp>(fill.move) && b.getBlock() == &body)
        b.setInsertionPoint(body.getTerminator());
      b.setInsertionPoint(scf::IfOp::create(b, exists, /*withElseRegion=*/false).thenYield());
      for (Operation *part : {fill.acquire.getOperation(), fill.move, op})
        b.clone(*part, mapping);
      return true;
    });
  }

  scf::WhileOp loop;
  Block &body;
  /// Where an iteration first turns to its channels.
  Operation *top = nullptr;
  DenseSet<Value> &doubled;
  ImplicitLocOpBuilder b;
};

/// The first thread draws the next ticket as a work item starts, and tells the others as it ends.
void shareTicket(DrawTicketOp draw) {
  ImplicitLocOpBuilder b(draw.getLoc(), draw);
  Value channel = declareChannel(draw->getParentOfType<KernelOp>(),
                                 ChannelType::get(1, getMessageType(b.getContext(), 1)));
  auto send = SendOp::create(b, draw.getResult(), channel);
  draw.getResult().replaceAllUsesExcept(ReceiveOp::create(b, draw.getType(), channel).getResult(0),
                                        send);
  draw->moveBefore(&draw->getBlock()->front());
}

void sinkWaits(Block *block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
    if (isa<WaitOp>(op) && !op.use_empty())
      op.moveBefore(findFirstUser(op.getResult(0)));
}

struct PrefetchLoads : impl::PrefetchLoadsBase<PrefetchLoads> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getSchedule().hasProducer())
      return markAllAnalysesPreserved();

    DenseSet<Value> doubled;
    kernel.walk([&](scf::WhileOp loop) {
      if (loop->getParentOfType<scf::WhileOp>())
        Prefetcher(loop, doubled).run();
    });
    for (auto channel : kernel.getOps<ChannelOp>())
      channel.getResult().setType(
          ChannelType::get(doubled.contains(channel) ? 2 : 1, channel.getType().getSlot()));
    IRRewriter rewriter(kernel);
    (void)runRegionDCE(rewriter, kernel->getRegions());
    kernel.walk(shareTicket);
    kernel.walk(sinkWaits);
  }
};

} // namespace
} // namespace kiln::compiler
