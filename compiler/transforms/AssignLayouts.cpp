// Gives every register tile a layout (see Layout.h), and refuses shapes that the tensor cores
// cannot take.
//
// MMAs anchor the layouts: their results are split over the consumers by rows. Every other op
// keeps an element in its thread, so every other consumer tile is that layout or a projection of
// it, and its shape says which. No conversion is ever inserted. The exceptions are an interleaved
// operand, and a vector that is staged or gathered by, which is dealt round the lanes of one warp.
// Where there is no producer, the warps share the staging.

#include "compiler/analysis/RowSplit.h"
#include "compiler/support/Diagnostics.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "compiler/transforms/Passes.h.inc"

namespace {

LogicalResult checkShapes(MmaOp mma) {
  TileType rhs = mma.getRhs().getType();
  TileType result = mma.getType();
  if (isFloat8(rhs.getElementType()) &&
      (!rhs.isShared() || !mma.getTransposeRhs() || mma.getTransposeLhs() ||
       !(mma.getLhs().getType().isShared() || mma.getLhs().getDefiningOp<InterleaveOp>())))
    return emitError(mma.getLoc(), "in e4m3, a dot multiplies a load or an interleaved tile by the "
                                   "transpose of a load");
  if (!rhs.isShared() || (mma.getTransposeLhs() && !mma.getLhs().getType().isShared()))
    return mma.emitOpError("needs its right operand, and a transposed left one, in a channel");
  int64_t depth = mma.getTransposeRhs() ? rhs.getColumns() : rhs.getRows();
  int64_t step = kMmaDepthBytes / getElementBytes(rhs.getElementType());
  if (depth % step != 0)
    return emitScheduleError(mma) << "a dot sums over a multiple of " << step << " elements, not "
                                  << depth;
  if (result.getRows() == 1 || result.getColumns() == 1 || result.getColumns() > kMmaMaxColumns)
    return emitScheduleError(mma) << "a dot gives a matrix of at most " << kMmaMaxColumns
                                  << " columns, not " << result.getRows() << 'x'
                                  << result.getColumns();
  return success();
}

LogicalResult assignLayout(Value value, Operation *owner, RowSplit split) {
  auto state = dyn_cast<SoftmaxType>(value.getType());
  TileType tile = state ? state.getVector() : dyn_cast<TileType>(value.getType());
  if (!tile || tile.getLayout())
    return success();

  MLIRContext *context = value.getContext();
  if (tile.getRows() == 1 && llvm::any_of(value.getUsers(), llvm::IsaPred<StageOp, GatherOp>)) {
    ScheduleAttr schedule = getSchedule(owner);
    bool needsOneWarp =
        schedule.hasProducer() || llvm::any_of(value.getUsers(), llvm::IsaPred<GatherOp>);
    int64_t warps = needsOneWarp ? 1 : schedule.getConsumers() * kWarpgroupWarps;
    value.setType(tile.withLayout(getVectorLayout(context, tile.getColumns(), warps)));
    return success();
  }
  if (tile.getRows() != 1 && tile.getRows() % split.getUnit() != 0)
    return emitScheduleError(owner)
           << split.teams * split.teamWarpgroups << " consumers"
           << (split.blocks > 1 ? " in each block of a pair" : "") << " need a multiple of "
           << split.getUnit() << " rows, not " << tile.getRows();
  if (tile.getColumns() != 1 && tile.getColumns() % split.getColumnUnit() != 0)
    return emitScheduleError(owner) << "a tile has a multiple of " << split.getColumnUnit()
                                    << " columns, not " << tile.getColumns();
  auto getLayout = isa<InterleaveOp>(owner) ? getByteOperandLayout : getAccumulatorLayout;
  tile = tile.withLayout(getLayout(context, tile.getRows(), tile.getColumns(), split));
  value.setType(state ? Type(SoftmaxType::get(tile)) : tile);
  return success();
}

LogicalResult assignLayouts(Operation *op, RowSplit split) {
  if (isa<TransposeOp>(op))
    return emitError(
        op->getLoc(),
        "only an operand of a dot, or a column, can be transposed, since this would move a matrix "
        "between warps; load it the other way round, or multiply it by an identity");
  if (isa<InterleaveOp>(op) && !llvm::all_of(op->getUsers(), llvm::IsaPred<MmaOp>))
    return emitError(op->getLoc(), "only the left operand of a dot can be interleaved; give its "
                                   "other uses the tile as it was");
  if (split.sharers > 1 && isa<SoftmaxStepOp, ScatterOp, InterleaveOp>(op))
    return emitScheduleError(op) << "this needs each row in one warp; set split_columns=0";
  if (auto mma = dyn_cast<MmaOp>(op); mma && failed(checkShapes(mma)))
    return failure();

  SmallVector<Value> defined(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(defined, region.getArguments());
  return success(llvm::all_of(
      defined, [&](Value value) { return succeeded(assignLayout(value, op, split)); }));
}

/// A row that one warp stages or gathers by is laid out for that alone, so other users get a copy.
void unshareRow(MapOp map) {
  auto needsOneWarp = llvm::IsaPred<StageOp, GatherOp>;
  if (map.getType().getRows() != 1 || llvm::none_of(map->getUsers(), needsOneWarp) ||
      llvm::all_of(map->getUsers(), needsOneWarp))
    return;
  map->replaceUsesWithIf(OpBuilder(map).clone(*map)->getResults(),
                         [&](OpOperand &use) { return !needsOneWarp(use.getOwner()); });
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    getOperation().walk(unshareRow);
    RowSplit split = splitRows(getOperation());
    if (getOperation()
            .walk([&](Operation *op) -> WalkResult { return assignLayouts(op, split); })
            .wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace kiln::compiler
