// Reorders the body of each innermost tile loop so that every MMA starts as early as it can. MMAs
// go in the order of the last MMA that each depends on, and scalar work waits until the next one
// needs it. Once MMAs are asynchronous, each stretch of scalar work then runs under one of them:
//
//   traced        S  exp  dP  mul  dQ  store  dK  dV
//   hoisted       S  dP  exp  dV  mul  dQ  dK  store
//   in waves      S  dP  exp  mul  dV  dQ  dK  store
//   stores first  S  dP  exp  mul  dQ  dK  dV  store
//
// Waves suit ping-pong, where the other consumer's MMAs cover the scalar work and each turn costs.
// The last form keeps the traced order within a wave, which here gives the store two MMAs to run
// under. Where MMAs are synchronous, it also leaves the store in front of them.
// Stores keep their order, and a loop with an ordered access (see Ordering.h) stays as it is.

#include "compiler/support/Ordering.h"
#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_HOISTMMAS
#include "compiler/transforms/Passes.h.inc"

namespace {

struct Goal {
  MmaOp mma;
  /// How many MMAs the block has up to the last one that this depends on.
  size_t readyAfter;
  /// The length of the longest chain of MMAs that this depends on.
  size_t wave;
};

SmallVector<Goal> findGoals(Block &body) {
  DenseMap<Operation *, std::pair<size_t, size_t>> ranks;
  SmallVector<Goal> goals;
  for (Operation &op : body) {
    size_t readyAfter = 0;
    size_t wave = 0;
    for (Value input : getInputs(&op)) {
      auto [inputReadyAfter, inputWave] = ranks.lookup(input.getDefiningOp());
      readyAfter = std::max(readyAfter, inputReadyAfter);
      wave = std::max(wave, inputWave);
    }
    ranks[&op] = {readyAfter, wave};
    if (auto mma = dyn_cast<MmaOp>(op)) {
      goals.push_back({mma, readyAfter, wave});
      ranks[&op] = {goals.size(), wave + 1};
    }
  }
  llvm::sort(goals, [](Goal a, Goal b) {
    return a.readyAfter != b.readyAfter ? a.readyAfter < b.readyAfter
                                        : a.mma->isBeforeInBlock(b.mma);
  });
  return goals;
}

/// Rebuilds a block from its start, one op and what that needs at a time.
class Placer {
public:
  explicit Placer(Block &body) : body(body), rest(body.begin()) {}

  void place(Operation *goal) {
    if (!goal || goal->getBlock() != &body || goal->isBeforeInBlock(&*rest))
      return;
    SetVector<Operation *> needed;
    needed.insert(goal);
    for (Operation &op : llvm::reverse(llvm::make_range(rest, goal->getIterator())))
      if (llvm::any_of(op.getUsers(), [&](Operation *user) {
            return needed.contains(body.findAncestorOpInBlock(*user));
          }))
        needed.insert(&op);
    for (Operation *op : llvm::reverse(needed)) {
      if (op == &*rest)
        ++rest;
      else
        op->moveBefore(&*rest);
    }
  }

private:
  Block &body;
  /// The ops before this are in their places.
  Block::iterator rest;
};

void hoistMmas(TileLoopOp loop) {
  if (!loop.getOps<TileLoopOp>().empty())
    return;
  if (hasOrderedAccess(loop)) {
    emitRemark(loop.getLoc(), "early_mmas has no effect on this loop, which has an atomic or "
                              "touches a tensor that the kernel both loads and writes");
    return;
  }
  Placer placer(*loop.getBody());
  SmallVector<Goal> goals = findGoals(*loop.getBody());
  ScheduleAttr schedule = getSchedule(loop);
  bool inWaves = schedule.getEarlyMmas() >= 2;
  bool asTraced = schedule.getEarlyMmas() == 3;
  if (asTraced)
    llvm::sort(goals, [](Goal a, Goal b) {
      return a.wave != b.wave ? a.wave < b.wave : a.mma->isBeforeInBlock(b.mma);
    });
  for (Goal goal : goals) {
    for (Goal peer : goals)
      if (inWaves && peer.wave == goal.wave)
        for (Value operand : peer.mma->getOperands())
          if (!operand.getDefiningOp<LoadOp>())
            placer.place(operand.getDefiningOp());
    placer.place(goal.mma);
    if (asTraced && !schedule.hasProducer())
      for (StoreOp store : llvm::to_vector(loop.getOps<StoreOp>()))
        if (store.getTile() == goal.mma)
          placer.place(store);
  }
}

/// While MMAs saturate shared memory, a read of it takes hundreds of cycles.
void hoistReads(TileLoopOp loop) {
  auto mmas = loop.getOps<MmaOp>();
  int left = mmas.empty() ? 0 : getSchedule(loop).getEarlyReads();
  for (ReadOp read : llvm::to_vector(loop.getOps<ReadOp>()))
    if (read.getType().getRows() == 1 && left-- > 0)
      hoistBefore(read, *mmas.begin());
}

struct HoistMmas : impl::HoistMmasBase<HoistMmas> {
  void runOnOperation() override {
    if (getOperation().getSchedule().getEarlyMmas() != 0)
      getOperation().walk(hoistMmas);
    getOperation().walk(hoistReads);
  }
};

} // namespace
} // namespace kiln::compiler
