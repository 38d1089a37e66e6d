// Gives each op of each tile loop a stage and a place in the order (see Stages.h), and moves none.
// A loop starts as it was traced, all in stage 0. Then each of these options of the schedule is a
// preset that changes the assignment, unless that would be impossible, which a remark reports:
//
//   early_mmas      each MMA starts as early as its operands allow
//   early_reads     staged vectors are read before the first MMA
//   early_masks     with 2, a partial tile's mask is found before the first MMA
//   lag             the last MMA is in stage 1, and runs under the next tile's scalar work
//   early_lookups   the table reads of a gather are in stage -1, so that its load never waits
//
// Consumers that load for themselves have neither of the last two. They find the next tile first,
// so that kiln-prefetch-loads can fetch it.

#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"
#include "compiler/transforms/Stages.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNSTAGES
#include "compiler/transforms/Passes.h.inc"

namespace {

using OpSet = llvm::SmallPtrSet<Operation *, 16>;

/// Adds `op`, and the ops of `body` that it depends on. An op outside `body` is ignored.
void addWithInputs(OpSet &ops, Operation *op, Block &body) {
  if (op && op->getBlock() == &body && ops.insert(op).second)
    for (Value input : getInputs(op))
      addWithInputs(ops, input.getDefiningOp(), body);
}

/// The ops of `body` that depend on some values, except its terminator.
OpSet findDependents(ValueRange values, Block &body) {
  OpSet ops;
  for (Operation &op : body.without_terminator())
    if (llvm::any_of(getInputs(&op), [&](Value input) {
          return llvm::is_contained(values, input) || ops.contains(input.getDefiningOp());
        }))
      ops.insert(&op);
  return ops;
}

bool isUsedOnlyBy(ValueRange values, const OpSet &ops, Block &body) {
  return llvm::all_of(values, [&](Value value) {
    return llvm::all_of(value.getUsers(), [&](Operation *user) {
      return ops.contains(body.findAncestorOpInBlock(*user));
    });
  });
}

/// Starts the order with these ops, each after what it depends on. The rest follow as they were.
void putFirst(Stages &stages, ArrayRef<Operation *> goals) {
  SetVector<Operation *> order;
  OpSet needed;
  for (Operation *goal : goals) {
    addWithInputs(needed, goal, stages.getBody());
    order.insert_range(
        llvm::make_filter_range(stages.order, [&](Operation *op) { return needed.contains(op); }));
  }
  order.insert_range(stages.order);
  stages.order = order.takeVector();
}

//===------------------------------------------------------------------------------------------===//
// early_mmas and early_reads
//===------------------------------------------------------------------------------------------===//

struct RankedMma {
  MmaOp mma;
  /// How many MMAs the block has up to the last one that this depends on.
  size_t readyAfter;
  /// The length of the longest chain of MMAs that this depends on.
  size_t wave;
};

SmallVector<RankedMma> rankMmas(Block &body) {
  DenseMap<Operation *, std::pair<size_t, size_t>> ranks;
  SmallVector<RankedMma> mmas;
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
      mmas.push_back({mma, readyAfter, wave});
      ranks[&op] = {mmas.size(), wave + 1};
    }
  }
  return mmas;
}

/// MMAs go in the order of the last MMA that each depends on, and scalar work waits until the next
/// one needs it. Once MMAs are asynchronous, each stretch of that work runs under one of them:
///
///   traced             S  exp  dP  mul  dQ  store  dK  dV
///   1                  S  dP  exp  dV  mul  dQ  dK  store
///   2: in waves        S  dP  exp  mul  dV  dQ  dK  store
///   3: waves as traced S  dP  exp  mul  dQ  dK  dV  store
///
/// Waves suit ping-pong, where the other consumer's MMAs cover the scalar work and each turn costs.
/// The last form gives the store two MMAs to run under, or if they are synchronous, puts it first.
void startMmasEarly(Stages &stages) {
  Block &body = stages.getBody();
  if (!body.getOps<TileLoopOp>().empty())
    return;
  ScheduleAttr schedule = getSchedule(stages.loop);
  bool inWaves = schedule.getEarlyMmas() >= 2;
  bool asTraced = schedule.getEarlyMmas() == 3;
  SmallVector<RankedMma> mmas = rankMmas(body);
  auto rank = asTraced ? &RankedMma::wave : &RankedMma::readyAfter;
  llvm::sort(mmas, [&](const RankedMma &a, const RankedMma &b) {
    return a.*rank != b.*rank ? a.*rank < b.*rank : a.mma->isBeforeInBlock(b.mma);
  });

  SmallVector<Operation *> goals;
  for (const RankedMma &ranked : mmas) {
    for (const RankedMma &peer : mmas)
      if (inWaves && peer.wave == ranked.wave)
        for (Value operand : peer.mma->getOperands())
          if (!operand.getDefiningOp<LoadOp>())
            goals.push_back(operand.getDefiningOp());
    goals.push_back(ranked.mma);
    if (asTraced && !schedule.hasProducer())
      for (StoreOp store : body.getOps<StoreOp>())
        if (store.getTile().getDefiningOp() == ranked.mma)
          goals.push_back(store);
  }
  putFirst(stages, goals);
}

