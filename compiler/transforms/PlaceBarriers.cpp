// Where the consumers load for themselves, a commit or a release reaches the other warps only at a
// barrier. This adds one wherever some path has none between
//
//   a commit, and the wait for that slot
//   a release, and the next acquire of that slot
//
// A barrier goes as late as it can, and serves every channel. Rings of two slots need none beyond
// the one that kiln-prefetch-loads starts their loop's body with.

#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_PLACEBARRIERS
#include "compiler/transforms/Passes.h.inc"

namespace {

/// The channels that have been committed, and released, since the last barrier.
struct Unseen {
  DenseSet<Value> commits;
  DenseSet<Value> releases;

  /// Returns whether either set grew.
  bool add(const Unseen &other) {
    size_t before = commits.size() + releases.size();
    commits.insert_range(other.commits);
    releases.insert_range(other.releases);
    return commits.size() + releases.size() > before;
  }
};

void visit(Block &block, Unseen &unseen);

void visitChannelOp(Operation &op, Unseen &unseen) {
  Operation *named = isa<CommitOp, ReleaseOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
  auto channel = cast<TypedValue<ChannelType>>(named->getOperands().back());
  if (channel.getType().getDepth() > 1)
    return;
  if ((isa<AcquireOp, SendOp>(op) && unseen.releases.contains(channel)) ||
      (isa<WaitOp, ReceiveOp>(op) && unseen.commits.contains(channel))) {
    OpBuilder b(&op);
    BarrierOp::create(b, op.getLoc());
    unseen = {};
  }
  if (isa<CommitOp, SendOp>(op))
    unseen.commits.insert(channel);
  if (isa<ReleaseOp, ReceiveOp>(op))
    unseen.releases.insert(channel);
}

void visitBranch(scf::IfOp branch, Unseen &unseen) {
  Unseen taken = unseen;
  visit(*branch.thenBlock(), taken);
  if (branch.elseBlock())
    visit(*branch.elseBlock(), unseen);
  unseen.add(taken);
}

void visitLoop(scf::WhileOp loop, Unseen &unseen) {
  Unseen atEntry = unseen;
  Unseen atBackEdge;
  do {
    unseen = atEntry;
    visit(*loop.getBeforeBody(), unseen);
    atBackEdge = unseen;
    visit(*loop.getAfterBody(), atBackEdge);
  } while (atEntry.add(atBackEdge));
}

void visit(Block &block, Unseen &unseen) {
  for (Operation &op : block) {
    if (isa<BarrierOp>(op))
      unseen = {};
    else if (isa<AcquireOp, CommitOp, WaitOp, ReleaseOp, SendOp, ReceiveOp>(op))
      visitChannelOp(op, unseen);
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      visitBranch(branch, unseen);
    else if (auto loop = dyn_cast<scf::WhileOp>(op))
      visitLoop(loop, unseen);
  }
}

struct PlaceBarriers : impl::PlaceBarriersBase<PlaceBarriers> {
  void runOnOperation() override {
    if (getOperation().getSchedule().hasProducer())
      return markAllAnalysesPreserved();
    for (auto role : getOperation().getOps<WarpRoleOp>()) {
      Unseen unseen;
      visit(*role.getBody(), unseen);
    }
  }
};

} // namespace
} // namespace kiln::compiler
