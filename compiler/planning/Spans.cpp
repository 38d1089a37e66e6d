#include "compiler/planning/Spans.h"

#include "compiler/planning/Simt.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

/// Lanes past the end repeat the last position, which changes no minimum, maximum or vote.
static SmallVector<Scalar> dealToLanes(const Span &span, Scalar lane) {
  SmallVector<Scalar> positions;
  for (int64_t offset = 0; offset < span.size; offset += kWarpSize)
    positions.push_back(min(span.first + lane + offset, span.last));
  return positions;
}

Span getColumns(const Plan &plan, Scalar tile) {
  // The clamp changes nothing, but tells kiln-narrow-integers what a loop's counter cannot.
  Scalar first = clamp(tile * plan.tileWidth, 0, kMaxExtent);
  return {first, min(first + plan.tileWidth, plan.columnEnd) - 1, plan.tileWidth};
}

Intervals reduceOverWarp(const Intervals &ranges) {
  return llvm::map_to_vector(ranges, [](Interval range) {
    return Interval{emitWarpMin(range.low), emitWarpMax(range.high)};
  });
}

Intervals emitRootRanges(const MaskFunction &mask, const IRMapping &item, Axis axis,
                         const Span &span, Scalar lane) {
  ImplicitLocOpBuilder &b = lane.getBuilder();
  ArrayRef<Value> roots = axis == Axis::Row ? mask.getRowRoots() : mask.getColumnRoots();
  Intervals ranges;
  for (Scalar at : dealToLanes(span, lane)) {
    IRMapping known = item;
    known.map(mask.getOp().getBody()->getArgument(axis == Axis::Row ? 0 : 1), Value(at));
    for (auto [index, root] : llvm::enumerate(roots)) {
      Scalar value(b, mask.emit(b, root, known));
      if (index == ranges.size())
        ranges.push_back({value, value});
      else
        ranges[index] = hull(ranges[index], {value, value});
    }
  }
  return reduceOverWarp(ranges);
}

/// Works inwards from the first and the last line, and stops at the first sign of a partial tile,
/// which usually shows in those two. The lanes share a line, which is a row unless a table lies the
/// other way: each lane would then read a sector of its own.
Interval evaluateElements(const MaskFunction &mask, const IRMapping &item, const Span &rows,
                          const Span &columns, Scalar lane) {
  ImplicitLocOpBuilder &b = lane.getBuilder();
  Block &predicate = *mask.getOp().getBody();
  bool byColumn = mask.readsAlongRows();
  const Span &lines = byColumn ? columns : rows;
  const Span &along = byColumn ? rows : columns;
  State last = emitWhile(
      {constantI32(b, 0), constantBool(b, true), constantBool(b, false)},
      [&](const State &state) {
        return (state[0] * 2 <= lines.last - lines.first) & (state[1] | !state[2]);
      },
      [&](const State &state) {
        Scalar step = clamp(state[0], 0, lines.size - 1);
        Interval visible{state[1], state[2]};
        for (Scalar line : {lines.first + step, lines.last - step}) {
          for (Scalar at : dealToLanes(along, lane)) {
            IRMapping known = item;
            known.map(predicate.getArgument(byColumn ? 1 : 0), Value(line));
            known.map(predicate.getArgument(byColumn ? 0 : 1), Value(at));
            Scalar sees(b, mask.emit(b, mask.getResult(), known));
            visible = hull(visible, {sees, sees});
          }
        }
        return State{state[0] + 1, emitWarpMin(visible.low), emitWarpMax(visible.high)};
      });
  return {last[1], last[2]};
}

} // namespace kiln::compiler
