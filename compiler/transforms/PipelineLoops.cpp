// Turns each tile loop into a while loop over its cursor. With `lag`, the body is cut into a head
// and a tail (the last MMA, its loads and what follows from it), and the loop is rotated:
//
//   head(0)
//   while there is a tile j:   early(j)   tail(j - 1)   late(j)
//   tail(last)
//
// where early is the part of the head that leads to its MMAs, and late is the rest. The program is
// still sequential and computes the same values. But two MMAs are now adjacent and independent, so
// once they are asynchronous the second one runs under late(j). The producer, sliced from the same
// loop, loads in the order in which slots come free. What uses the result of the tail's MMA goes
// after late(j) if it can, so as not to wait for it.
//
// A remark says why a loop with MMAs is not rotated. Without a producer none is, and an iteration
// starts by finding the next tile, so that kiln-prefetch-loads can fetch it.

#include "compiler/support/Ordering.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PIPELINELOOPS
#include "compiler/transforms/Passes.h.inc"

namespace {

using OpSet = llvm::SmallPtrSet<Operation *, 16>;

/// What a cursor yields: whether there is a tile, its column and whether it is partial.
constexpr size_t kCursorValues = 3;

bool usesAny(Operation &op, const OpSet &ops) {
  return llvm::any_of(getInputs(&op),
                      [&](Value input) { return ops.contains(input.getDefiningOp()); });
}

/// Empty unless the body has two MMAs to overlap.
OpSet findTail(Block &body, bool withAccumulator) {
  auto mmas = llvm::to_vector(body.getOps<MmaOp>());
  if (mmas.size() < 2)
    return {};
  OpSet tail{mmas.back()};
  for (Operation &op : body.without_terminator())
    if (usesAny(op, tail))
      tail.insert(&op);
  auto isInTail = [&](Operation *user) { return tail.contains(body.findAncestorOpInBlock(*user)); };
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    bool mayLag =
        isa<LoadOp, CutOp, GatherOp, StageOp, ReadOp, ColumnWindowOp>(op) ||
        (withAccumulator && isa<MapOp, RescaleOp>(op) && op.getResult(0) == mmas.back().getAcc());
    if (mayLag && llvm::all_of(op.getUsers(), isInTail))
      tail.insert(&op);
  }
  return tail;
}

/// What one iteration's head leaves for its tail and for the next iteration.
SetVector<Value> findCrossing(Block &body, const OpSet &tail) {
  SetVector<Value> crossing;
  for (Operation &op : body)
    if (tail.contains(&op) || &op == body.getTerminator())
      for (Value input : getInputs(&op))
        if (input.getParentBlock() == &body && !tail.contains(input.getDefiningOp()))
          crossing.insert(input);
  return crossing;
}

/// A slot is released in the iteration that waited for it, and windows and views are not values of
/// their own.
bool canBeCarried(Value value) {
  return !isa_and_present<LoadOp, StageOp, ExchangeOp, ColumnWindowOp, CutOp, GatherOp>(
      value.getDefiningOp());
}

/// Whether two ops each put a new value in the same columns.
bool sharesTensorMemory(Block &body) {
  DenseSet<Type> filled;
  bool shares = false;
  body.walk([&](Operation *op) {
    auto mma = dyn_cast<MmaOp>(op);
    if ((isa<DepositOp>(op) || (mma && !mma.getAcc())) && getTensorMemory(op->getResult(0)))
      shares |= !filled.insert(op->getResult(0).getType()).second;
  });
  return shares;
}

/// The head's MMAs that do not need the previous tail, and what they do need.
OpSet findEarly(TileLoopOp loop, const OpSet &tail) {
  Block &body = *loop.getBody();
  DenseSet<Value> afterTail;
  for (auto [argument, next] : llvm::zip(loop.getCarried(), body.getTerminator()->getOperands()))
    if (tail.contains(next.getDefiningOp()))
      afterTail.insert(argument);
  for (Operation &op : body)
    if (llvm::any_of(getInputs(&op), [&](Value input) { return afterTail.contains(input); }))
      afterTail.insert_range(op.getResults());

  OpSet early;
  auto isEarly = [&](Operation *user) { return early.contains(body.findAncestorOpInBlock(*user)); };
  for (Operation &op : llvm::reverse(body))
    if ((isa<MmaOp>(op) && !tail.contains(&op) && !afterTail.contains(op.getResult(0))) ||
        llvm::any_of(op.getUsers(), isEarly))
      early.insert(&op);
  return early;
}

