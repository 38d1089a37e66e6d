// Replaces each `kiln.visible_tiles` whose mask is affine (see AffineMask.h) with a cursor over a
// few ranges that the kernel computes for itself. Tiles start at a range's own edge, not at a
// multiple of their width, so a window costs no more tiles than its length needs.
//
// Other masks are left for kiln-plan-masks.

#include "compiler/analysis/AffineMask.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_SOLVEMASKS
#include "compiler/transforms/Passes.h.inc"

namespace {

SmallVector<Value> emitNext(Scalar from, VisibleTilesOp tiles, ArrayRef<ColumnRange> may,
                            ArrayRef<ColumnRange> must) {
  ImplicitLocOpBuilder &b = from.getBuilder();
  Scalar found = constantBool(b, false);
  std::optional<Scalar> start;
  for (ColumnRange range : may) {
    Scalar first = max(from, range.lower);
    Scalar inRange = first < range.upper;
    start = start ? select(inRange & ((!found) | (first < *start)), first, *start) : first;
    found = found | inRange;
  }
  // `from` is 0 or the end of a tile, so this never steps back into one.
  TilesType type = tiles.getType();
  Scalar aligned = tiles.getAligned() ? *start / type.getWidth() * type.getWidth()
                                      : *start & -type.getAlignment();

  Scalar partial = constantBool(b, true);
  for (ColumnRange range : must)
    partial = partial & ((aligned < range.lower) | (aligned + type.getWidth() > range.upper));
  return {found, aligned, partial};
}

/// Whether the end of some range moves right with the row, so that later rows tend to see more.
bool growsWithRow(const Clauses &clauses, Value q, Value k) {
  return llvm::any_of(clauses, [&](const Clause &clause) {
    return llvm::any_of(clause.limits, [&](const LinearForm &limit) {
      return limit.terms.lookup(k) > 0 && limit.terms.lookup(q) < 0;
    });
  });
}

/// Whether `value` is computed from `index` other than through a table, which may put the tiles in
/// any order.
bool followsIndex(Value value, Value index, DenseSet<Value> &visited) {
  Operation *op = value.getDefiningOp();
  return value == index || (op && !isa<LookupOp>(op) && visited.insert(value).second &&
                            llvm::any_of(getInputs(op), [&](Value input) {
                              return followsIndex(input, index, visited);
                            }));
}

/// Blocks finish together if the longest work items go first.
void reverseTileOrder(WorkLoopOp loop) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), loop.getBody());
  BlockArgument tile = loop.getBody()->getArgument(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(tile.getUses()));
  // The maximum changes nothing, but keeps the index provably in range.
  Value reversed = max(Scalar(b, loop.getCounts()[0]) - 1 - tile, 0);
  for (OpOperand *use : uses)
    use->set(reversed);
}

struct SolveMasks : impl::SolveMasksBase<SolveMasks> {
  void runOnOperation() override {
    // What is left in a predicate then depends on q or k, and the rest is usable outside it.
    hoistInvariants(getOperation());

    SetVector<WorkLoopOp> growing;
    getOperation().walk([&](VisibleTilesOp tiles) {
      Block &predicate = *tiles.getBody();
      Value q = predicate.getArgument(0);
      Value k = predicate.getArgument(1);
      AffineMask mask(predicate, {q, k});
      std::optional<Clauses> clauses = mask.solve({predicate.getTerminator()->getOperand(0)});
      if (!clauses)
        return;
      auto loop = tiles->getParentOfType<WorkLoopOp>();
      if (DenseSet<Value> visited;
          loop && growsWithRow(*clauses, q, k) &&
          followsIndex(tiles.getRowStart(), loop.getBody()->getArgument(0), visited))
        growing.insert(loop);

      ImplicitLocOpBuilder b(tiles.getLoc(), tiles);
      Scalar firstRow(b, tiles.getRowStart());
      Scalar lastRow = min(firstRow + tiles.getRows(), tiles.getRowEnd()) - 1;
      auto emitRanges = [&](Value whenRising, Value whenFalling) {
        return llvm::map_to_vector(*clauses, [&](const Clause &clause) {
          return mask.emitRange(b, clause, tiles.getColumnEnd(), [&](Value term, int64_t sign) {
            if (term != q)
              return term;
            return sign > 0 ? whenRising : whenFalling;
          });
        });
      };
      SmallVector<ColumnRange> may = emitRanges(firstRow, lastRow);
      SmallVector<ColumnRange> must = emitRanges(lastRow, firstRow);

      replaceWithCursor(b, tiles, [&](Scalar from) { return emitNext(from, tiles, may, must); });
    });
    llvm::for_each(growing, reverseTileOrder);
  }
};

} // namespace
} // namespace kiln::compiler
