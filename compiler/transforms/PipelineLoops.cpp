// Turns each tile loop into the rounds that its stages describe (see Stages.h), or refuses an
// assignment that is impossible. Only the cursor knows how many tiles there are, so with stages 0
// and 1 the result is:
//
//   if there is a tile 0:
//     stage 0 of tile 0                                             the prologue
//     while there is a tile j:  stage 0 of j, stage 1 of j - 1      the steady state
//     stage 1 of the last tile                                      the epilogue
//
// Each further stage adds a branch, whose other arm finishes the tiles that have started. The
// program is still sequential and computes the same values. The while loop carries whatever one
// round leaves for a later one, which may be a slot.

#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"
#include "compiler/transforms/Stages.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PIPELINELOOPS
#include "compiler/transforms/Passes.h.inc"

namespace {

class Expander {
public:
  Expander(Stages assigned, CursorOp cursor, WithinOp within)
      : stages(std::move(assigned)), cursor(cursor), within(within), body(stages.getBody()),
        b(stages.loop.getLoc(), stages.loop) {
    for (int64_t stage : llvm::make_second_range(stages.stageOf)) {
      firstStage = std::min(firstStage, stage);
      lastStage = std::max(lastStage, stage);
    }
  }

  /// Returns the loop's results. The loop itself is of no use afterwards.
  SmallVector<Value> run() {
    int64_t width = cursor.getType().getWidth();
    SmallVector<Value> inits =
        emitFind(within ? Scalar(b, within.getFirst()) / width * width : constantI32(b, 0));
    llvm::append_range(inits, stages.loop.getInits());
    carryCursor();

    Known known;
    for (auto [argument, init] : llvm::zip(body.getArguments(), inits))
      known[{argument, 0}] = init;
    for (int64_t round = firstStage; round < 0; ++round)
      emitRound(known, round);
    return emitFrom(known, 0);
  }

private:
  /// One of the body's values, for the tile of this number. The steady state is numbered as its
  /// first round is, which is round `lastStage`.
  using Instance = std::pair<Value, int64_t>;
  using Known = DenseMap<Instance, Value>;

  /// What a cursor yields: whether there is a tile, its column and whether it is partial.
  static constexpr size_t kCursorValues = 3;

  SmallVector<Value> emitFind(Scalar from) {
    SmallVector<Value> tile = inlineBlock(b, *cursor.getBody(), Value(from));
    if (within)
      tile[0] = Scalar(b, tile[0]) & (Scalar(b, tile[1]) < within.getEnd());
    return tile;
  }

  /// Puts the cursor's code in the terminator's place, and carries its values like any others.
  void carryCursor() {
    OpBuilder::InsertionGuard guard(b);
    Operation *yield = body.getTerminator();
    b.setInsertionPoint(yield);
    yield->insertOperands(
        0, emitFind(Scalar(b, stages.loop.getColumn()) + cursor.getType().getWidth()));
    exists = body.insertArgument(0U, b.getI1Type(), b.getLoc());

    int64_t stage = stages.stageOf.at(yield);
    for (Operation &op : llvm::drop_begin(body.without_terminator(), stages.order.size() - 1)) {
      stages.order.insert(llvm::find(stages.order, yield), &op);
      stages.stageOf[&op] = stage;
    }
    llvm::erase(stages.order, yield);
  }

  /// After the first tile, an argument is what the tile before has yielded.
  Instance resolve(Value value, int64_t tile) const {
    for (; tile > 0 && isa<BlockArgument>(value) && value.getParentBlock() == &body; --tile)
      value = body.getTerminator()->getOperand(cast<BlockArgument>(value).getArgNumber());
    return {value, tile};
  }

  Value get(const Known &known, Value value, int64_t tile) const {
    Instance instance = resolve(value, tile);
    return instance.first.getParentBlock() == &body ? known.at(instance) : instance.first;
  }

  /// Leaves out the tiles from `end` on.
  void emitRound(Known &known, int64_t round, int64_t end = INT64_MAX) {
    for (Operation *op : stages.order) {
      int64_t tile = round - stages.stageOf.at(op);
      if (tile < 0 || tile >= end)
        continue;
      IRMapping mapping;
      for (Value input : getInputs(op))
        mapping.map(input, get(known, input, tile));
      Stages::removeAttributes(b.clone(*op, mapping));
      for (Value result : op->getResults())
        known[{result, tile}] = mapping.lookup(result);
    }
  }