/// What follows from the tail's MMA, if the next iteration's head can do without it.
OpSet findAftermath(TileLoopOp loop, const OpSet &tail) {
  Block &body = *loop.getBody();
  Operation *mma = llvm::to_vector(body.getOps<MmaOp>()).back();
  OpSet aftermath;
  for (Operation &op : body.without_terminator())
    if (usesAny(op, {mma}) || usesAny(op, aftermath))
      aftermath.insert(&op);
  auto isInTail = [&](Operation *user) { return tail.contains(body.findAncestorOpInBlock(*user)); };
  for (auto [argument, next] : llvm::zip(loop.getCarried(), body.getTerminator()->getOperands()))
    if (aftermath.contains(next.getDefiningOp()) && !llvm::all_of(argument.getUsers(), isInTail))
      return {};
  return aftermath;
}

class Pipeliner {
public:
  Pipeliner(TileLoopOp loop, CursorOp cursor)
      : loop(loop), cursor(cursor), within(loop.getTiles().getDefiningOp<WithinOp>()),
        body(*loop.getBody()), b(loop.getLoc(), loop) {}

  void run(int lag) {
    bool rotates = lag > 0 && !body.getOps<MmaOp>().empty();
    if (rotates) {
      tail = findTail(body, /*withAccumulator=*/lag > 1);
      if (StringRef obstacle = findObstacle(); !obstacle.empty()) {
        emitRemark(loop.getLoc()) << "lag=" << lag << " has no effect on this loop: " << obstacle;
        rotates = false;
      }
    }
    int64_t width = cursor.getType().getWidth();
    SmallVector<Value> first =
        emitFind(within ? Scalar(b, within.getFirst()) / width * width : constantI32(b, 0));
    loop.replaceAllUsesWith(rotates ? emitRotated(first) : emitPlain(first));
    loop.erase();
  }

private:
  /// Why the loop cannot be rotated, or nothing.
  StringRef findObstacle() {
    if (tail.empty())
      return "it has only one dot";
    if (hasOrderedAccess(loop))
      return "it has an atomic, or touches a tensor that the kernel both loads and writes";
    if (sharesTensorMemory(body))
      return "its tiles share tensor memory";
    OpSet early = findEarly(loop, tail);
    for (Value value : findCrossing(body, tail)) {
      if (!canBeCarried(value))
        return "its last dot needs a tile in shared memory that is computed, or has an earlier use";
      // Tensor memory holds one value of each tile, which early(j) would replace before tail(j -
      // 1).
      if (getTensorMemory(value) && early.contains(value.getDefiningOp()))
        return "its last dot needs a tile in tensor memory that the next iteration starts with";
    }
    return "";
  }

  SmallVector<Value> emitFind(Scalar from) {
    SmallVector<Value> tile = inlineBlock(b, *cursor.getBody(), Value(from));
    if (within)
      tile[0] = Scalar(b, tile[0]) & (Scalar(b, tile[1]) < within.getEnd());
    return tile;
  }

  SmallVector<Value> emitNext(Value column) {
    return emitFind(Scalar(b, column) + cursor.getType().getWidth());
  }

  /// `step` maps a tile's (column, partial) and the state to the next cursor values and state.
  ValueRange emitWhile(SmallVector<Value> at, ValueRange state,
                       function_ref<SmallVector<Value>(ValueRange, ValueRange)> step) {
    llvm::append_range(at, state);
    auto op = scf::WhileOp::create(
        b, ValueRange(at).drop_front().getTypes(), at,
        [&](OpBuilder &, Location, ValueRange arguments) {
          scf::ConditionOp::create(b, arguments[0], arguments.drop_front());
        },
        [&](OpBuilder &, Location, ValueRange arguments) {
          scf::YieldOp::create(b, step(arguments.take_front(kCursorValues - 1),
                                       arguments.drop_front(kCursorValues - 1)));
        });
    return op.getResults().drop_front(kCursorValues - 1);
  }

