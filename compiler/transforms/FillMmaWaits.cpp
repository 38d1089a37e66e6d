// With `lag`, each MMA of a loop has scalar work to run under, but the epilogue's has none. This
// pass takes some from after the branch that holds the loop, and copies it into both arms:
//
//   if there is a tile:                         if there is a tile:
//     ...                                         ...
//     O += P V                                    O += P V
//   finish the softmax, store the LSE     =>      finish the softmax, store the LSE
//   scale and store O                           else:
//                                                 finish the softmax, store the LSE
//                                               scale and store O
//
// No MMA stays in flight past the end of its block, so the work could not stay where it was. Only
// sm90's consumers wait for their own MMAs.

#include "compiler/support/Regions.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_FILLMMAWAITS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// The MMA with which a pipelined loop's branch ends, or null.
MmaOp findLastMma(scf::IfOp branch) {
  if (branch.getNumResults() == 0 || branch.thenBlock()->getOps<scf::WhileOp>().empty())
    return nullptr;
  return dyn_cast_if_present<MmaOp>(branch.thenYield()->getPrevNode());
}

bool hasOneColumn(Value value) {
  return getTileType(value) && getTileType(value).getColumns() == 1;
}

/// Whether a loop in `branch` takes a matrix, such as a dense mask, into registers. It then has
/// none to spare for the addresses that LLVM would hoist from the copies.
bool readsMatrices(scf::IfOp branch) {
  auto findMatrix = [&](ReadOp read) {
    bool isMatrix = read.getType().getRows() > 1 && !hasOneColumn(read);
    return isMatrix && branch->isAncestor(read->getParentOfType<scf::WhileOp>())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return branch.walk(findMatrix).wasInterrupted();
}

/// Whether `op` makes or stores only columns, which take little code.
bool worksOnColumns(Operation *op) {
  if (auto store = dyn_cast<StoreOp>(op))
    return hasOneColumn(store.getTile());
  return isa<MapOp, SoftmaxFinishOp>(op) && isPure(op) &&
         llvm::all_of(op->getResults(), hasOneColumn);
}

/// Whether `op` only computes a scalar or a view. It then also stays where it is.
bool isAddressing(Operation *op) {
  return isa<CutOp, GatherOp, BoxesOp>(op) ||
         (op->getNumRegions() == 0 && op->getNumResults() == 1 && isPure(op) &&
          op->getResult(0).getType().isIntOrFloat() && !isa<ToScalarOp>(op));
}

/// Copies into both arms what follows the branch and does not need its last MMA.
void absorbFollowers(scf::IfOp branch) {
  MmaOp last = findLastMma(branch);
  auto needsMma = [&](Value value) {
    return value.getDefiningOp() == branch &&
           branch.thenYield().getOperand(cast<OpResult>(value).getResultNumber()) ==
               last.getResult();
  };
  SmallVector<Operation *> followers;
  SmallVector<Value> results(branch.getResults());
  for (Operation *op = branch->getNextNode();
       (worksOnColumns(op) || isAddressing(op)) && llvm::none_of(getInputs(op), needsMma);
       op = op->getNextNode())
    followers.push_back(op);
  auto moved = llvm::filter_to_vector(followers, worksOnColumns);
  if (moved.empty())
    return;
  for (Operation *op : moved)
    llvm::append_range(results, op->getResults());

  IRRewriter b(branch);
  auto joined = scf::IfOp::create(b, branch.getLoc(), ValueRange(results).getTypes(),
                                  branch.getCondition(), /*addThenBlock=*/false,
                                  /*addElseBlock=*/false);
  for (auto [from, to] : llvm::zip(branch->getRegions(), joined->getRegions())) {
    to.takeBody(from);
    Operation *yield = to.front().getTerminator();
    IRMapping mapping;
    mapping.map(branch.getResults(), yield->getOperands());
    b.setInsertionPoint(yield);
    for (Operation *op : followers)
      b.clone(*op, mapping);
    yield->setOperands(lookUp(results, mapping));
  }
  b.replaceAllUsesWith(results, joined.getResults());
  for (Operation *op : llvm::reverse(moved))
    op->erase();
  branch.erase();
}

struct FillMmaWaits : impl::FillMmaWaitsBase<FillMmaWaits> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getSchedule().getAbilities().multiplier != Multiplier::Wgmma)
      return;
    SmallVector<scf::IfOp> branches;
    kernel.walk([&](scf::IfOp branch) {
      if (findLastMma(branch) && !readsMatrices(branch))
        branches.push_back(branch);
    });
    llvm::for_each(branches, absorbFollowers);
  }
};

} // namespace
} // namespace kiln::compiler