  /// The rest of the loop, once so many tiles have `started`.
  SmallVector<Value> emitFrom(Known known, int64_t started) {
    if (started == lastStage)
      return emitEpilogue(emitSteadyState(known), started);
    auto branch = scf::IfOp::create(b, stages.loop.getResultTypes(), get(known, exists, started),
                                    /*addThenBlock=*/true, /*addElseBlock=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, emitEpilogue(known, started));
    b.setInsertionPointToStart(branch.thenBlock());
    emitRound(known, started);
    scf::YieldOp::create(b, emitFrom(known, started + 1));
    return branch.getResults();
  }

  /// Adds the instance if an earlier round has computed it, and then also the one that will take
  /// its place a round later.
  void addToState(SetVector<Instance> &state, Value needed, int64_t forTile) const {
    auto [value, tile] = resolve(needed, forTile);
    if (value.getParentBlock() != &body)
      return;
    Operation *op = value.getDefiningOp();
    if ((!op || tile + stages.stageOf.at(op) < lastStage) && state.insert({value, tile}))
      addToState(state, value, tile + 1);
  }

  /// What the steady state carries: the cursor's values, what lags, and then the rest.
  SetVector<Instance> findState() const {
    SetVector<Instance> state;
    auto add = [&](ValueRange values, int64_t stage) {
      for (Value value : values)
        addToState(state, value, lastStage - stage);
    };
    auto addInputs = [&](int64_t leastStage) {
      for (Operation *op : stages.order)
        if (int64_t stage = stages.stageOf.at(op); stage >= leastStage)
          add(getInputs(op).getArrayRef(), stage);
    };
    add(body.getArguments().take_front(kCursorValues), 0);
    addInputs(1);
    add(body.getArguments(), 0);
    addInputs(firstStage);
    return state;
  }

  Known emitSteadyState(const Known &before) {
    SetVector<Instance> state = findState();
    auto pack = [&](const Known &known, int64_t shift) {
      return llvm::map_to_vector(state, [&](const Instance &instance) {
        return get(known, instance.first, instance.second + shift);
      });
    };
    auto unpack = [&](ValueRange values) {
      Known known;
      for (auto [instance, value] : llvm::zip(state, values))
        known[instance] = value;
      return known;
    };
    SmallVector<Value> inits = pack(before, 0);
    auto loop = scf::WhileOp::create(
        b, ValueRange(inits).getTypes(), inits,
        [&](OpBuilder &, Location, ValueRange arguments) {
          scf::ConditionOp::create(b, get(unpack(arguments), exists, lastStage), arguments);
        },
        [&](OpBuilder &, Location, ValueRange arguments) {
          Known known = unpack(arguments);
          emitRound(known, lastStage);
          scf::YieldOp::create(b, pack(known, 1));
        });
    return unpack(loop.getResults());
  }

  SmallVector<Value> emitEpilogue(Known known, int64_t tiles) {
    for (int64_t round = tiles; round < tiles + lastStage; ++round)
      emitRound(known, round, tiles);
    return llvm::map_to_vector(body.getArguments().drop_front(kCursorValues),
                               [&](Value carried) { return get(known, carried, tiles); });
  }

  Stages stages;
  CursorOp cursor;
  WithinOp within;
  Block &body;
  ImplicitLocOpBuilder b;
  int64_t firstStage = 0;
  int64_t lastStage = 0;
  Value exists;
};

LogicalResult expandLoop(TileLoopOp loop) {
  auto within = loop.getTiles().getDefiningOp<WithinOp>();
  auto cursor = (within ? within.getTiles() : loop.getTiles()).getDefiningOp<CursorOp>();
  if (!cursor)
    return loop.emitOpError("needs a cursor: solve or plan its mask first");
  Stages stages(loop);
  if (std::optional<Stages::Obstacle> obstacle = stages.findObstacle())
    return obstacle->op->emitOpError("cannot be pipelined so: ") << obstacle->reason;
  IRRewriter(loop).replaceOp(loop, Expander(stages, cursor, within).run());
  return success();
}

/// The kernel's first tile loop, which is an outermost one. Null if there is none.
TileLoopOp findTileLoop(KernelOp kernel) {
  TileLoopOp first;
  kernel.walk<WalkOrder::PreOrder>([&](TileLoopOp loop) {
    first = loop;
    return WalkResult::interrupt();
  });
  return first;
}

/// Moves loads that only a loop needs under its guard, so that an empty work item loads nothing.
void sinkLoads(scf::IfOp branch) {
  Region &taken = branch.getThenRegion();
  auto isInside = [&](Operation *user) { return taken.isAncestor(user->getParentRegion()); };
  for (Operation *op = branch->getPrevNode(); op;) {
    Operation *candidate = std::exchange(op, op->getPrevNode());
    // Tensor memory may be overwritten before the branch.
    if (isa<LoadOp, ReadOp>(candidate) && !getTensorMemory(candidate->getOperand(0)) &&
        llvm::all_of(candidate->getUsers(), isInside))
      candidate->moveBefore(&taken.front().front());
  }
}

/// The prologue rescales an accumulator that is still zero. A softmax's factors are finite unless
/// its weights are NaN too, so that changes nothing.
void skipFirstRescale(RescaleOp rescale) {
  auto zeros = rescale.getTile().getDefiningOp<MapOp>();
  if (zeros && matchPattern(zeros.getElement(), m_PosZeroFloat()) &&
      rescale.getFactors().getDefiningOp<SoftmaxStepOp>())
    IRRewriter(rescale).replaceOp(rescale, zeros);
}

struct PipelineLoops : impl::PipelineLoopsBase<PipelineLoops> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    // An inner loop is one op to the stages of the outer, so the outer is expanded first.
    while (TileLoopOp loop = findTileLoop(kernel))
      if (failed(expandLoop(loop)))
        return signalPassFailure();
    kernel.walk([](WithinOp within) { within.erase(); });
    kernel.walk([](CursorOp cursor) { cursor.erase(); });
    kernel.walk(sinkLoads);
    kernel.walk(skipFirstRescale);
  }
};

} // namespace
} // namespace kiln::compiler