/// While MMAs saturate shared memory, a read of it takes hundreds of cycles.
void readVectorsEarly(Stages &stages) {
  SmallVector<Operation *> goals(ArrayRef(stages.order).take_until(llvm::IsaPred<MmaOp>));
  int left = getSchedule(stages.loop).getEarlyReads();
  for (Operation *op : stages.order)
    if (auto read = dyn_cast<ReadOp>(op); read && read.getType().getRows() == 1 && left-- > 0)
      goals.push_back(read);
  putFirst(stages, goals);
}

/// The MMAs' results then take no registers yet.
void findMasksEarly(Stages &stages) {
  SmallVector<Operation *> goals(ArrayRef(stages.order).take_until(llvm::IsaPred<MmaOp>));
  llvm::append_range(goals, llvm::make_filter_range(stages.order, findsMask));
  putFirst(stages, goals);
}

//===------------------------------------------------------------------------------------------===//
// lag
//===------------------------------------------------------------------------------------------===//

/// The parts of a round, in order. Two MMAs are adjacent and independent, so once they are
/// asynchronous the second runs under the scalar work. The producer, which is sliced from the same
/// loop, loads in the order in which slots come free.
enum class Part {
  EarlyMmas,     ///< The MMAs that need nothing of stage 1, and what they do need.
  EarlyResults,  ///< Reads of those results whose tensor memory the next part takes.
  LateDeposits,  ///< Stage 1. Such an operand of the lagging MMA has waited in registers.
  LaggingMma,    ///< Stage 1, with the MMA's loads.
  NextTile,      ///< Found here, it costs nothing: the MMAs have started and none has finished.
  ScalarWork,    ///< The rest of stage 0.
  LaggingResult, ///< Stage 1. What uses the MMA's result, unless stage 0 would have to wait for it.
};

/// The MMA, what depends on it, and what only those read. With `lag=2`, also its accumulator's
/// update.
OpSet findLagging(MmaOp mma, Block &body) {
  OpSet lagging = findDependents(mma.getResult(), body);
  lagging.insert(mma);
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    bool isSource =
        isa<LoadOp, CutOp, GatherOp, StageOp, ReadOp, ColumnWindowOp, CursorOp, WithinOp>(op);
    bool isUpdate = isa<MapOp, RescaleOp>(op) && op.getResult(0) == mma.getAcc();
    if ((isSource || (isUpdate && getSchedule(mma).getLag() > 1)) &&
        isUsedOnlyBy(op.getResults(), lagging, body))
      lagging.insert(&op);
  }
  return lagging;
}

/// The carried values that these ops compute for the next tile.
SmallVector<Value> listCarriedFrom(const OpSet &ops, TileLoopOp loop) {
  SmallVector<Value> carried;
  for (auto [argument, next] :
       llvm::zip(loop.getCarried(), loop.getBody()->getTerminator()->getOperands()))
    if (ops.contains(next.getDefiningOp()))
      carried.push_back(argument);
  return carried;
}

void lagLastMma(Stages &stages) {
  Block &body = stages.getBody();
  auto mma = cast<MmaOp>(*llvm::find_if(llvm::reverse(stages.order), llvm::IsaPred<MmaOp>));
  OpSet lagging = findLagging(mma, body);

  OpSet early;
  OpSet waiting = findDependents(listCarriedFrom(lagging, stages.loop), body);
  for (MmaOp other : body.getOps<MmaOp>())
    if (!lagging.contains(other) && !waiting.contains(other))
      addWithInputs(early, other, body);

  OpSet deferred = findDependents(mma.getResult(), body);
  if (!isUsedOnlyBy(listCarriedFrom(deferred, stages.loop), lagging, body))
    deferred.clear();

  DenseMap<Operation *, Part> parts;
  for (Operation *op : stages.order)
    parts[op] = early.contains(op)      ? Part::EarlyMmas
                : deferred.contains(op) ? Part::LaggingResult
                : lagging.contains(op)  ? Part::LaggingMma
                                        : Part::ScalarWork;
  parts[body.getTerminator()] = Part::NextTile;

  // An early MMA would overwrite an operand that was deposited in the round before.
  auto deposit = mma.getLhs().getDefiningOp<DepositOp>();
  for (MmaOp other : body.getOps<MmaOp>()) {
    if (!deposit || !early.contains(other) || getTensorMemory(other) != getTensorMemory(deposit))
      continue;
    parts[deposit] = Part::LateDeposits;
    for (Operation *read : other->getUsers())
      parts[read] = std::min(parts[read], Part::EarlyResults);
  }

  std::multimap<Part, Operation *> sorted;
  for (Operation *op : std::exchange(stages.order, {}))
    sorted.emplace(parts[op], op);
  for (auto [part, op] : sorted) {
    stages.order.push_back(op);
    stages.stageOf[op] =
        llvm::is_contained({Part::LateDeposits, Part::LaggingMma, Part::LaggingResult}, part);
  }
}

