#include "compiler/planning/MaskFunction.h"

#include "compiler/analysis/LinearForm.h"
#include "compiler/planning/HostBounds.h"
#include "compiler/support/Regions.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// The column of a loop around `op` that counts by ones to a constant.
static std::optional<MaskFunction::SliceIndex> findCounter(Operation *op) {
  auto loop = op->getParentOfType<TileLoopOp>();
  auto cursor = loop ? loop.getTiles().getDefiningOp<CursorOp>() : nullptr;
  if (!cursor || !cursor.getEnd() || cursor.getEndAttr().getInt() < 1 ||
      cursor.getType().getWidth() != 1)
    return std::nullopt;
  return {{loop.getColumn(), cursor.getEndAttr()}};
}

std::optional<MaskFunction> MaskFunction::analyze(VisibleTilesOp tiles) {
  MaskFunction mask;
  mask.tiles = tiles;
  mask.loop = tiles->getParentOfType<WorkLoopOp>();
  mask.counter = findCounter(tiles);
  mask.unions = rollUnions(*tiles.getBody());
  if (!mask.loop || mask.loop.getCounts().size() > 32)
    return std::nullopt;

  Dependences all = mask.readPredicate() | mask.findDependences(tiles.getRowStart()) |
                    mask.findDependences(tiles.getRowEnd());
  if ((all & kOther) != 0 || mask.findDependences(tiles.getColumnEnd()) != 0)
    return std::nullopt;
  if ((all & kCounter) != 0)
    mask.sliceIndices.push_back(*mask.counter);
  for (unsigned index = 1; index < mask.loop.getCounts().size(); ++index)
    if ((all & kTile << index) != 0)
      mask.sliceIndices.push_back(
          {mask.loop.getBody()->getArgument(index), mask.loop.getCounts()[index]});

  mask.marks = layOutMarks(tiles, std::ssize(mask.unions.numbers));
  useMarks(*tiles.getBody(), mask.marks);
  mask.readPredicate();
  DenseSet<Value> visited;
  mask.findRoots(mask.result, visited);
  return mask;
}

MaskFunction::Dependences MaskFunction::readPredicate() {
  dependences.clear();
  for (const Union &terms : unions.loops)
    for (Value number : terms.numbers)
      dependences[number] = kTerm;
  result = tiles.getBody()->getTerminator()->getOperand(0);
  return findDependences(result);
}

MaskFunction::Dependences MaskFunction::findDependences(Value value) {
  if (auto found = dependences.find(value); found != dependences.end())
    return found->second;
  Dependences found = 0;
  if (const Union *terms = unions.find(value)) {
    found = findDependences(terms->term) & ~kTerm;
  } else if (Operation *op = value.getDefiningOp()) {
    if (op->getNumRegions() != 0 || isa<ForwardOp>(op) || !isMemoryEffectFree(op))
      found = kOther;
    for (Value operand : op->getOperands())
      found |= findDependences(operand);
  } else {
    Operation *owner = value.getParentBlock()->getParentOp();
    unsigned index = cast<BlockArgument>(value).getArgNumber();
    if (owner == tiles)
      found = index == 0 ? kRow : kColumn;
    else if (owner == loop)
      found = kTile << index;
    else if (counter && value == counter->index)
      found = kCounter;
    else if (!isa<KernelOp>(owner))
      found = kOther;
  }
  return dependences[value] = found;
}

void MaskFunction::findRoots(Value value, DenseSet<Value> &visited) {
  if (isUniform(value) || !visited.insert(value).second)
    return;
  // Floats have no intervals, and a narrow value has a cheaper one than its widened copy.
  Operation *op = value.getDefiningOp();
  Dependences on = dependences.lookup(value);
  bool canBeRoot =
      value.getType().isInteger() && !isa_and_present<arith::ExtSIOp>(op) && (on & kTerm) == 0;
  if (canBeRoot && (on & kColumn) == 0)
    rowRoots.insert(value);
  else if (canBeRoot && (on & (kRow | kTile)) == 0)
    columnRoots.insert(value);
  else if (const Union *terms = unions.find(value))
    findRoots(terms->term, visited);
  else
    for (Value operand : op->getOperands())
      findRoots(operand, visited);
}

void MaskFunction::boundSizes() {
  auto cap = [&](OpOperand &size) {
    ImplicitLocOpBuilder b(tiles.getLoc(), size.getOwner());
    if (std::optional<Scalar> bound =
            isHostComputable(size.get()) ? std::nullopt : emitHostBound(b, size.get())) {
      Scalar most = clamp(*bound, 0, INT32_MAX).toI32();
      size.set(min(most, size.get()));
      sizesAndBounds.emplace_back(size.get(), most);
    }
    return size.get();
  };
  cap(tiles.getColumnEndMutable());
  cap(loop.getCountsMutable()[0]);
  for (auto &[index, count] : sliceIndices)
    if (index.getOwner() == loop.getBody())
      count = cap(loop.getCountsMutable()[index.getArgNumber()]);
}

void MaskFunction::mapSizesToBounds(OpBuilder &b, IRMapping &known) const {
  for (auto [size, bound] : sizesAndBounds)
    known.map(size, emit(b, bound, known));
}

bool MaskFunction::readsAlongRows() const {
  Block &predicate = *getOp().getBody();
  IntegerRanges ranges;
  Linearizer linearizer(ranges);
  return llvm::any_of(predicate.getOps<LookupOp>(), [&](LookupOp lookup) {
    Value last = lookup.getIndices().back();
    return (dependences.lookup(lookup) & ~dependences.lookup(last) & kColumn) != 0 &&
           linearizer.get(last).terms.lookup(predicate.getArgument(0)) == 1;
  });
}

Value MaskFunction::emit(OpBuilder &b, Value value, IRMapping &known) const {
  return cloneSlice(b, value, *loop->getParentRegion(), known);
}

} // namespace kiln::compiler
