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

/// The first visible tile from number `tile` on, or -1, and whether it is full. The warp looks at
/// 32 groups at a time.
std::pair<Scalar, Scalar> emitScan(const Plan &plan, Scalar row, Scalar tile) {
  ImplicitLocOpBuilder &b = tile.getBuilder();
  Scalar firstGroup = tile / kGroupTiles;
  Scalar none = constantI32(b, -1);
  State last = emitWhile(
      {firstGroup, none, constantBool(b, false)},
      [&](const State &state) { return (state[0] < plan.groups) & (state[1] < 0); },
      [&](const State &state) {
        Scalar group = state[0] + emitLane(b);
        Scalar read = min(group, plan.groups - 1);
        Scalar wanted = select(group.equals(firstGroup), none << tile % kGroupTiles, none);
        Scalar visible =
            select(group < plan.groups, plan.load(plan.emitVisibleAddress(row, read)) & wanted, 0);
        Scalar bit = emitLowestBit(visible) % kGroupTiles;
        Scalar isFull = plan.load(plan.emitFullAddress(row, read)) >> bit & 1;

        // Each lane offers its first tile and whether it is full; the lowest wins.
        Scalar offer =
            select(visible.differs(0), (group * kGroupTiles + bit) * 2 + isFull, INT32_MAX);
        Scalar best = emitWarpMin(offer);
        return State{state[0] + kWarpSize, select(best < INT32_MAX, best / 2, none),
                     (best & 1).differs(0)};
      });
  return {last[1], last[2]};
}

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
  replaceWithCursor(b, mask.getOp(), [&](Scalar from) -> SmallVector<Value> {
    Scalar first = from / plan.tileWidth;
    auto [tile, isFull] = row ? emitScan(plan, *row, first) : emitSearch(plan, first);
    Scalar start = tile * plan.tileWidth;
    SmallVector<Value> next{tile >= 0, start,
                            (!isFull) | (start + plan.tileWidth > plan.columnEnd)};
    return forwardToConsumers(b, kernel, next);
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
    for (auto kernel : getOperation().getOps<KernelOp>())
      if (kernel.getSchedule().getFoldDivisions() != 0)
        splitCongruences(kernel);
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
      followPlan(*mask);
      hasPlan = true;
    }
  }
};

} // namespace
} // namespace kiln::compiler
