// Takes out of each map whatever does not vary by element (see Variance.h):
//
//   uniform     becomes a plain scalar
//   row         becomes a map over one column, which usually leaves the tile loop as well
//   column      becomes a vector that the producer computes and stages in shared memory
//   diagonal    likewise, with one entry per diagonal
//
// Every consumer warp holds all of a tile's columns, so it would otherwise repeat a column's
// arithmetic and wait for its table reads. A relative-position bias, however it buckets k - q,
// costs the consumers one shared-memory read for two elements.
//
// The same analysis tells each `kiln.scatter` which of its elements go to one place.

#include "compiler/analysis/ColumnDigits.h"
#include "compiler/analysis/RowSplit.h"
#include "compiler/analysis/Variance.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_SPLITMAPS
#include "compiler/transforms/Passes.h.inc"

namespace {

constexpr int64_t kVectorDepth = 2;

/// Whether the map is under a branch whose condition is the same for every tile of its loop. A
/// channel would cost registers and shared memory even in the launches that never take it.
bool isRare(MapOp map) {
  auto branch = dyn_cast<scf::IfOp>(map->getParentOp());
  auto loop = map->getParentOfType<TileLoopOp>();
  return branch && loop &&
         branch.getCondition().getParentRegion()->isProperAncestor(&loop->getRegion(0));
}

class Splitter {
public:
  explicit Splitter(MapOp map) : map(map), variance(map), b(map.getLoc(), map) {}

  void run() {
    SmallVector<Value> roots = findRoots();
    // Reads come after all the staging, so that no registers are held across a wait.
    SmallVector<Value> parts =
        llvm::map_to_vector(roots, [&](Value root) { return extract(root); });
    for (auto [root, part] : llvm::zip(roots, parts)) {
      if (!part)
        continue;
      if (cast<TileType>(part.getType()).isShared())
        part = emitRead(part, variance.get(root) == Variance::Diagonal);
      root.replaceAllUsesWith(map.addInput(part));
    }
  }

private:
  /// The values that vary less than what uses them.
  SmallVector<Value> findRoots() {
    SetVector<Value> roots;
    for (Operation &op : *map.getBody()) {
      Variance own = op.getNumResults() > 0 ? variance.get(op.getResult(0)) : Variance::Element;
      if (own != Variance::Element)
        continue;
      for (Value operand : op.getOperands()) {
        // Widening is free, and the narrow value takes less room.
        while (isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(operand.getDefiningOp()))
          operand = operand.getDefiningOp()->getOperand(0);
        Variance kind = variance.get(operand);
        // A linear function of the position costs one addition, which no read can beat.
        if (kind != Variance::Uniform && kind != Variance::Element && operand.getDefiningOp() &&
            !variance.getSlopes(operand))
          roots.insert(operand);
      }
    }
    return roots.takeVector();
  }

  /// Null if `root` is best left where it is.
  Value extract(Value root) {
    TileType tile = map.getType();
    Variance kind = variance.get(root);
    if (kind == Variance::Row)
      return emitMap(root, tile.getRows(), 1);

    auto kernel = map->getParentOfType<KernelOp>();
    if (holdsRowsInThreads(kernel)) // A thread's columns are then constants.
      return nullptr;
    if (kind == Variance::Column && kernel.getSchedule().getFoldDivisions() != 0 &&
        followsFewDigits(map, root))
      return nullptr;

    int64_t entries = tile.getColumns() + (kind == Variance::Diagonal ? tile.getRows() - 1 : 0);
    entries = llvm::divideCeilSigned(entries, kWarpSize) * kWarpSize;
    auto channel =
        ChannelType::get(kVectorDepth, TileType::get(1, entries, root.getType(),
                                                     SharedAttr::get(b.getContext(), 0)));
    if (!variance.readsInputs(root) && !isRare(map) &&
        getChannelBytes(channel) <= getSpareBytes(kernel))
      return StageOp::create(b, emitMap(root, 1, entries), declareChannel(kernel, channel));
    return kind == Variance::Column ? emitMap(root, 1, tile.getColumns()) : Value();
  }

  /// A map that computes only `root`.
  Value emitMap(Value root, int64_t rows, int64_t columns) {
    SmallVector<Value> inputs;
    SmallVector<Value> arguments;
    if (variance.readsInputs(root)) {
      for (auto [input, argument] : llvm::zip(map.getInputs(), map.getBody()->getArguments())) {
        if (variance.get(argument) == variance.get(root)) {
          inputs.push_back(input);
          arguments.push_back(argument);
        }
      }
    }
    auto type = TileType::get(rows, columns, root.getType());
    return MapOp::create(b, type, inputs, [&](OpBuilder &, ValueRange elements) {
      IRMapping mapping;
      mapping.map(arguments, elements);
      if (variance.get(root) == Variance::Diagonal)
        mapToEdge(mapping);
      return cloneSlice(b, root, map.getFunction(), mapping);
    });
  }

  /// Evaluates each diagonal where it meets the tile's first row or column.
  void mapToEdge(IRMapping &mapping) {
    Scalar diagonal = Scalar(b, IndexOp::create(b, Axis::Column)) - (map.getType().getRows() - 1);
    Scalar column = max(diagonal, 0);
    Scalar row = column - diagonal;
    for (auto index : map.getOps<IndexOp>())
      mapping.map(index.getResult(), index.getAxis() == Axis::Row ? row : column);
  }

  Value emitRead(Value slot, bool diagonals) {
    Type element = cast<TileType>(slot.getType()).getElementType();
    TileType tile = map.getType();
    auto type = TileType::get(diagonals ? tile.getRows() : 1, tile.getColumns(), element);
    return ReadOp::create(b, type, slot, diagonals);
  }

  MapOp map;
  VarianceAnalysis variance;
  ImplicitLocOpBuilder b;
};

void classifyIndices(ScatterOp scatter) {
  Variance all = Variance::Uniform;
  for (Value indices : scatter.getIndices()) {
    auto map = indices.getDefiningOp<MapOp>();
    all = join(all, map ? VarianceAnalysis(map).get(map.getElement()) : Variance::Element);
  }
  scatter.setVariance(all);
}

struct SplitMaps : impl::SplitMapsBase<SplitMaps> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    hoistInvariants(kernel);
    kernel.walk(classifyIndices);
    kernel.walk([](MapOp map) {
      if (map.getType().getRows() > 1 && map.getType().getColumns() > 1)
        Splitter(map).run();
    });
    IRRewriter rewriter(kernel);
    (void)runRegionDCE(rewriter, kernel->getRegions());
    hoistInvariants(kernel);
  }
};

} // namespace
} // namespace kiln::compiler
