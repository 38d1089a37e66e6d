// With `feeder`, one more warpgroup computes the operands that a loop's MMAs take from shared
// memory, and all that those depend on. It then runs ahead of the consumers, as the producer does:
//
//                       feeder                  consumers
//   an e4m3 cache       widens K and V          S, softmax, O
//   values too wide     S, softmax              O, split by columns
//
// In the second case each row of S stays in one warp, where split consumers would have to agree on
// its maximum. A column that both sides need, such as the softmax's factors, gets an exchange too.
// If the work cannot be divided so, a remark says why, and the consumers keep all of it.

#include "compiler/analysis/FeederWork.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNFEEDER
#include "compiler/transforms/Passes.h.inc"

namespace {

bool isColumn(Value value) {
  TileType tile = getTileType(value);
  return tile.getColumns() == 1 && tile.getRows() > 1;
}

/// Both sides can compute such a tile for themselves.
bool dependsOnlyOnPosition(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getInputs().empty();
}

/// Whether each warp computes its part of `value` alone. Only the consumers have scratch.
bool staysInWarps(Value value) {
  Operation *op = value.getDefiningOp();
  return !op || (isa<ReduceOp>(op) && isColumn(value)) ||
         isa<MapOp, MmaOp, ReadOp, ColumnWindowOp, RescaleOp, SoftmaxInitOp, SoftmaxStepOp,
             SoftmaxFinishOp, TileLoopOp, scf::IfOp, scf::WhileOp>(op);
}

/// Why the feeder cannot take `work`, or nothing.
StringRef findObstacle(const FeederWork &work) {
  if (work.getValues().empty())
    return "no loop computes an operand that goes through shared memory";
  for (Value value : work.getValues()) {
    if (!staysInWarps(value))
      return "an operand comes of a direct load, or of elements that may change their warp";
    bool isShared =
        llvm::any_of(value.getUses(), [&](OpOperand &use) { return !work.contains(use); });
    if (isShared && !isColumn(value) && !dependsOnlyOnPosition(value))
      return "an operand comes of a matrix or a row that the consumers need in registers too";
  }
  return "";
}

void passToConsumers(Value value, const FeederWork &work, KernelOp kernel) {
  SmallVector<OpOperand *> theirs;
  for (OpOperand &use : value.getUses())
    if (!work.contains(use))
      theirs.push_back(&use);
  if (theirs.empty())
    return;

  ImplicitLocOpBuilder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  Value copy;
  if (dependsOnlyOnPosition(value)) {
    copy = b.clone(*value.getDefiningOp())->getResult(0);
  } else {
    TileType column = getTileType(value);
    auto ring = ChannelType::get(1, column.withLayout(SharedAttr::get(b.getContext(), 0)));
    copy = ReadOp::create(
        b, column, ExchangeOp::create(b, value, declareChannel(kernel, ring), /*by_feeder=*/true));
  }
  for (OpOperand *use : theirs)
    use->set(copy);
}

struct AssignFeeder : impl::AssignFeederBase<AssignFeeder> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (!kernel.getSchedule().wantsFeeder())
      return;
    kernel.walk([](ExchangeOp exchange) {
      exchange.setByFeeder(exchange->getParentOfType<TileLoopOp>() &&
                           !isColumn(exchange.getTile()));
    });
    FeederWork work(kernel);
    // A column can cross to the consumers, whereas the matrix that it is reduced from cannot.
    kernel.walk([&](ReduceOp reduce) {
      if (work.contains(reduce.getTile()) && isColumn(reduce))
        work.add(reduce);
    });
    if (StringRef obstacle = findObstacle(work); !obstacle.empty()) {
      emitRemark(kernel.getLoc()) << "feeder=1 has no effect: " << obstacle;
      kernel.walk([](ExchangeOp exchange) { exchange.setByFeeder(false); });
      return;
    }
    for (Value value : work.getValues())
      passToConsumers(value, work, kernel);
  }
};

} // namespace
} // namespace kiln::compiler
