#include "compiler/analysis/FeederWork.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// The argument or result that a loop or a branch passes this operand on to, or null.
static Value findSuccessor(OpOperand &use) {
  Operation *user = use.getOwner();
  Operation *parent = user->getParentOp();
  unsigned index = use.getOperandNumber();
  if (auto loop = dyn_cast<TileLoopOp>(user))
    return loop.getResult(index - loop.getInits().getBeginOperandIndex());
  if (auto loop = dyn_cast<scf::WhileOp>(user))
    return loop.getBeforeArguments()[index];
  if (isa<scf::ConditionOp>(user))
    return parent->getResult(index - 1);
  if (!user->hasTrait<OpTrait::IsTerminator>())
    return nullptr;
  auto loop = dyn_cast<scf::WhileOp>(parent);
  return loop ? Value(loop.getBeforeArguments()[index]) : parent->getResult(index);
}

/// The values that must have the same layout as this result or argument of a loop or a branch.
static SmallVector<Value> listTied(Operation *owner, Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  unsigned index = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  if (auto branch = dyn_cast<scf::IfOp>(owner))
    return {branch.thenYield().getOperand(index), branch.elseYield().getOperand(index)};
  if (auto loop = dyn_cast<TileLoopOp>(owner)) {
    index -= argument ? loop.getCarried().front().getArgNumber() : 0;
    return {loop.getInits()[index], loop.getCarried()[index], loop.getResult(index),
            loop.getBody()->getTerminator()->getOperand(index)};
  }
  auto loop = cast<scf::WhileOp>(owner);
  if (argument && argument.getOwner() == loop.getBeforeBody())
    return {loop.getInits()[index], loop.getYieldOp().getOperand(index)};
  return {loop.getResult(index), loop.getAfterArguments()[index],
          loop.getConditionOp().getArgs()[index]};
}

FeederWork::FeederWork(KernelOp kernel) {
  kernel.walk([&](ExchangeOp exchange) {
    if (exchange.getByFeeder())
      add(exchange.getTile());
  });
}

void FeederWork::add(Value value) {
  TileType tile = getTileType(value);
  if (!tile || !tile.isInRegisters() || !values.insert(value))
    return;
  Operation *owner =
      isa<BlockArgument>(value) ? value.getParentBlock()->getParentOp() : value.getDefiningOp();
  SmallVector<Value> needed =
      isa<scf::IfOp, scf::WhileOp, TileLoopOp>(owner)
          ? listTied(owner, value)
          : llvm::to_vector(llvm::concat<Value>(owner->getOperands(), owner->getResults()));
  // A softmax's state cannot cross to the consumers, so the feeder also takes every op that uses
  // it.
  if (isa<SoftmaxType>(value.getType()))
    for (OpOperand &use : value.getUses())
      needed.push_back(findSuccessor(use) ? findSuccessor(use) : use.getOwner()->getResult(0));
  for (Value other : needed)
    add(other);
}

bool FeederWork::contains(OpOperand &use) const {
  if (auto exchange = dyn_cast<ExchangeOp>(use.getOwner()))
    return exchange.getByFeeder();
  if (Value successor = findSuccessor(use))
    return contains(successor);
  return use.getOwner()->getNumResults() > 0 && contains(use.getOwner()->getResult(0));
}

} // namespace kiln::compiler
