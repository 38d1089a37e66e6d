// Replaces each `kiln.mask` with a branch that only partial tiles take, holding a map that selects
// the fill. One loop body then serves full and partial tiles in any order, and the code stays half
// the size that separate loops would need.
//
// Every part of the mask that is affine in the column, whatever it does with the row, becomes a
// `kiln.column_window`, whose limits are computed once per row. A union of many such parts (see
// Unions.h) becomes a loop that gathers each row's columns as bits.
//
// With `early_masks`, a mask that is more than windows gets a map of its own, which does not read
// the tile. kiln-separate-masks later moves that map away.

#include "compiler/analysis/AffineMask.h"
#include "compiler/planning/Simt.h"
#include "compiler/planning/Unions.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_EXPANDMASKS
#include "compiler/transforms/Passes.h.inc"

namespace {

Scalar emitPosition(ImplicitLocOpBuilder &b, Value start, Axis axis) {
  return Scalar(b, start) + IndexOp::create(b, axis).getResult();
}

constexpr int64_t kWordColumns = 64;

/// The i64 whose bits below `count` are set.
Scalar emitLowBits(Scalar count) {
  Scalar ones = constantI64(count.getBuilder(), -1);
  return select(count >= kWordColumns, ones, !(ones << clamp(count, 0, kWordColumns - 1).toI64()));
}

/// Builds the visibility of each element inside `map`, which is the mask's replacement.
class Expansion {
public:
  Expansion(MaskOp mask, MapOp map)
      : mask(mask), map(map), predicate(*mask.getBody()),
        affine(predicate, predicate.getArgument(1)),
        b(mask.getLoc(), map.getBody()->getTerminator()) {
    perElement.map(predicate.getArgument(0), emitPosition(b, mask.getRow(), Axis::Row));
    perElement.map(predicate.getArgument(1), emitPosition(b, mask.getColumn(), Axis::Column));
  }

  struct Part {
    Scalar visible;
    /// Whether it is false past the last column, as every window is.
    bool stopsAtEnd;
  };

  Part emitPredicate(const Unions &unions) {
    for (const Union &terms : unions.loops)
      perElement.map(terms.result, Value(emitUnion(terms)));
    return expand({predicate.getTerminator()->getOperand(0)}, /*isWhole=*/true);
  }
  Scalar emitBeforeEnd() { return emitWindow(Clause()); }

private:
  Part expand(Literal literal, bool isWhole = false) {
    auto key = std::pair(literal.value, unsigned{literal.holds});
    if (auto found = parts.find(key); found != parts.end())
      return found->second;
    Part part = expandOnce(literal, isWhole);
    parts.try_emplace(key, part);
    return part;
  }

  Part expandOnce(Literal literal, bool isWhole) {
    if (isWhole || affine.dependsOnVariables(literal.value)) {
      if (std::optional<Clauses> clauses = affine.solve(literal)) {
        Scalar visible = constantBool(b, false);
        for (const Clause &clause : *clauses)
          visible = visible | emitWindow(clause);
        return {visible, true};
      }
      if (std::optional<Junction> junction = matchJunction(literal)) {
        Part lhs = expand(junction->operands[0]);
        Part rhs = expand(junction->operands[1]);
        if (junction->isAnd)
          return {lhs.visible & rhs.visible, lhs.stopsAtEnd || rhs.stopsAtEnd};
        return {lhs.visible | rhs.visible, lhs.stopsAtEnd && rhs.stopsAtEnd};
      }
    }
    Scalar value(b, cloneSlice(b, literal.value, mask.getPredicate(), perElement));
    return {literal.holds ? value : !value, false};
  }

  /// The clause's range in each row, as two columns. `known` maps any numbers of a union's term.
  ColumnRange emitLimits(ImplicitLocOpBuilder &outside, AffineMask &solver, const Clause &clause,
                         const IRMapping &known = {}) {
    auto emitLimit = [&](Value ColumnRange::*side) -> Value {
      auto type = TileType::get(mask.getType().getRows(), 1, b.getI32Type());
      return MapOp::create(outside, type, ValueRange(), [&](OpBuilder &, ValueRange) {
        IRMapping perRow = known;
        perRow.map(predicate.getArgument(0), emitPosition(outside, mask.getRow(), Axis::Row));
        auto resolve = [&](Value term, int64_t) {
          return cloneSlice(outside, term, mask.getPredicate(), perRow);
        };
        return solver.emitRange(outside, clause, mask.getColumnEnd(), resolve).*side;
      });
    };
    return {emitLimit(&ColumnRange::lower), emitLimit(&ColumnRange::upper)};
  }

  Scalar emitWindow(const Clause &clause) {
    ImplicitLocOpBuilder outside(mask.getLoc(), map);
    auto [lower, upper] = emitLimits(outside, affine, clause);
    auto type = mask.getType().withElement(b.getI1Type());
    return {b, map.addInput(ColumnWindowOp::create(outside, type, lower, upper, mask.getColumn()))};
  }

