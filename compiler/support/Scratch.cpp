#include "compiler/support/Scratch.h"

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

int64_t countScratchBytes(Operation *op) {
  int64_t bytes = 0;
  op->walk([&](Operation *inner) {
    for (Axis axis : {Axis::Row, Axis::Column})
      if (combinesAlong(inner, axis) &&
          splitsWarps(cast<TileType>(inner->getOperand(0).getType()).getDistribution(), axis))
        bytes = kLeastScratchBytes;
  });
  return bytes;
}

bool mayNeedScratch(KernelOp kernel) {
  bool splitsColumns = kernel.getSchedule().getRowSharers() > 1;
  bool may = false;
  kernel.walk([&](Operation *op) {
    may |= combinesAlong(op, Axis::Row) || (splitsColumns && combinesAlong(op, Axis::Column));
  });
  return may;
}

} // namespace kiln::compiler
