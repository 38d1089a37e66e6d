// Gives every register tile a layout (see Layout.h), and refuses shapes that the tensor cores
// cannot take.
//
// A matrix is laid out as an MMA's result. The consumers divide its rows as far as they go round,
// and then its columns, so its height alone says how, and the same holds for a column. A row has no
// height. It takes the layout of the matrices that it is broadcast against, and where its uses
// disagree, each gets a `kiln.slice` to the layout that it needs.
//
// The exceptions are the feeder's tiles, which its one warpgroup holds, a packed operand, a tile
// whose columns are being permuted, bytes that are only widened from one slot into another, and a
// vector that is staged or gathered by, which is dealt round the lanes of the warps that do that.

#include "compiler/analysis/FeederWork.h"
#include "compiler/analysis/RowSplit.h"
#include "compiler/support/Diagnostics.h"
#include "compiler/support/Move.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include <map>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// The widths of a pair's MMA whose left operand is in tensor memory go in these steps.
constexpr int64_t kPairedColumnStep = 32;

LogicalResult checkShapes(MmaOp mma) {
  TileType lhs = mma.getLhsPart();
  TileType rhs = mma.getRhsPart();
  TileType result = mma.getType();
  if (!rhs.isShared() || (mma.getTransposeLhs() && !lhs.isShared()))
    return mma.emitOpError("needs its right operand, and a transposed left one, in a channel");
  if (!isHalf(rhs.getElementType()) && (!mma.getTransposeRhs() || mma.getTransposeLhs() ||
                                        !(lhs.isShared() || mma.getLhs().getDefiningOp<PackOp>())))
    return mma.emitOpError("multiplies a slot or a packed tile by a transposed slot, unless its "
                           "elements have 16 bits");
  int64_t depth = mma.getTransposeRhs() ? rhs.getColumns() : rhs.getRows();
  int64_t step = kMmaDepthBytes / getElementBytes(rhs.getElementType());
  if (depth % step != 0 || result.getRows() == 1 || result.getColumns() == 1)
    return mma.emitOpError("needs to sum over a multiple of ")
           << step << " elements, into a matrix: pad its tiles first";
  if (getSchedule(mma).getBlocks() > 1 && result.getColumns() > kMmaMaxColumns)
    return emitScheduleError(mma) << "a pair of blocks takes a dot of at most " << kMmaMaxColumns
                                  << " columns, not " << result.getColumns() << "; set pair=0";
  if (int64_t columns = getMmaColumns(rhs, mma.getTransposeRhs());
      getSchedule(mma).getBlocks() > 1 && !lhs.isShared() && columns % kPairedColumnStep != 0)
    return emitScheduleError(mma)
           << "a pair of blocks multiplies a computed tile into a multiple of " << kPairedColumnStep
           << " columns, not " << columns << "; set pair=0";
  return success();
}

bool isRegisterRow(Value value) {
  auto tile = dyn_cast<TileType>(value.getType());
  return tile && tile.isInRegisters() && tile.getRows() == 1;
}

/// Whether `op` is the read or the map by which a slot's bytes become another slot's 16-bit
/// elements. They meet no other tile on the way, so any layout will do for them.
bool widensSlot(Operation *op) {
  bool isLoneRead = isa<ReadOp>(op) && op->hasOneUse();
  auto map = dyn_cast<MapOp>(isLoneRead ? *op->user_begin() : op);
  if (!map || map.getInputs().size() != 1 || !map->hasOneUse() ||
      !isa<ExchangeOp>(*map->user_begin()) || !isHalf(map.getType().getElementType()))
    return false;
  auto read = map.getInputs().front().getDefiningOp<ReadOp>();
  return read && read->hasOneUse() && !read.getTransposed() &&
         read.getSource().getType().isSwizzled() && isByte(read.getType().getElementType()) &&
         read.getType().getShape() == map.getType().getShape() && map.getType().getRows() > 1;
}

