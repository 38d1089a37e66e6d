// Replaces each `kiln.visible_count` and `kiln.nth_visible` with arithmetic on a few ranges of
// columns: those that some row may see, as far as the affine part of the mask tells (see
// AffineMask.h). The ranges are sorted, and each is cut to start where the earlier ones end.

#include "compiler/analysis/AffineMask.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_COUNTVISIBLE
#include "compiler/transforms/Passes.h.inc"

namespace {

struct ColumnRun {
  Scalar first;
  Scalar size;
};

SmallVector<ColumnRange> emitCover(ImplicitLocOpBuilder &b, VisibleTilesOp tiles) {
  Block &predicate = *tiles.getBody();
  Value q = predicate.getArgument(0);
  AffineMask mask(predicate, {q, predicate.getArgument(1)});

  Scalar firstRow = Scalar(b, tiles.getRowStart()).toI64();
  Scalar lastRow = min(firstRow + tiles.getRows(), Scalar(b, tiles.getRowEnd()).toI64()) - 1;
  Scalar end = select(firstRow <= lastRow, Scalar(b, tiles.getColumnEnd()), 0);
  IRMapping invariants;
  auto resolve = [&](Value term, int64_t sign) -> Value {
    if (term == q)
      return sign > 0 ? firstRow : lastRow;
    return cloneSlice(b, term, tiles.getPredicate(), invariants);
  };
  return llvm::map_to_vector(
      mask.cover({predicate.getTerminator()->getOperand(0)}),
      [&](const Clause &clause) { return mask.emitRange(b, clause, end, resolve); });
}

/// Runs that do not overlap, in rising order. Any of them may be empty.
SmallVector<ColumnRun> emitRuns(ImplicitLocOpBuilder &b, VisibleTilesOp tiles) {
  SmallVector<ColumnRange> ranges = emitCover(b, tiles);
  SmallVector<ColumnRun> runs;
  Scalar covered = constantI32(b, 0);
  for (auto [index, least] : llvm::enumerate(ranges)) {
    for (ColumnRange &other : llvm::drop_begin(ranges, index + 1)) {
      Scalar swaps = Scalar(b, other.lower) < least.lower;
      for (Value ColumnRange::*side : {&ColumnRange::lower, &ColumnRange::upper}) {
        Scalar mine(b, least.*side);
        least.*side = select(swaps, Scalar(b, other.*side), mine);
        other.*side = select(swaps, mine, other.*side);
      }
    }
    Scalar first = max(covered, least.lower);
    runs.push_back({first, max(Scalar(b, least.upper) - first, 0)});
    covered = max(covered, least.upper);
  }
  return runs;
}

Value emitAnswer(Operation *question, VisibleTilesOp tiles) {
  ImplicitLocOpBuilder b(question->getLoc(), question);
  auto nth = dyn_cast<NthVisibleOp>(question);
  Scalar before = constantI32(b, 0);
  Value column = tiles.getColumnEnd();
  for (auto [first, size] : emitRuns(b, tiles)) {
    if (nth) {
      Scalar within = Scalar(b, nth.getN()) - before;
      column = select(within.isBelow(size), first + within, column);
    }
    before = before + size;
  }
  return nth ? column : Value(before);
}

struct CountVisible : impl::CountVisibleBase<CountVisible> {
  void runOnOperation() override {
    // A predicate may hold these ops itself. Walking inner ops first replaces those before the
    // predicate is analysed.
    SmallVector<VisibleTilesOp> sets;
    getOperation().walk([&](VisibleTilesOp tiles) { sets.push_back(tiles); });
    for (VisibleTilesOp tiles : sets) {
      for (Operation *user : llvm::to_vector(tiles->getUsers()))
        if (isa<VisibleCountOp, NthVisibleOp>(user))
          IRRewriter(user).replaceOp(user, emitAnswer(user, tiles));
      if (tiles.use_empty())
        tiles.erase();
    }
  }
};

} // namespace
} // namespace kiln::compiler
