#include "compiler/analysis/RowSplit.h"

#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

RowSplit splitRows(KernelOp kernel) {
  ScheduleAttr schedule = kernel.getSchedule();
  int64_t consumers = schedule.getConsumers();
  int64_t blocks = schedule.getBlocks();
  RowSplit narrow{.teams = consumers, .blocks = blocks, .sharers = schedule.getRowSharers()};
  if (!schedule.hasTensorMemory() || !holdsAny<MmaOp>(kernel))
    return narrow;

  int64_t rows = 0;
  kernel.walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      if (auto tile = dyn_cast<TileType>(type); tile && !tile.isShared() && tile.getRows() > 1)
        rows = std::gcd(rows, tile.getRows());
  });
  RowSplit alone{consumers, 1, kTensorMemoryLanes, blocks};
  if (consumers <= kMaxTeams && rows % alone.getUnit() == 0)
    return alone;
  if (consumers % 2 == 0)
    return {consumers / 2, 2, kTensorMemoryLanes, blocks};
  return blocks == 1 ? narrow : alone;
}

bool holdsRowsInThreads(KernelOp kernel) {
  int64_t threads = kernel.getSchedule().getConsumers() * kWarpgroupSize;
  bool isTall = false;
  auto suits = [&](Value value) {
    TileType tile = getTileType(value);
    isTall |= tile.getRows() > 1;
    return (tile.getRows() == 1 || tile.getRows() % threads == 0) &&
           tile.getColumns() <= kMmaColumnStep && getElementBytes(tile.getElementType()) != 2;
  };
  WalkResult walk = kernel.walk([&](Operation *op) {
    SmallVector<Value> tiles = listDefinedTiles(op);
    bool isScalarWork =
        isa<MapOp, ReduceOp, PrefixSumOp, TileLoopOp, scf::IfOp, arith::SelectOp>(op);
    return !isa<ScatterOp, AsyncStoreOp>(op) && (tiles.empty() || isScalarWork) &&
                   llvm::all_of(tiles, suits)
               ? WalkResult::advance()
               : WalkResult::interrupt();
  });
  return isTall && !walk.wasInterrupted() && kernel.getSchedule().getBlocks() == 1;
}

Offset padShape(ScheduleAttr schedule, Offset shape) {
  int64_t groups = schedule.getColumnGroups(shape.row);
  RowSplit split{.teams = schedule.getConsumers() / groups,
                 .blocks = schedule.getBlocks(),
                 .sharers = schedule.getRowSharers(),
                 .columnGroups = groups};
  auto pad = [](int64_t extent, int64_t unit) { return extent == 1 ? 1 : roundUp(extent, unit); };
  return {pad(shape.row, split.getUnit()), pad(shape.column, split.getColumnUnit())};
}

} // namespace kiln::compiler
