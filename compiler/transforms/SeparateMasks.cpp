// With `early_masks`, cuts the branch of a partial tile in two. The first part finds which pairs
// are visible, and the second fills the others:
//
//   %masked = if %partial {                 %visible = if %partial { map(...) } else { true }
//     %visible = map(...)          ->       %masked = if %partial {
//     select %visible, %scores, fill          select %visible, %scores, fill
//   } else { %scores }                      } else { %scores }
//
// The first does not need the scores. So it runs while their MMA does, or else before they take any
// registers, and it leaves one bit for each pair. Canonicalization would join the two again.

#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_SEPARATEMASKS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// The booleans by which a map fills, if that is all that it does.
OpOperand *findVisible(MapOp fill) {
  auto choice = fill.getElement().getDefiningOp<arith::SelectOp>();
  auto condition = choice ? dyn_cast<BlockArgument>(choice.getCondition()) : nullptr;
  return condition && condition.getOwner() == fill.getBody()
             ? &fill.getInputsMutable()[condition.getArgNumber()]
             : nullptr;
}

void separate(scf::IfOp branch) {
  auto fill = dyn_cast_if_present<MapOp>(branch.thenYield()->getPrevNode());
  OpOperand *visible = fill && branch.getNumResults() == 1 ? findVisible(fill) : nullptr;
  Operation *last = fill ? fill->getPrevNode() : nullptr;
  if (!visible || !isa_and_present<MapOp, scf::IfOp>(last) || last->getNumResults() != 1 ||
      last->getResult(0) != visible->get() ||
      getTileType(visible->get()).getShape() != fill.getType().getShape())
    return;
  auto finding = llvm::make_range(branch.thenBlock()->begin(), fill->getIterator());
  if (llvm::any_of(finding, [&](Operation &op) {
        return &op != last && llvm::any_of(op.getUsers(), [&](Operation *user) {
          return fill->isAncestor(user) || user == branch.thenYield();
        });
      }))
    return;

  ImplicitLocOpBuilder b(branch.getLoc(), branch);
  TileType type = getTileType(visible->get());
  auto first = scf::IfOp::create(b, type, branch.getCondition(), /*withElseRegion=*/true);
  first.thenBlock()->getOperations().splice(first.thenBlock()->end(),
                                            branch.thenBlock()->getOperations(), finding.begin(),
                                            finding.end());
  last->replaceAllUsesWith(first);
  b.setInsertionPointToEnd(first.thenBlock());
  scf::YieldOp::create(b, last->getResults());
  b.setInsertionPointToEnd(first.elseBlock());
  scf::YieldOp::create(b, MapOp::create(b, type, ValueRange(), [&](OpBuilder &, ValueRange) {
                            return constantBool(b, true);
                          }).getResult());
}

/// Each value of a row takes registers all through the loop, though only partial tiles need it. If
/// there are many, those that take only a few instructions are computed again for each such tile.
void sinkCheapRows(scf::IfOp branch) {
  constexpr size_t kMostKeptRows = 3;
  auto loop = branch->getParentOfType<TileLoopOp>();
  if (!loop || branch->getParentOp() != loop || !holdsAny<ColumnWindowOp>(branch))
    return;
  SmallVector<MapOp> rows;
  for (Value input : getInputs(branch))
    if (auto map = input.getDefiningOp<MapOp>();
        map && map.getType().getColumns() == 1 && !loop->isAncestor(map) &&
        llvm::all_of(map->getUsers(), [&](Operation *user) {
          return branch.getThenRegion().isAncestor(user->getParentRegion());
        }))
      rows.push_back(map);
  if (rows.size() <= kMostKeptRows)
    return;
  auto isCostly = [](Operation &op) {
    return readsTable(&op) || isa<FloorDivOp, FloorModOp, arith::DivUIOp, arith::RemUIOp>(op);
  };
  for (MapOp map : rows)
    if (map.getInputs().empty() && llvm::none_of(*map.getBody(), isCostly))
      map->moveBefore(&branch.thenBlock()->front());
}

struct SeparateMasks : impl::SeparateMasksBase<SeparateMasks> {
  void runOnOperation() override {
    if (getOperation().getSchedule().getEarlyMasks() == 0)
      return;
    getOperation().walk(separate);
    getOperation().walk(sinkCheapRows);
  }
};

} // namespace
} // namespace kiln::compiler