  /// Columns of words, in which each row has a bit for each of the tile's columns that it sees.
  State emitUnionWords(const Union &terms) {
    ImplicitLocOpBuilder outside(mask.getLoc(), map);
    AffineMask solver(predicate, predicate.getArgument(1), Quotients::Solved);
    Clauses clauses = *solver.solve({terms.term});
    auto type = TileType::get(mask.getType().getRows(), 1, b.getI64Type());
    Scalar none(outside, MapOp::create(outside, type, ValueRange(), [&](OpBuilder &, ValueRange) {
                  return constantI64(outside, 0);
                }));
    auto addRange = [&](Value words, ColumnRange range, int64_t offset) {
      auto function = [&](OpBuilder &, ValueRange row) -> Value {
        Scalar first = Scalar(outside, mask.getColumn()) + offset;
        auto below = [&](Value limit) { return emitLowBits(Scalar(outside, limit) - first); };
        return (below(row[2]) & !below(row[1])) | row[0];
      };
      return Scalar(outside, MapOp::create(outside, type,
                                           ValueRange{words, range.lower, range.upper}, function));
    };

    // The loop's state is the words, and then the term's index.
    State initial(llvm::divideCeil(mask.getType().getColumns(), kWordColumns), none);
    initial.push_back(constantI32(outside, 0));
    State last = emitWhile(
        initial, [&](const State &state) { return state.back() < terms.count; },
        [&](State state) {
          IRMapping known;
          known.map(terms.index, Value(state.back()));
          for (Value number : terms.numbers)
            cloneSlice(outside, number, mask.getPredicate(), known);
          for (const Clause &clause : clauses) {
            ColumnRange range = emitLimits(outside, solver, clause, known);
            for (int64_t word = 0; word + 1 < std::ssize(state); ++word)
              state[word] = addRange(state[word], range, word * kWordColumns);
          }
          state.back() = state.back() + 1;
          return state;
        });
    last.pop_back();
    return last;
  }

  Scalar emitUnion(const Union &terms) {
    Scalar column(b, IndexOp::create(b, Axis::Column));
    std::optional<Scalar> own;
    for (int64_t first = 0; Value words : emitUnionWords(terms)) {
      Scalar word(b, map.addInput(words));
      own = own ? select(column >= first, word, *own) : word;
      first += kWordColumns;
    }
    return ((*own >> (column & (kWordColumns - 1)).toI64()).toI32() & 1).differs(0);
  }

  MaskOp mask;
  MapOp map;
  Block &predicate;
  AffineMask affine;
  ImplicitLocOpBuilder b;
  IRMapping perElement;
  DenseMap<std::pair<Value, unsigned>, Part> parts;
};

/// `tile`, or if `condition` holds, `tile` filled wherever `emitVisible` says no. If `isApart`, its
/// answers are a tile of their own.
Value emitFill(MaskOp mask, Value tile, Value condition, bool isApart,
               function_ref<Value(Expansion &)> emitVisible) {
  ImplicitLocOpBuilder b(mask.getLoc(), mask);
  auto branch = scf::IfOp::create(b, tile.getType(), condition, /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, tile);

  b.setInsertionPointToStart(branch.thenBlock());
  auto map = MapOp::create(b, mask.getType(), tile,
                           [](OpBuilder &, ValueRange elements) { return elements[0]; });
  scf::YieldOp::create(b, map.getResult());
  b.setInsertionPoint(map);
  MapOp finder = isApart
                     ? MapOp::create(b, mask.getType().withElement(b.getI1Type()), ValueRange(),
                                     [&](OpBuilder &, ValueRange) { return constantBool(b, true); })
                     : map;
  Expansion expansion(mask, finder);
  Value visible = emitVisible(expansion);
  if (isApart) {
    finder.getBody()->getTerminator()->setOperand(0, visible);
    visible = map.addInput(finder);
  }
  Operation *yield = map.getBody()->getTerminator();
  b.setInsertionPoint(yield);
  yield->setOperand(0, arith::SelectOp::create(b, visible, map.getElement(), mask.getFill()));
  return branch.getResult(0);
}

bool isOnlyWindows(Block &predicate) {
  return AffineMask(predicate, predicate.getArgument(1))
      .solve({predicate.getTerminator()->getOperand(0)})
      .has_value();
}

void expandMask(MaskOp mask) {
  Unions unions = mask->hasAttr(kHasPlannedNumbers) ? rollUnions(*mask.getBody()) : Unions();
  bool stopsAtEnd = false;
  bool isApart = getSchedule(mask).getEarlyMasks() != 0 && mask.getType().getRows() > 1 &&
                 mask.getType().getColumns() > 1 && !isOnlyWindows(*mask.getBody());
  Value masked =
      emitFill(mask, mask.getTile(), mask.getPartial(), isApart, [&](Expansion &expansion) {
        Expansion::Part part = expansion.emitPredicate(unions);
        // Among bits, one more window costs next to nothing.
        stopsAtEnd = part.stopsAtEnd || isApart;
        return isApart && !part.stopsAtEnd ? part.visible & expansion.emitBeforeEnd()
                                           : part.visible;
      });
  if (!stopsAtEnd) {
    // Only the last tile pays for this.
    ImplicitLocOpBuilder b(mask.getLoc(), mask);
    Scalar isRagged =
        Scalar(b, mask.getColumn()) + mask.getType().getColumns() > mask.getColumnEnd();
    masked =
        emitFill(mask, masked, isRagged, /*isApart=*/false, std::mem_fn(&Expansion::emitBeforeEnd));
  }
  mask.replaceAllUsesWith(masked);
  mask.erase();
}

struct ExpandMasks : impl::ExpandMasksBase<ExpandMasks> {
  void runOnOperation() override { getOperation().walk(expandMask); }
};

} // namespace
} // namespace kiln::compiler