//===------------------------------------------------------------------------------------------===//
// early_lookups
//===------------------------------------------------------------------------------------------===//

/// Gives each table read behind the vectors of a gather a map of its own, and returns those. What
/// is done with the element, such as checking it, would wait for the read, and so stays behind.
SmallVector<Operation *> separateLookups(TileLoopOp loop) {
  SmallVector<Operation *> separated;
  for (LoadOp load : loop.getOps<LoadOp>()) {
    auto gather = load.getTensor().getDefiningOp<GatherOp>();
    for (Value vector : gather ? gather->getOperands() : ValueRange()) {
      auto map = vector.getDefiningOp<MapOp>();
      if (!map || map->getParentOp() != loop || !map.getInputs().empty())
        continue;
      // Going backwards, no lookup depends on one that has become an input.
      auto lookups = llvm::to_vector(map.getOps<LookupOp>());
      for (LookupOp lookup : llvm::reverse(lookups)) {
        ImplicitLocOpBuilder b(lookup.getLoc(), map);
        auto own = MapOp::create(b, map.getType().withElement(lookup.getType()), ValueRange(),
                                 [&](OpBuilder &, ValueRange) {
                                   IRMapping mapping;
                                   return cloneSlice(b, lookup, map.getFunction(), mapping);
                                 });
        IRRewriter(b).replaceOp(lookup, map.addInput(own));
        separated.push_back(own);
      }
    }
  }
  return separated;
}

/// The next tile is found a round ahead too, so that a round can start with that tile's lookups.
void startLookupsAhead(Stages &stages, ArrayRef<Operation *> lookups) {
  OpSet ahead;
  for (Operation *lookup : lookups)
    addWithInputs(ahead, lookup, stages.getBody());
  for (Operation *op : ahead)
    stages.stageOf[op] = -1;
  stages.stageOf[stages.getBody().getTerminator()] = -1;
  putFirst(stages, lookups);
}

void assignStages(TileLoopOp loop) {
  ScheduleAttr schedule = getSchedule(loop);
  SmallVector<Operation *> lookups;
  if (schedule.hasProducer() && schedule.getEarlyLookups() != 0)
    lookups = separateLookups(loop);

  Stages stages(loop);
  auto decline = [&](StringRef option, int value, StringRef reason) {
    emitRemark(loop.getLoc()) << option << '=' << value
                              << " has no effect on this loop: " << reason;
  };
  auto apply = [&](StringRef option, int value, function_ref<void(Stages &)> preset) {
    if (value == 0)
      return;
    Stages changed = stages;
    preset(changed);
    if (std::optional<Stages::Obstacle> obstacle = changed.findObstacle())
      decline(option, value, obstacle->reason);
    else
      stages = std::move(changed);
  };

  apply("early_mmas", schedule.getEarlyMmas(), startMmasEarly);
  apply("early_reads", schedule.getEarlyReads(), readVectorsEarly);
  if (schedule.getEarlyMasks() == 2)
    apply("early_masks", 2, findMasksEarly);
  size_t mmas = llvm::range_size(loop.getOps<MmaOp>());
  if (!schedule.hasProducer())
    std::ranges::rotate(stages.order, stages.order.end() - 1);
  else if (mmas > 1)
    apply("lag", schedule.getLag(), lagLastMma);
  else if (mmas == 1 && schedule.getLag() != 0)
    decline("lag", schedule.getLag(), "it has only one dot");
  if (!lookups.empty())
    apply("early_lookups", 1, [&](Stages &changed) { startLookupsAhead(changed, lookups); });
  stages.writeAttributes();
}

struct AssignStages : impl::AssignStagesBase<AssignStages> {
  void runOnOperation() override { getOperation().walk(assignStages); }
};

} // namespace
} // namespace kiln::compiler
