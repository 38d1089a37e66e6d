// Grows each tile to a shape that the consumers can hold (see `padShape`), so that later passes see
// only such shapes. The *real* elements stay at the top left, and the padding is unspecified.
// Whatever could be affected by that is shielded:
//
//   stores, loads, print         get a window of the real elements
//   sums, softmax, scatter       get padding that is neutral
//   an MMA's summed dimension    gets zeros
//   faults and searches          are skipped in the padding
//
// Wherever a use needs another shape than its operand has, it gets a `kiln.slice`. An MMA reads an
// aligned slice of a load where it is, through a window. A load grows to cover all that is read of
// it.

#include "compiler/analysis/RowSplit.h"
#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PADTILES
#include "compiler/transforms/Passes.h.inc"

namespace {

/// A swizzled tile's rows come in groups of this many.
constexpr int64_t kSwizzleRows = 8;

/// The load that `tile` is a slice of, if any, and where in that it starts.
std::pair<LoadOp, Offset> findSlicedLoad(Value tile) {
  Offset first;
  for (SliceOp slice; (slice = tile.getDefiningOp<SliceOp>()) && !slice.getTransposed();) {
    first = first + slice.getWindow().getFirst();
    tile = slice.getTile();
  }
  return {tile.getDefiningOp<LoadOp>(), first};
}

class Padder {
public:
  explicit Padder(KernelOp kernel)
      : kernel(kernel), schedule(kernel.getSchedule()), b(kernel.getLoc(), kernel.getContext()) {}

  void run() {
    SmallVector<Operation *> ops;
    kernel.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : ops) {
      b.setLoc(op->getLoc());
      b.setInsertionPoint(op);
      if (auto mma = dyn_cast<MmaOp>(op))
        padProduct(mma);
      else if (auto map = dyn_cast<MapOp>(op))
        padMap(map);
      else if (auto transpose = dyn_cast<TransposeOp>(op))
        padTranspose(transpose);
      else if (!isa<LoadOp>(op))
        padOther(op);
    }
    dropUnusedSlices();
    kernel.walk([&](LoadOp load) { growLoad(load); });
    dropWholeWindows();
  }

private:
  Offset pad(Offset shape) const { return padShape(schedule, shape); }
  Offset getReal(Value tile) const { return real.lookup_or(tile, getTileType(tile).getShape()); }
  WindowAttr getWindow(Offset size, Offset first = {}) {
    return WindowAttr::get(b.getContext(), size, first);
  }
  /// Null if the tile has no padding.
  WindowAttr getRealWindow(Value tile) {
    return getReal(tile) == getTileType(tile).getShape() ? nullptr : getWindow(getReal(tile));
  }

  void grow(Value value, Offset shape) {
    real.try_emplace(value, getReal(value));
    setTileType(value, getTileType(value).withShape(shape));
  }

  Value emitSlice(Value tile, Offset shape, bool transposed) {
    Offset size = getReal(tile);
    Value slice =
        SliceOp::create(b, getTileType(tile).withShape(shape), tile, getWindow(size), transposed);
    real[slice] = transposed ? size.transposed() : size;
    return slice;
  }

  /// A load's shape is settled last, so it always gets a slice.
  void fit(OpOperand &use, Offset shape) {
    if (getTileType(use.get()).getShape() != shape || use.get().getDefiningOp<LoadOp>())
      use.set(emitSlice(use.get(), shape, /*transposed=*/false));
  }
  void fit(OpOperand &use) { fit(use, pad(getReal(use.get()))); }

  /// Gives an operand this shape, with `filler` as its padding.
  void fill(OpOperand &use, Offset shape, TypedAttr filler) {
    fit(use);
    Value base = MapOp::create(
        b, getTileType(use.get()).withShape(shape), ValueRange(),
        [&](OpBuilder &, ValueRange) -> Value { return arith::ConstantOp::create(b, filler); });
    Offset size = getReal(use.get());
    use.set(InsertOp::create(b, use.get(), base, getWindow(size)));
    real[use.get()] = size;
  }

  /// The vector that broadcasts to `shape`, along the axes on which `like` has one element.
  static Offset project(Offset shape, Offset like) {
    return {like.row == 1 ? 1 : shape.row, like.column == 1 ? 1 : shape.column};
  }

