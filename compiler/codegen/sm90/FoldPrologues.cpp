// With `lag`, a loop's prologue is a copy of its body without the last MMA. That copy is a quarter
// of what LLVM and ptxas have to compile, so this pass lets the loop run the first tile itself:
//
//   S = Q K;  P = softmax S                   while there is a tile:
//   while there is another tile:       =>       S = Q K
//     S = Q K;  O += P V                        unless it is the first:  O += P V
//     P = softmax S                             P = softmax S
//
// The same channel ops, turns and MMAs run in the same order, so the verified protocol still holds.
// Any loop whose prologue differs from its body in another way is left alone.

#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/sm90/Lagging.h"
#include "compiler/support/Roles.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

/// An MMA that adds the iteration before's left operand, times a slot, to a carried sum.
struct LaggingMma {
  WaitOp wait;
  AsyncMmaOp mma;
  AwaitOp await;
  ReleaseOp release;

  static std::optional<LaggingMma> find(Block &body) {
    auto isCarried = [&](Value value) {
      return value && llvm::is_contained(body.getArguments(), value) && value.hasOneUse();
    };
    for (AsyncMmaOp mma : body.getOps<AsyncMmaOp>()) {
      auto wait = mma.getRhs().getDefiningOp<WaitOp>();
      if (!isCarried(mma.getLhs()) || mma.getLhs().getType().isShared() ||
          !isCarried(mma.getAcc()) || !wait || wait->getNextNode() != mma ||
          isFilledByLanes(wait.getChannel()))
        continue;
      for (ReleaseOp release : body.getOps<ReleaseOp>())
        if (release.getSlot() == wait && wait.getResult().hasNUses(2))
          return LaggingMma{wait, mma, cast<AwaitOp>(*mma->user_begin()), release};
    }
    return std::nullopt;
  }

  bool includes(Operation *op) const {
    return op == wait || op == mma || op == await || op == release;
  }
};

class Prologue {
public:
  Prologue(scf::WhileOp loop, LaggingMma lagging)
      : loop(loop), body(*loop.getAfterBody()), lagging(lagging) {}

  /// Whether the ops before the loop are its body without the lagging MMA, and only start it.
  bool match() {
    SmallVector<Operation *> originals;
    for (Operation &op : body.without_terminator())
      if (!lagging.includes(&op))
        originals.push_back(&op);
    for (Operation *op = loop->getPrevNode(); op && ops.size() < originals.size();
         op = op->getPrevNode())
      ops.push_back(op);
    return llvm::equal(
               originals, llvm::reverse(ops),
               [&](Operation *original, Operation *copy) { return isCopy(original, copy); }) &&
           llvm::equal(body.getTerminator()->getOperands(), loop.getInits(),
                       [&](Value original, Value copy) { return isCopy(original, copy); }) &&
           llvm::all_of(ops, [&](Operation *op) { return onlyStartsLoop(op); }) &&
           llvm::all_of(body.getArguments(), [&](Value carried) {
             return carried == lagging.mma.getLhs() || copies.contains(carried);
           });
  }

  void fold() {
    ImplicitLocOpBuilder b(loop.getLoc(), loop);
    // Nothing reads this operand. But ptxas would keep undefined registers live all over the
    // kernel.
    TileType operand = lagging.mma.getLhs().getType();
    copies[lagging.mma.getLhs()] =
        MapOp::create(b, operand, ValueRange(), [&](OpBuilder &, ValueRange) {
          return arith::ConstantOp::create(b, b.getZeroAttr(operand.getElementType()));
        });
    SmallVector<Value> inits{constantBool(b, true)};
    for (Value carried : body.getArguments())
      inits.push_back(copies.at(carried));
    loop.getInitsMutable().assign(inits);
    for (Operation *op : ops)
      op->erase();
    for (Operation *op : std::array<Operation *, 3>{lagging.wait, lagging.mma, lagging.release})
      op->setAttr(kLaggingAttribute, b.getUnitAttr());
  }

private:
  bool holds(Value value) const { return llvm::is_contained(ops, value.getDefiningOp()); }

  bool isCopy(Value original, Value copy) {
    if (original == lagging.await)
      original = lagging.mma.getAcc();
    if (llvm::is_contained(body.getArguments(), original) && !holds(copy))
      copies.try_emplace(original, copy);
    return copies.lookup_or(original, original) == copy;
  }

  bool isCopy(Operation *original, Operation *copy) {
    auto flags = OperationEquivalence::IgnoreLocations;
    // In the body, an await lets one more MMA run on.
    if (isa<AwaitOp>(original))
      flags |= OperationEquivalence::IgnoreProperties;
    return OperationEquivalence::isEquivalentTo(
        original, copy, [&](Value first, Value second) { return success(isCopy(first, second)); },
        [&](Value first, Value second) { copies[first] = second; }, flags);
  }

  bool onlyStartsLoop(Operation *op) const {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return user == loop ||
             llvm::is_contained(ops, loop->getBlock()->findAncestorOpInBlock(*user));
    });
  }

  scf::WhileOp loop;
  Block &body;
  LaggingMma lagging;
  SmallVector<Operation *> ops;  ///< The last comes first.
  DenseMap<Value, Value> copies; ///< What each value of the body is for the first tile.
};

/// Whether the loop carries its condition first, and hands all the rest on to its body.
bool onlyTests(scf::WhileOp loop) {
  Block &test = *loop.getBeforeBody();
  return llvm::hasSingleElement(test) &&
         llvm::equal(test.getTerminator()->getOperands(), test.getArguments());
}

void foldPrologue(scf::WhileOp loop) {
  Block &body = *loop.getAfterBody();
  std::optional<LaggingMma> lagging = LaggingMma::find(body);
  if (!lagging || !onlyTests(loop))
    return;
  if (Prologue prologue(loop, *lagging); prologue.match())
    prologue.fold();
}

struct FoldPrologues : PassWrapper<FoldPrologues, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FoldPrologues)

  StringRef getArgument() const override { return "kiln-fold-prologues"; }
  StringRef getDescription() const override { return "Let a lagging loop run its first tile"; }

  void runOnOperation() override {
    if (!getenv("KILN_X_FOLD"))
      return;
    SmallVector<scf::WhileOp> loops;
    getOperation().walk([&](scf::WhileOp loop) { loops.push_back(loop); });
    llvm::for_each(loops, foldPrologue);
  }
};

} // namespace

std::unique_ptr<Pass> createFoldPrologues() { return std::make_unique<FoldPrologues>(); }

} // namespace kiln::compiler
