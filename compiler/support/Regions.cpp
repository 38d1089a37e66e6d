#include "compiler/support/Regions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

SmallVector<Value> inlineBlock(OpBuilder &b, Block &block, ValueRange arguments,
                               IRMapping &mapping) {
  mapping.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    b.clone(op, mapping);
  return lookUp(block.getTerminator()->getOperands(), mapping);
}

SmallVector<Value> inlineBlock(OpBuilder &b, Block &block, ValueRange arguments) {
  IRMapping mapping;
  return inlineBlock(b, block, arguments, mapping);
}

Value cloneSlice(OpBuilder &b, Value value, Region &scope, IRMapping &mapping) {
  if (!mapping.contains(value) && scope.isAncestor(value.getParentRegion())) {
    Operation *op = value.getDefiningOp();
    for (Value input : getInputs(op))
      cloneSlice(b, input, scope, mapping);
    b.clone(*op, mapping);
  }
  return mapping.lookupOrDefault(value);
}

SmallVector<Value> lookUp(ValueRange values, const IRMapping &mapping) {
  return llvm::map_to_vector(values, [&](Value value) { return mapping.lookupOrDefault(value); });
}

Operation *findFirstUser(Value value) {
  Operation *first = nullptr;
  for (Operation *user : value.getUsers())
    if (Operation *op = value.getParentBlock()->findAncestorOpInBlock(*user);
        !first || op->isBeforeInBlock(first))
      first = op;
  return first;
}

std::optional<std::pair<Value, Value>> matchRowScaling(MapOp map) {
  auto product = map.getElement().getDefiningOp<arith::MulFOp>();
  if (!product || !product.getType().isF32() ||
      !llvm::all_of(product.getOperands(), [&](Value operand) {
        return llvm::is_contained(map.getBody()->getArguments(), operand);
      }))
    return std::nullopt;
  auto getInput = [&](Value argument) {
    return map.getInputs()[cast<BlockArgument>(argument).getArgNumber()];
  };
  Value tile = getInput(product.getLhs());
  Value factors = getInput(product.getRhs());
  auto column = cast<TileType>(factors.getType());
  if (tile.getType() != map.getType() || column.getColumns() != 1 ||
      column.getRows() != map.getType().getRows())
    return std::nullopt;
  return std::pair(tile, factors);
}

bool findsMask(Operation *op) {
  TileType tile = isa_and_present<scf::IfOp>(op) && op->getNumResults() == 1
                      ? getTileType(op->getResult(0))
                      : nullptr;
  return tile && tile.getElementType().isInteger(1) && tile.getRows() > 1 && tile.getColumns() > 1;
}

SetVector<Value> getInputs(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

SmallVector<Value> listDefinedTiles(Operation *op) {
  SmallVector<Value> defined(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(defined, region.getArguments());
  llvm::erase_if(defined, [](Value value) { return !getTileType(value); });
  return defined;
}

void replaceWithCursor(ImplicitLocOpBuilder &b, VisibleTilesOp tiles,
                       function_ref<SmallVector<Value>(Scalar from)> findNext) {
  b.setInsertionPoint(tiles);
  std::optional<int64_t> end = getConstantIntValue(tiles.getColumnEnd());
  auto cursor = CursorOp::create(b, tiles.getType(), end ? b.getI64IntegerAttr(*end) : nullptr);
  Block *body = b.createBlock(&cursor.getNext(), {}, b.getI32Type(), b.getLoc());
  YieldOp::create(b, findNext({b, body->getArgument(0)}));
  tiles.replaceAllUsesWith(cursor.getResult());
  tiles.erase();
}

bool hoistBefore(Operation *op, Operation *place) {
  if (!op || op->getBlock() != place->getBlock() || op->isBeforeInBlock(place))
    return true;
  if (op == place || !isMemoryEffectFree(op) || !llvm::all_of(getInputs(op), [&](Value input) {
        return hoistBefore(input.getDefiningOp(), place);
      }))
    return false;
  op->moveBefore(place);
  return true;
}

static bool isHoistable(Operation *op) {
  if (auto map = dyn_cast<MapOp>(op))
    return map.getType().getColumns() == 1;
  return op->getNumResults() == 1 && op->getResult(0).getType().isIntOrFloat() &&
         op->getNumRegions() == 0 && !isa<IndexOp, ForwardOp>(op) && isMemoryEffectFree(op);
}

void hoistInvariants(Operation *kernel) {
  // Definitions come before uses, and a map after the ops that leave it.
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (isHoistable(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    SetVector<Value> inputs = getInputs(op);
    auto isInside = [&](Value input) {
      return op->getParentOp()->isAncestor(input.getParentBlock()->getParentOp());
    };
    while (op->getParentOp() != kernel && llvm::none_of(inputs, isInside))
      op->moveBefore(op->getParentOp());
  }
}

} // namespace kiln::compiler
