// An MMA whose operand is exchanged between the consumers keeps them in step, since each must wait
// for the others' rows. They then all do their scalar work at once, and the tensor cores idle. With
// `late_exchange`, such an MMA takes the operand of the tile before, which has long arrived:
//
//   for each tile j:                       x = 0
//     x = scalar work(j)                   for each tile j:
//     store(j, dot(exchange(x), K))   =>     y = exchange(x)
//                                            x = scalar work(j)
//                                            if j is not the first:  store(j - 1, dot(y, K))
//                                          if there was a tile:  store(last, dot(exchange(x), K))
//
// The MMA keeps its place in the order, and the first round runs it on the zeros. Stage 1 would
// save that, but its prologue doubles the code, and ptxas then spills a loop that only just fits.
// The pass takes only a product that goes straight to a store, since that is easy to leave out.

#include "compiler/support/Ordering.h"
#include "compiler/support/Regions.h"
#include "compiler/support/SharedMemory.h"
#include "compiler/transforms/Passes.h"
#include "compiler/transforms/Stages.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_DEFEREXCHANGES
#include "compiler/transforms/Passes.h.inc"

namespace {

/// Three ops of a loop's body, each the only user of the one before.
struct StoredProduct {
  ExchangeOp exchange;
  MmaOp mma;
  AsyncStoreOp store;
};

/// Whether `value` can be computed again from the loop's column alone.
bool followsFromColumn(Value value, TileLoopOp loop) {
  if (value.getParentBlock() != loop.getBody() || value == loop.getColumn())
    return true;
  Operation *op = value.getDefiningOp();
  return op && isPure(op) && !getTileType(value) &&
         llvm::all_of(getInputs(op), [&](Value input) { return followsFromColumn(input, loop); });
}

std::optional<StoredProduct> findStoredProduct(TileLoopOp loop) {
  for (ExchangeOp exchange : loop.getOps<ExchangeOp>()) {
    if (exchange.getByFeeder() || !exchange->hasOneUse() || !exchange.getChannel().hasOneUse())
      continue;
    auto mma = dyn_cast<MmaOp>(*exchange->user_begin());
    auto store = mma && mma->hasOneUse() ? dyn_cast<AsyncStoreOp>(*mma->user_begin()) : nullptr;
    auto isKnown = [&](Value input) {
      return input == exchange.getResult() || input == mma.getResult() ||
             followsFromColumn(input, loop);
    };
    if (store && store->getParentOp() == loop && llvm::all_of(mma->getOperands(), isKnown) &&
        llvm::all_of(store->getOperands(), isKnown))
      return StoredProduct{exchange, mma, store};
  }
  return std::nullopt;
}

/// Replaces `op` with the ops that `emit` puts before it, which take its stage and order.
void replaceInOrder(Operation *op, function_ref<SmallVector<Value>(ImplicitLocOpBuilder &)> emit) {
  Operation *before = op->getPrevNode();
  ImplicitLocOpBuilder b(op->getLoc(), op);
  op->replaceAllUsesWith(emit(b));
  for (Operation *made = op->getPrevNode(); made != before; made = made->getPrevNode())
    made->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->erase();
}

/// Copies `store` for the tile at `column`, which is negative if there is none. What the store
/// needs from the loop is computed again, unless `mapping` has it.
void emitStore(ImplicitLocOpBuilder &b, AsyncStoreOp store, Value column, IRMapping mapping) {
  auto loop = cast<TileLoopOp>(store->getParentOp());
  auto branch = scf::IfOp::create(b, Scalar(b, column) >= 0, /*withElseRegion=*/false);
  OpBuilder inside = branch.getThenBodyBuilder();
  mapping.map(loop.getColumn(), column);
  for (Value input : store->getOperands())
    cloneSlice(inside, input, loop.getRegion(), mapping);
  inside.clone(*store, mapping);
  branch.walk(Stages::removeAttributes);
}

void defer(TileLoopOp loop, StoredProduct product) {
  Stages stages(loop);
  Operation *first =
      *llvm::find_if(stages.order, [](Operation *op) { return isa<MmaOp>(op) || findsMask(op); });
  Value operand = product.exchange.getTile();
  Block &body = *loop.getBody();
  body.getTerminator()->insertOperands(loop.getNumResults(), {operand, loop.getColumn()});
  Value earlierOperand = body.addArgument(operand.getType(), operand.getLoc());
  Value earlierColumn = body.addArgument(loop.getColumn().getType(), loop.getLoc());

  replaceInOrder(loop, [&](ImplicitLocOpBuilder &b) {
    TileType type = getTileType(operand);
    SmallVector<Value> inits(loop.getInits());
    inits.push_back(MapOp::create(b, type, ValueRange(), [&](OpBuilder &, ValueRange) {
      return arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
    }));
    inits.push_back(constantI32(b, -1));
    auto wider = TileLoopOp::create(b, ValueRange(inits).getTypes(), loop.getTiles(), inits);
    wider.getRegion().takeBody(loop.getRegion());
    IRMapping last;
    last.map(operand, wider.getResult(loop.getNumResults()));
    emitStore(b, product.store, wider.getResults().back(), last);
    return SmallVector<Value>(wider.getResults().drop_back(2));
  });
  replaceInOrder(product.store, [&](ImplicitLocOpBuilder &b) {
    IRMapping computed;
    computed.map(product.mma.getResult(), product.mma.getResult());
    emitStore(b, product.store, earlierColumn, computed);
    return SmallVector<Value>();
  });

  // The operand gives up its registers before the round's first MMA or its mask takes any.
  product.exchange.getTileMutable().assign(earlierOperand);
  product.exchange->moveBefore(first);
  product.exchange->setDiscardableAttrs(first->getDiscardableAttrDictionary());

  // With one slot, a consumer that is ahead would wait for the others' MMA before it writes.
  TypedValue<ChannelType> channel = product.exchange.getChannel();
  if (getChannelBytes(channel.getType()) <= getSpareBytes(product.mma->getParentOfType<KernelOp>()))
    channel.setType(ChannelType::get(2, channel.getType().getSlot()));
}

struct DeferExchanges : impl::DeferExchangesBase<DeferExchanges> {
  void runOnOperation() override {
    ScheduleAttr schedule = getOperation().getSchedule();
    if (schedule.getLateExchange() == 0 || schedule.getAbilities().multiplier != Multiplier::Wgmma)
      return;
    SmallVector<TileLoopOp> loops;
    getOperation().walk([&](TileLoopOp loop) { loops.push_back(loop); });
    for (TileLoopOp loop : loops) {
      std::optional<StoredProduct> product = findStoredProduct(loop);
      if (product && schedule.getLag() == 0 && schedule.getEarlyLookups() == 0 &&
          !hasOrderedAccess(loop))
        defer(loop, *product);
      else if (!loop.getOps<MmaOp>().empty())
        emitRemark(loop.getLoc())
            << "late_exchange=1 has no effect on this loop: it needs a single "
               "stage, and a dot of an exchanged tile that only TMA stores";
    }
  }
};

} // namespace
} // namespace kiln::compiler
