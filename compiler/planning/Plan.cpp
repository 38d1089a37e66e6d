#include "compiler/planning/Plan.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static int64_t countValueWords(Value root) { return root.getType().isInteger(64) ? 2 : 1; }

static Scalar emitCeilDiv(Scalar count, int64_t divisor) {
  return (count + (divisor - 1)) / divisor;
}

Plan::Plan(ImplicitLocOpBuilder &b, const MaskFunction &mask, IRMapping arguments)
    : mask(mask), tileWidth(mask.getOp().getType().getWidth()),
      columnEnd(
          clamp(Scalar(b, mask.emit(b, mask.getOp().getColumnEnd(), arguments)), 0, kMaxExtent)),
      columnTiles(emitCeilDiv(columnEnd, tileWidth)), groups(emitCeilDiv(columnTiles, kGroupTiles)),
      queryTiles(max(Scalar(b, mask.emit(b, mask.getLoop().getCounts()[0], arguments)), 0)),
      slices(constantI64(b, 1)), rows(slices), b(b),
      preamble(mask.getMarks().empty()
                   ? constantI64(b, std::ssize(mask.getUnions().numbers))
                   : Scalar(b, mask.emit(b, mask.getMarks().back().end, arguments))) {
  for (auto [index, count] : mask.getSliceIndices()) {
    auto value = dyn_cast<Value>(count);
    sliceCounts.push_back(value ? max(Scalar(b, mask.emit(b, value, arguments)), 0)
                                : constantI32(b, *getConstantIntValue(count)));
    slices = slices * sliceCounts.back().toI64();
  }
  rows = slices * queryTiles.toI64();
}

Scalar Plan::emitWords() const { return emitSummaryAddress(slices, constantI32(b, 0)); }

Scalar Plan::emitRegions() const { return emitCeilDiv(groups, kGroupTiles); }

Scalar Plan::emitSlice() const {
  Scalar slice = constantI64(b, 0);
  for (auto [each, count] : llvm::reverse(llvm::zip(mask.getSliceIndices(), sliceCounts))) {
    slice = slice * count.toI64();
    if (each.index.getOwner()->getParent()->isAncestor(b.getBlock()->getParent()))
      slice = slice + Scalar(b, each.index).toI64();
  }
  return slice;
}

void Plan::mapSlice(Scalar slice, IRMapping &item) const {
  Scalar rest = max(slice.toI32(), 0);
  for (auto [each, count] : llvm::zip(mask.getSliceIndices(), sliceCounts)) {
    item.map(each.index, Value(rest % max(count, 1)));
    rest = rest / max(count, 1);
  }
}

Scalar Plan::emitSummaryAddress(Scalar slice, Scalar index) const {
  int64_t words = 2 * llvm::sum_of(llvm::map_range(mask.getColumnRoots(), countValueWords));
  if (!hasBits(mask))
    return (slice * (columnTiles + groups + emitRegions()).toI64() + index.toI64()) * words +
           preamble;
  return emitOrderAddress(rows) + (slice * (columnTiles + groups).toI64() + index.toI64()) * words;
}

Scalar Plan::load(Scalar address) const { return {b, PlanLoadOp::create(b, address)}; }

Intervals Plan::loadSummary(Scalar slice, Scalar index) const {
  Scalar start = emitSummaryAddress(slice, index);
  int64_t offset = 0;
  auto loadNext = [&](Value root) {
    Scalar word = load(start + offset++);
    if (countValueWords(root) == 1)
      return word.to(root.getType());
    return (word.toI64() & 0xFFFFFFFF) | load(start + offset++).toI64() << 32;
  };
  Intervals roots;
  for (Value root : mask.getColumnRoots())
    roots.push_back({loadNext(root), loadNext(root)});
  return roots;
}

void Plan::storeSummary(Scalar slice, Scalar index, const Intervals &roots) const {
  Scalar start = emitSummaryAddress(slice, index);
  int64_t offset = 0;
  for (auto [low, high] : roots)
    for (Scalar bound : {low, high})
      for (int64_t word = 0; word < countValueWords(bound); ++word)
        PlanStoreOp::create(b, (word == 0 ? bound : bound >> 32).toI32(), start + offset++);
}

} // namespace kiln::compiler