  void padMap(MapOp map) {
    Offset shape = pad(getReal(map));
    for (OpOperand &input : map->getOpOperands())
      fit(input, project(shape, getReal(input.get())));
    grow(map, shape);
    if (!getRealWindow(map))
      return;
    map.walk([&](Operation *op) {
      if (!isa<CheckedOp, FindFirstOp>(op))
        return;
      b.setInsertionPointToStart(map.getBody());
      Scalar inRows = Scalar(b, IndexOp::create(b, Axis::Row)) < getReal(map).row;
      Scalar isReal = inRows & (Scalar(b, IndexOp::create(b, Axis::Column)) < getReal(map).column);
      b.setInsertionPoint(op);
      OpOperand &trigger = isa<CheckedOp>(op) ? cast<CheckedOp>(op).getWrongMutable()
                                              : cast<FindFirstOp>(op).getCountMutable();
      trigger.set(select(isReal, Scalar(b, trigger.get()), 0));
    });
  }

  void padTranspose(TransposeOp transpose) {
    fit(transpose.getTileMutable());
    grow(transpose, pad(getReal(transpose)));
    Offset shape = transpose.getType().getShape();
    if (shape.row == 1 && transpose.getTile().getType().getShape() == shape.transposed())
      return;
    transpose.replaceAllUsesWith(emitSlice(transpose.getTile(), shape, /*transposed=*/true));
    real.erase(transpose.getResult());
    transpose.erase();
  }

  /// The padding that leaves an op's result as it is, if the op needs any.
  TypedAttr findNeutral(Operation *op, Value tile) {
    Type element = getTileType(tile).getElementType();
    Offset size = getReal(tile);
    Offset padding = pad(size) - size;
    if (isa<ScatterOp>(op) && padding != Offset())
      return b.getZeroAttr(element);
    if (isa<SoftmaxStepOp>(op) && padding.column > 0)
      return b.getF32FloatAttr(-INFINITY);
    auto reduce = dyn_cast<ReduceOp>(op);
    if (!reduce || ((padding.row == 0 || reduce.getType().getRows() > 1) &&
                    (padding.column == 0 || reduce.getType().getColumns() > 1)))
      return {};
    if (reduce.getKind() == Reduction::Sum)
      return b.getZeroAttr(element);
    return element.isF32() ? TypedAttr(b.getF32FloatAttr(NAN)) : b.getI32IntegerAttr(INT32_MIN);
  }

  void padOther(Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (isa<TileType>(use.get().getType()))
        fit(use);
    if (isa<ReduceOp, ScatterOp, SoftmaxStepOp>(op)) {
      OpOperand &terms = op->getOpOperand(isa<SoftmaxStepOp>(op) ? 1 : 0);
      if (TypedAttr neutral = findNeutral(op, terms.get()))
        fill(terms, pad(getReal(terms.get())), neutral);
    }

    for (Value value : listDefinedTiles(op))
      grow(value, isa<ReduceOp>(op)
                      ? project(getTileType(op->getOperand(0)).getShape(), getReal(value))
                      : pad(getReal(value)));

    llvm::TypeSwitch<Operation *>(op)
        .Case<StoreOp, PrintOp>(
            [&](auto user) { user.setWindowAttr(getRealWindow(user.getTile())); })
        .Case([&](DirectLoadOp load) { load.setWindowAttr(getRealWindow(load)); });
  }

  /// Makes an MMA's operand cover `extent` rows or columns of the result and `depth` of the sum,
  /// and returns where. It is *K-major* if the sum runs along its rows.
  WindowAttr placeOperand(OpOperand &use, bool isKMajor, int64_t extent, int64_t depth) {
    TileType tile = getTileType(use.get());
    auto orient = [&](Offset shape) { return isKMajor ? shape : shape.transposed(); };
    int64_t step = kMmaDepthBytes / getElementBytes(tile.getElementType());
    Offset size = orient({extent, roundUp(depth, step)});
    if (depth % step != 0) {
      fill(use, pad(size), b.getZeroAttr(tile.getElementType()));
      return getWindow(size);
    }
    auto [load, first] = findSlicedLoad(use.get());
    Offset unit = orient({isKMajor ? kSwizzleRows : getPanelColumns(tile), step});
    if (!load || first.row % unit.row != 0 || first.column % unit.column != 0) {
      fit(use, pad(size));
      return getWindow(size);
    }
    use.set(load);
    return getWindow(size, first);
  }