  ValueRange emitPlain(ArrayRef<Value> first) {
    return emitWhile(llvm::to_vector(first), loop.getInits(),
                     [&](ValueRange tile, ValueRange state) {
                       auto arguments = llvm::to_vector(llvm::concat<Value>(tile, state));
                       SmallVector<Value> next;
                       if (!getSchedule(loop).hasProducer())
                         next = emitNext(tile[0]);
                       SmallVector<Value> carried = inlineBlock(b, body, arguments);
                       if (next.empty())
                         next = emitNext(tile[0]);
                       next.append(carried);
                       return next;
                     });
  }

  ValueRange emitRotated(ArrayRef<Value> first) {
    OpSet early = findEarly(loop, tail);
    OpSet aftermath = findAftermath(loop, tail);
    auto isEarly = [&](Operation *op) { return early.contains(op); };
    auto isTail = [&](Operation *op) { return tail.contains(op); };
    auto isLate = [&](Operation *op) { return !isEarly(op) && !isTail(op); };
    ValueRange yielded = body.getTerminator()->getOperands();

    SetVector<Value> crossing = findCrossing(body, tail);

    auto branch = scf::IfOp::create(b, loop.getResultTypes(), first[0], /*addThenBlock=*/true,
                                    /*addElseBlock=*/true);
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, loop.getInits());
    b.setInsertionPointToStart(branch.thenBlock());

    IRMapping prologue;
    prologue.map(body.getArguments(), first.drop_front());
    prologue.map(loop.getCarried(), loop.getInits());
    clone(isEarly, prologue);
    SmallVector<Value> second = emitNext(first[1]);
    clone(isLate, prologue);

    auto step = [&](ValueRange tile, ValueRange state) {
      IRMapping previous;
      IRMapping current;
      auto carryOver = [&] { current.map(loop.getCarried(), lookUp(yielded, previous)); };
      previous.map(crossing, state);
      current.map(body.getArguments(), tile);
      carryOver();
      clone(isEarly, current);
      clone([&](Operation *op) { return isTail(op) && !aftermath.contains(op); }, previous);
      carryOver();
      // Found here, the next tile costs nothing: the MMAs have started and none has finished.
      SmallVector<Value> next = emitNext(tile[0]);
      clone(isLate, current);
      clone([&](Operation *op) { return aftermath.contains(op); }, previous);
      carryOver();
      next.append(lookUp(crossing.getArrayRef(), current));
      return next;
    };
    ValueRange last = emitWhile(second, lookUp(crossing.getArrayRef(), prologue), step);

    IRMapping epilogue;
    epilogue.map(crossing, last);
    clone(isTail, epilogue);
    scf::YieldOp::create(b, lookUp(yielded, epilogue));
    return branch.getResults();
  }

  void clone(function_ref<bool(Operation *)> isWanted, IRMapping &mapping) {
    for (Operation &op : body.without_terminator())
      if (isWanted(&op))
        b.clone(op, mapping);
  }

  TileLoopOp loop;
  CursorOp cursor;
  WithinOp within;
  Block &body;
  ImplicitLocOpBuilder b;
  OpSet tail;
};

/// Moves loads that only a loop needs under its guard, so that an empty work item loads nothing.
void sinkLoads(scf::IfOp branch) {
  Region &taken = branch.getThenRegion();
  auto isInside = [&](Operation *user) { return taken.isAncestor(user->getParentRegion()); };
  for (Operation *op = branch->getPrevNode(); op;) {
    Operation *candidate = std::exchange(op, op->getPrevNode());
    if (isa<LoadOp, ReadOp>(candidate) && llvm::all_of(candidate->getUsers(), isInside))
      candidate->moveBefore(&taken.front().front());
  }
}

struct PipelineLoops : impl::PipelineLoopsBase<PipelineLoops> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    ScheduleAttr schedule = kernel.getSchedule();
    WalkResult result = kernel.walk([&](TileLoopOp loop) -> WalkResult {
      auto within = loop.getTiles().getDefiningOp<WithinOp>();
      auto cursor = (within ? within.getTiles() : loop.getTiles()).getDefiningOp<CursorOp>();
      if (!cursor)
        return loop.emitOpError("needs a cursor: solve or plan its mask first");
      Pipeliner(loop, cursor).run(schedule.hasProducer() ? schedule.getLag() : 0);
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    kernel.walk([](WithinOp within) { within.erase(); });
    kernel.walk([](CursorOp cursor) { cursor.erase(); });
    kernel.walk(sinkLoads);
  }
};

} // namespace
} // namespace kiln::compiler
