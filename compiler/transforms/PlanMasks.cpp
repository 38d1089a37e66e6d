// Handles the masks that kiln-solve-masks left. It adds planners, which classify every tile on the
// device (see Planners.h), and makes the kernel follow their plan: the work loop takes query tiles
// in the plan's order, and the cursor scans a row of its bits. Only the producer reads the plan.
// If the plan has no bits, the cursor searches its summaries instead (see Search.h).
//
// A kernel has one plan. Any further such mask, and one that a planner cannot evaluate, visits
// every tile and treats it as partial, which is right but skips nothing.

#include "compiler/planning/Congruences.h"
#include "compiler/planning/Plan.h"
#include "compiler/planning/Planners.h"
#include "compiler/planning/Search.h"
#include "compiler/planning/Simt.h"
#include "compiler/support/Regions.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PLANMASKS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// Gives the plan's query tile to `uses`, which are those of the work loop's first index.
Scalar takeInOrder(const Plan &plan, Scalar place, ArrayRef<OpOperand *> uses) {
  ImplicitLocOpBuilder &b = place.getBuilder();
  KernelOp kernel = plan.mask.getLoop().getParentOp();
  Value planned = plan.load(plan.emitOrderAddress(plan.emitRow(plan.emitSlice(), place)));
  // The clamp changes nothing, but keeps the index provably in range.
  Scalar tile =
      max(min(Scalar(b, forwardToConsumers(b, kernel, planned)[0]), plan.queryTiles - 1), 0);
  for (OpOperand *use : uses)
    use->set(tile);
  return tile;
}

/// The masks of the loops over the planned tiles.
SmallVector<MaskOp> listMasks(const MaskFunction &planned) {
  SmallVector<MaskOp> masks;
  planned.getLoop().walk([&](MaskOp mask) {
    auto loop = mask->getParentOfType<TileLoopOp>();
    if (!loop || mask.getColumn() != loop.getColumn())
      return;
    auto within = loop.getTiles().getDefiningOp<WithinOp>();
    if ((within ? within.getTiles() : loop.getTiles()) == planned.getOp().getResult())
      masks.push_back(mask);
  });
  return masks;
}

void followPlan(const MaskFunction &mask) {
  WorkLoopOp loop = mask.getLoop();
  KernelOp kernel = loop.getParentOp();
  BlockArgument place = loop.getBody()->getArgument(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(place.getUses()));

  auto b = ImplicitLocOpBuilder::atBlockBegin(mask.getOp().getLoc(), loop.getBody());
  IRMapping arguments;
  arguments.map(kernel.getBody()->getArguments(), kernel.getBody()->getArguments());
  Plan plan(b, mask, arguments);
  std::optional<Scalar> row;
  if (hasBits(mask)) {
    Scalar tile = takeInOrder(plan, {b, place}, uses);
    b.setInsertionPoint(mask.getOp());
    row = plan.emitRow(plan.emitSlice(), tile);
  }
  bool descends = kernel.getSchedule().getDescending() != 0 &&
                  llvm::none_of(mask.getOp()->getUsers(), llvm::IsaPred<WithinOp>);
  auto findNext = [&](Scalar from) -> Value {
    Scalar first = from / plan.tileWidth;
    if (!row)
      return emitSearch(plan, first);
    // After the start, `first` follows the tile that was just visited.
    return descends
               ? emitScanBack(plan, *row, select(from.equals(0), plan.columnTiles - 1, first - 2))
               : emitScan(plan, *row, first);
  };
  replaceWithCursor(b, mask.getOp(), [&](Scalar from) -> SmallVector<Value> {
    Scalar found(b, forwardToConsumers(b, kernel, findNext(from)).front());
    Scalar start = found / 2 * plan.tileWidth;
    return {found >= 0, start, (found & 1).equals(0) | (start + plan.tileWidth > plan.columnEnd)};
  });
}

/// Tells kiln-expand-masks which masks would find their unions' numbers in the plan.
void shareNumbers(const MaskFunction &planned) {
  const Unions &unions = planned.getUnions();
  if (unions.loops.empty())
    return;
  planned.getLoop().walk([&](MaskOp mask) {
    auto trial = cast<MaskOp>(OpBuilder(mask).clone(*mask));
    if (rollUnions(*trial.getBody()).numbers == unions.numbers)
      mask->setAttr(kHasPlannedNumbers, UnitAttr::get(mask.getContext()));
    trial.erase();
  });
}

void visitEveryTile(VisibleTilesOp tiles) {
  ImplicitLocOpBuilder b(tiles.getLoc(), tiles);
  replaceWithCursor(b, tiles, [&](Scalar from) -> SmallVector<Value> {
    return {from < min(Scalar(b, tiles.getColumnEnd()), kMaxExtent), from, constantBool(b, true)};
  });
}

struct PlanMasks : impl::PlanMasksBase<PlanMasks> {
  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<KernelOp>()) {
      unrollShortLists(kernel);
      if (kernel.getSchedule().getFoldDivisions() != 0)
        splitCongruences(kernel);
    }
    bool hasPlan = false;
    SmallVector<VisibleTilesOp> masks;
    getOperation().walk([&](VisibleTilesOp tiles) { masks.push_back(tiles); });
    for (VisibleTilesOp tiles : masks) {
      std::optional<MaskFunction> mask = hasPlan ? std::nullopt : MaskFunction::analyze(tiles);
      if (!mask) {
        visitEveryTile(tiles);
        continue;
      }
      mask->boundSizes();
      emitPlanners(*mask);
      shareNumbers(*mask);
      for (MaskOp user : listMasks(*mask))
        useMarks(*user.getBody(), mask->getMarks());
      followPlan(*mask);
      hasPlan = true;
    }
  }
};

} // namespace
} // namespace kiln::compiler