  void padProduct(MmaOp mma) {
    // The tensor cores transpose only 16-bit operands.
    auto turn = [&](OpOperand &use) {
      fit(use);
      use.set(emitSlice(use.get(), pad(getReal(use.get()).transposed()), /*transposed=*/true));
    };
    Type element = mma.getLhs().getType().getElementType();
    if (!isHalf(element)) {
      if (mma.getTransposeLhs())
        turn(mma.getLhsMutable());
      if (!mma.getTransposeRhs())
        turn(mma.getRhsMutable());
      mma.setTransposeLhs(false);
      mma.setTransposeRhs(true);
    }

    Offset size = getReal(mma);
    Offset shape = pad({std::max<int64_t>(size.row, 2), std::max<int64_t>(size.column, 2)});
    // Each warpgroup's columns of an operand that is not K-major must start a panel.
    if (int64_t groups = schedule.getColumnGroups(shape.row); groups > 1 && !mma.getTransposeRhs())
      shape.column = roundUp(shape.column, groups * getPanelColumns(mma.getRhs().getType()));
    // tcgen05, and wgmma for integers, take columns in larger steps.
    if ((schedule.hasTensorMemory() && mma.getTransposeRhs()) || element.isInteger())
      shape.column = roundUp(shape.column, kColumnGroup);

    Offset lhs = getReal(mma.getLhs());
    int64_t depth = mma.getTransposeLhs() ? lhs.row : lhs.column;
    mma.setLhsWindowAttr(
        placeOperand(mma.getLhsMutable(), !mma.getTransposeLhs(), shape.row, depth));
    mma.setRhsWindowAttr(
        placeOperand(mma.getRhsMutable(), mma.getTransposeRhs(), shape.column, depth));
    for (OpOperand &acc : mma.getAccMutable())
      fit(acc, shape);
    grow(mma, shape);
  }

  void dropUnusedSlices() {
    SmallVector<SliceOp> slices;
    kernel.walk([&](SliceOp slice) { slices.push_back(slice); });
    for (SliceOp slice : llvm::reverse(slices))
      if (slice.use_empty())
        slice.erase();
  }

  void growLoad(LoadOp load) {
    Offset size = load.getType().getShape();
    Offset shape{roundUp(size.row, kSwizzleRows), size.column};
    for (OpOperand &use : load->getUses()) {
      auto mma = dyn_cast<MmaOp>(use.getOwner());
      Offset end = !mma ? cast<SliceOp>(use.getOwner()).getType().getShape()
                   : use.getOperandNumber() == 0 ? mma.getLhsWindowAttr().getEnd()
                                                 : mma.getRhsWindowAttr().getEnd();
      shape = {std::max(shape.row, end.row), std::max(shape.column, end.column)};
    }
    load.getResult().setType(load.getType().withShape(shape));
    if (shape.row != size.row)
      load.setWindowAttr(getWindow({size.row, shape.column}));
  }

  void dropWholeWindows() {
    kernel.walk([](SliceOp slice) {
      if (SmallVector<OpFoldResult> folded; succeeded(slice->fold(folded)))
        IRRewriter(slice).replaceOp(slice, cast<Value>(folded.front()));
    });
    kernel.walk([](MmaOp mma) {
      if (mma.getLhsPart() == mma.getLhs().getType())
        mma.removeLhsWindowAttr();
      if (mma.getRhsPart() == mma.getRhs().getType())
        mma.removeRhsWindowAttr();
    });
  }

  KernelOp kernel;
  ScheduleAttr schedule;
  ImplicitLocOpBuilder b;
  /// The real shapes of the tiles that have been seen.
  DenseMap<Value, Offset> real;
};

struct PadTiles : impl::PadTilesBase<PadTiles> {
  void runOnOperation() override { Padder(getOperation()).run(); }
};

} // namespace
} // namespace kiln::compiler
