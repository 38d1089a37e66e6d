#include "compiler/transforms/Stages.h"

#include "compiler/support/Ordering.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

constexpr StringLiteral kStageName = "stage";
constexpr StringLiteral kOrderName = "order";

int64_t readNumber(Operation *op, StringRef name) {
  auto number = op->getAttrOfType<IntegerAttr>(name);
  return number ? number.getInt() : 0;
}

/// Whether it does no harm to run `op` for a tile that does not exist.
bool mayRunAhead(Operation *op) {
  bool isScalar = op->getNumRegions() == 0 &&
                  llvm::all_of(op->getResultTypes(), [](Type type) { return type.isIntOrFloat(); });
  return (isScalar || isa<MapOp>(op)) && isMemoryEffectFree(op) &&
         !isa<CheckedOp, ToScalarOp>(op) && !holdsAny<CheckedOp>(op);
}

/// The ring or the columns of tensor memory that hold a tile. Null for any other value.
PointerUnion<Value, Attribute> findMemory(Value value) {
  if (isa_and_present<LoadOp, StageOp, ExchangeOp>(value.getDefiningOp()) &&
      getTileType(value).isShared())
    return value.getDefiningOp()->getOperands().back();
  return Attribute(getTensorMemory(value));
}

/// Whether `op` puts a new tile in memory, rather than changing one in place.
bool fillsMemory(Operation *op) {
  auto mma = dyn_cast<MmaOp>(op);
  return isa<LoadOp, StageOp, ExchangeOp, DepositOp>(op) || (mma && !mma.getAcc());
}

/// Counts time in ops. An op runs for the first tile at `timeOf`, and again every `period`.
class Timeline {
public:
  explicit Timeline(const Stages &stages)
      : stages(stages), body(stages.getBody()), period(std::ssize(stages.order)) {
    for (auto [place, op] : llvm::enumerate(stages.order))
      times[op] = stages.stageOf.at(op) * period + static_cast<int64_t>(place);
  }

  /// Why `op` cannot run at its time, or nothing.
  StringRef findObstacle(Operation *op) const {
    if (stageOf(op) != 0 && !getSchedule(op).hasProducer())
      return "consumers that load for themselves have only stage 0";
    if (op == body.getTerminator())
      return stageOf(op) > 0 ? "the next tile must be found by stage 0" : "";
    if (stageOf(op) < 0 && !mayRunAhead(op))
      return "only scalar code and maps that check nothing can run ahead of their tile";
    for (Value input : getInputs(op)) {
      if (!isReady(input, timeOf(op)))
        return "an op would run before one that it depends on";
      // These describe something to their users, and have no registers that a loop could carry.
      if (Operation *source = input.getDefiningOp();
          isa_and_present<ColumnWindowOp, CursorOp, CutOp, GatherOp, WithinOp>(source) &&
          source->getBlock() == &body && stageOf(source) != stageOf(op))
        return "two stages would share a view or a mask";
    }
    for (Value result : op->getResults()) {
      auto ring = dyn_cast_if_present<Value>(findMemory(result));
      if (findMemory(result) &&
          countRefills(result) >= (ring ? cast<ChannelType>(ring.getType()).getDepth() : 1))
        return ring ? "a tile in shared memory would be in use for longer than its ring allows"
                    : "a tile in tensor memory would be overwritten before its last use";
    }
    return "";
  }

private:
  int64_t stageOf(Operation *op) const {
    return stages.stageOf.at(body.findAncestorOpInBlock(*op));
  }
  int64_t timeOf(Operation *op) const { return times.at(body.findAncestorOpInBlock(*op)); }

  /// A carried value comes from the tile before. One that the loop only passes round is always
  /// there.
  bool isReady(Value value, int64_t time) const {
    TileLoopOp loop = stages.loop;
    for (unsigned step = 0; step <= body.getNumArguments() && value.getParentBlock() == &body;
         ++step) {
      if (Operation *source = value.getDefiningOp())
        return timeOf(source) < time;
      time += period;
      auto carried = llvm::find(loop.getCarried(), value);
      if (carried == loop.getCarried().end())
        return timeOf(body.getTerminator()) < time;
      value = body.getTerminator()->getOperand(carried - loop.getCarried().begin());
    }
    return true;
  }

  /// A read of shared memory may take place within its user, unless a round ends between them.
  int64_t findLastUse(Value tile) const {
    int64_t last = timeOf(tile.getDefiningOp());
    for (Operation *user : tile.getUsers()) {
      last = std::max(last, timeOf(user));
      if (isa<ReadOp>(user) && !getTensorMemory(tile))
        for (Operation *reader : user->getUsers())
          if (reader != body.getTerminator() && stageOf(reader) == stageOf(user))
            last = std::max(last, timeOf(reader));
    }
    return last;
  }

  /// How many more tiles are put in the same memory while this one is in use.
  int64_t countRefills(Value tile) const {
    int64_t first = timeOf(tile.getDefiningOp());
    int64_t last = findLastUse(tile);
    int64_t count = 0;
    body.walk([&](Operation *op) {
      if (fillsMemory(op) && findMemory(op->getResult(0)) == findMemory(tile))
        count += llvm::divideFloorSigned(last - timeOf(op), period) -
                 llvm::divideFloorSigned(first - timeOf(op), period);
    });
    return count;
  }

  const Stages &stages;
  Block &body;
  int64_t period;
  DenseMap<Operation *, int64_t> times;
};

} // namespace

Stages::Stages(TileLoopOp loop) : loop(loop), order(llvm::make_pointer_range(getBody())) {
  llvm::sort(order, [](Operation *a, Operation *b) {
    int64_t distance = readNumber(b, kOrderName) - readNumber(a, kOrderName);
    return distance != 0 ? distance > 0 : a->isBeforeInBlock(b);
  });
  for (Operation *op : order)
    stageOf[op] = readNumber(op, kStageName);
}

void Stages::writeAttributes() const {
  for (auto [place, op] : llvm::enumerate(order)) {
    Builder b(op);
    op->setDiscardableAttr(kStageName, b.getI64IntegerAttr(stageOf.at(op)));
    op->setDiscardableAttr(kOrderName, b.getI64IntegerAttr(static_cast<int64_t>(place)));
  }
}

void Stages::removeAttributes(Operation *op) {
  op->removeDiscardableAttr(kStageName);
  op->removeDiscardableAttr(kOrderName);
}

std::optional<Stages::Obstacle> Stages::findObstacle() const {
  auto work = llvm::filter_to_vector(order, [](Operation *op) { return !isa<YieldOp>(op); });
  if (llvm::is_sorted(work, std::mem_fn(&Operation::isBeforeInBlock)) &&
      llvm::all_of(order, [&](Operation *op) { return stageOf.at(op) == 0; }))
    return std::nullopt;
  if (hasOrderedAccess(loop))
    return Obstacle{loop,
                    "it has an atomic, or touches a tensor that the kernel both loads and writes"};
  Timeline timeline(*this);
  for (Operation *op : order)
    if (StringRef reason = timeline.findObstacle(op); !reason.empty())
      return Obstacle{op, reason};
  return std::nullopt;
}

} // namespace kiln::compiler
