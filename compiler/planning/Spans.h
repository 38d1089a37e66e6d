#pragma once

// What a warp finds out about a mask over some of its rows or columns. In each function, `item`
// maps the kernel's arguments and the work indices.

#include "compiler/planning/Plan.h"

namespace kiln::compiler {

/// Positions `first` to `last`, of which there are at most `size`.
struct Span {
  Scalar first;
  Scalar last;
  int64_t size;
};

Span getColumns(const Plan &plan, Scalar tile);

Intervals reduceOverWarp(const Intervals &ranges);

/// The range of each root of that axis over a span.
Intervals emitRootRanges(const MaskFunction &mask, const mlir::IRMapping &item, ir::Axis axis,
                         const Span &span, Scalar lane);

/// Whether all the pairs are visible, and whether any is, by evaluating them.
Interval evaluateElements(const MaskFunction &mask, const mlir::IRMapping &item, const Span &rows,
                          const Span &columns, Scalar lane);

} // namespace kiln::compiler