/// Lanes trade a permutation's columns within their warp, so each warp first gets whole rows.
void gatherWholeRows(PermuteColumnsOp permute) {
  TileType split = permute.getType();
  if (!splitsWarps(split.getDistribution(), Axis::Column))
    return;
  TileType whole = split.withLayout(getWholeRowLayout(split.getDistribution(), split.getColumns()));
  ImplicitLocOpBuilder b(permute.getLoc(), permute);
  auto window = WindowAttr::get(b.getContext(), split.getShape());
  Value rows = SliceOp::create(b, whole, permute.getTile(), window);
  Value permuted = PermuteColumnsOp::create(b, rows, permute.getSources());
  IRRewriter(b).replaceOpWithNewOp<SliceOp>(permute, split, permuted, window);
}

class LayoutAssigner {
public:
  explicit LayoutAssigner(KernelOp kernel)
      : kernel(kernel), schedule(kernel.getSchedule()), byRows(splitRows(kernel)) {}

  LogicalResult run() {
    kernel.walk([&](MapOp map) { unshareRow(map); });
    feeder = FeederWork(kernel);
    SmallVector<Operation *> ops;
    kernel.getBody()->walk([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : llvm::reverse(ops))
      chooseRowSplit(op);
    for (Operation *op : ops)
      if (failed(check(op)) || llvm::any_of(listDefinedTiles(op), [&](Value value) {
            return failed(assignLayout(value, op));
          }))
        return failure();
    for (Operation *op : ops)
      for (OpOperand &use : op->getOpOperands())
        convertRow(use);
    kernel.walk(gatherWholeRows);
    return success();
  }

private:
  /// The number of warps among whose lanes `user` needs a row to be dealt, or 0 if it takes a
  /// matrix's layout.
  int64_t countDealtWarps(Operation *user) const {
    if (isa<StageOp>(user))
      return schedule.hasProducer() ? 1 : schedule.getConsumers() * kWarpgroupWarps;
    auto gather = dyn_cast<GatherOp>(user);
    if (!gather)
      return 0;
    bool isCopiers = llvm::all_of(user->getUsers(), [](Operation *access) {
      return isa<LoadOp>(access) && cast<LoadOp>(access).getByCopiers();
    });
    bool hasIssuers = schedule.hasTensorMemory() && holdsAny<MmaOp>(kernel);
    if (!isCopiers || gather.suitsTma())
      return 1;
    return hasCopyingWarpgroup(kernel) ? kWarpgroupWarps
                                       : countCopiers(hasIssuers ? byRows.teams : 0);
  }

  /// A row that is dealt round some warps is laid out for that alone, so other users get a copy.
  void unshareRow(MapOp map) const {
    if (map.getType().getRows() != 1)
      return;
    std::map<int64_t, SmallVector<OpOperand *>, std::greater<>> byWarps;
    for (OpOperand &use : map->getUses())
      byWarps[countDealtWarps(use.getOwner())].push_back(&use);
    for (const auto &[warps, uses] : llvm::drop_begin(byWarps, byWarps.empty() ? 0 : 1)) {
      Value copy = OpBuilder(map).clone(*map)->getResult(0);
      for (OpOperand *use : uses)
        use->set(copy);
    }
  }

  RowSplit getSplit(Value value) const {
    if (feeder.contains(value))
      return {};
    int64_t rows = getTileType(value).getRows();
    RowSplit split = byRows;
    split.columnGroups = schedule.getColumnGroups(rows);
    split.teams /= split.columnGroups;
    return rowSplits.lookup_or(value, split);
  }

  /// How a use needs a row to be split, unless any way will do.
  std::optional<RowSplit> findNeededSplit(OpOperand &use) const {
    Operation *user = use.getOwner();
    if (hasWholeRows || feeder.contains(use.get()))
      return std::nullopt;
    if (isa<MapOp, ColumnWindowOp>(user))
      return getSplit(user->getResult(0));
    if (isa<SliceOp, StoreOp, PrintOp, ToScalarOp, WriteOp, StageOp, GatherOp>(user) ||
        (isa<InsertOp>(user) && use.getOperandNumber() == 0))
      return std::nullopt;
    return byRows;
  }

  /// The users of `op` must have been visited already.
  void chooseRowSplit(Operation *op) {
    if (op->getNumResults() != 1 || !isRegisterRow(op->getResult(0)))
      return;
    SmallVector<RowSplit> needed;
    if (auto reduce = dyn_cast<ReduceOp>(op); reduce && !isRegisterRow(reduce.getTile()))
      needed.push_back(getSplit(reduce.getTile()));
    else if (isa<MapOp, ColumnWindowOp, ReadOp, SliceOp, DirectLoadOp>(op))
      for (OpOperand &use : op->getUses())
        if (std::optional<RowSplit> split = findNeededSplit(use))
          needed.push_back(*split);
    if (!needed.empty() && llvm::all_equal(needed))
      rowSplits[op->getResult(0)] = needed.front();
  }

  void convertRow(OpOperand &use) {
    std::optional<RowSplit> split = isRegisterRow(use.get()) ? findNeededSplit(use) : std::nullopt;
    if (!split || *split == getSplit(use.get()))
      return;
    ImplicitLocOpBuilder b(use.getOwner()->getLoc(), use.getOwner());
    TileType row = getTileType(use.get());
    use.set(SliceOp::create(
        b, row.withLayout(getAccumulatorLayout(b.getContext(), 1, row.getColumns(), *split)),
        use.get(), WindowAttr::get(b.getContext(), row.getShape())));
  }

  LogicalResult check(Operation *op) const {
    if (isa<TransposeOp>(op))
      return op->emitOpError("has no layout: pad tiles and assign channels first");
    if (byRows.sharers > 1 && isa<SoftmaxStepOp, ScatterOp>(op))
      return emitScheduleError(op) << "this needs each row in one warp; set split_columns=0";
    if (auto pack = dyn_cast<PackOp>(op); pack && byRows.sharers * getSplit(pack).columnGroups > 1)
      return op->emitOpError("needs each row in one warp");
    auto mma = dyn_cast<MmaOp>(op);
    return mma ? checkShapes(mma) : success();
  }

  LogicalResult assignLayout(Value value, Operation *owner) const {
    TileType tile = getTileType(value);
    if (tile.getLayout())
      return success();
    MLIRContext *context = value.getContext();
    if (int64_t warps = value.use_empty() ? 0 : countDealtWarps(*value.user_begin());
        tile.getRows() == 1 && warps > 0) {
      value.setType(tile.withLayout(getVectorLayout(context, tile.getColumns(), warps)));
      return success();
    }
    if (hasWholeRows) {
      value.setType(tile.withLayout(getWholeRowLayout(context, tile.getRows(), tile.getColumns(),
                                                      schedule.getConsumers() * kWarpgroupWarps)));
      return success();
    }
    RowSplit split = getSplit(value);
    if (tile.getRows() != 1 && tile.getRows() % split.getUnit() != 0)
      return emitScheduleError(owner)
             << schedule.getConsumers() << " consumers"
             << (split.blocks > 1 ? " in each block of a pair" : "") << " need a multiple of "
             << split.getUnit() << " rows, not " << tile.getRows();
    if (tile.getColumns() != 1 && tile.getColumns() % split.getColumnUnit() != 0)
      return emitScheduleError(owner) << "a tile has a multiple of " << split.getColumnUnit()
                                      << " columns, not " << tile.getColumns();
    bool fillsChunks =
        split.sharers == 1 && tile.getColumns() % (split.columnGroups * kChunkColumnStep) == 0;
    auto getLayout = isa<PackOp>(owner)                 ? getByteOperandLayout
                     : fillsChunks && widensSlot(owner) ? getChunkLayout
                                                        : getAccumulatorLayout;
    setTileType(value,
                tile.withLayout(getLayout(context, tile.getRows(), tile.getColumns(), split)));
    return success();
  }

  KernelOp kernel;
  ScheduleAttr schedule;
  RowSplit byRows;
  bool hasWholeRows = holdsRowsInThreads(kernel);
  FeederWork feeder;
  /// The rows that are not split as `byRows` says.
  DenseMap<Value, RowSplit> rowSplits;
};

void reportMove(Operation *op) {
  if (std::optional<Move> move = Move::of(op); move && !move->staysInThreads())
    emitRemark(op->getLoc()) << move->from.getRows() << 'x' << move->from.getColumns()
                             << " elements move between threads, through shared memory";
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    if (failed(LayoutAssigner(getOperation()).run()))
      return signalPassFailure();
    getOperation().walk(reportMove);
  }
};

} // namespace
} // namespace kiln::compiler
