#include "compiler/support/Scratch.h"

#include "compiler/support/Move.h"
#include "compiler/support/Ordering.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Whether `op` combines elements that differ on `axis`.
static bool combinesAlong(Operation *op, Axis axis) {
  if (auto sums = dyn_cast<PrefixSumOp>(op))
    return sums.getAxis() == axis && sums.getType().getExtent(axis) > 1;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && reduce.getType().getExtent(axis) < reduce.getTile().getType().getExtent(axis);
}

bool isSharedByWarps(TileType column) {
  DistributedAttr layout = column.getDistribution();
  return layout && column.getRows() > 1 && llvm::any_of(layout.getWarps(), [](const Digit &digit) {
           return digit.stride == Offset{};
         });
}

static ScratchBytes countOwnBytes(Operation *op) {
  // A word for each of the eight rows of each of up to sixteen warps.
  constexpr ScratchBytes forTotals{16 * 8 * kWordBytes, kSureScratchBytes};
  for (Axis axis : {Axis::Row, Axis::Column})
    if (combinesAlong(op, axis) &&
        splitsWarps(cast<TileType>(op->getOperand(0).getType()).getDistribution(), axis))
      return forTotals;
  if (isa<SoftmaxStepOp, SoftmaxFinishOp>(op) &&
      isSharedByWarps(cast<SoftmaxType>(op->getOperand(0).getType()).getVector()))
    return forTotals;
  if (std::optional<Move> move = Move::of(op); move && !move->staysInThreads()) {
    int64_t columnBytes = move->from.getRows() * kWordBytes;
    return {columnBytes, columnBytes * (move->from.getColumns() | 1)};
  }
  return isa<AtomicOp>(op) ? ScratchBytes{kWordBytes, kWordBytes} : ScratchBytes();
}

ScratchBytes countScratchBytes(Operation *op) {
  ScratchBytes bytes;
  op->walk([&](Operation *inner) {
    ScratchBytes own = countOwnBytes(inner);
    bytes = {std::max(bytes.least, own.least), std::max(bytes.most, own.most)};
  });
  return bytes;
}

bool mayNeedScratch(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  bool may = false;
  kernel.walk([&](Operation *op) {
    may |= isa<SliceOp, InsertOp, AtomicOp>(op) || combinesAlong(op, Axis::Row) ||
           (schedule.getRowSharers() > 1 && combinesAlong(op, Axis::Column));
    for (Type type : op->getResultTypes())
      if (auto tile = dyn_cast<TileType>(type); tile && tile.isInRegisters())
        may |= schedule.getColumnGroups(tile.getRows()) > 1;
  });
  return may;
}

bool waitsForConsumers(Operation *op) {
  return countScratchBytes(op).least > 0 || hasOrderedAccess(op);
}

} // namespace kiln::compiler
