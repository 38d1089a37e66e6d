// The online softmax. Its state is each row's largest scaled score, and a sum that stays spread
// over the row's threads until the end. A weight costs one FMA and one ex2:
//
//   weight = exp2(score * (scale * log2(e)) - shift)        shift = maximum * log2(e)
//
// The FMA's product is exact and the shift is rounded, so the exponents of a row share an error of
// about one ulp of the shift. That cancels in the softmax, until it is large enough to push the
// weights out of range. So a row whose maximum is *huge* first subtracts the tile's largest score,
// which is exact near that score, and shifts only by what the maximum has over it. A warp with no
// such row skips the subtraction. With `exact_shift`, every row counts as huge, and so its largest
// weight is exactly 1.

#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Scratch.h"
#include "dialect/Layout.h"

#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double kLeastFloat = std::numeric_limits<float>::lowest();
/// Up to here the shared error changes weights by less than a third.
constexpr double kHugeMaximum = 0x1p20;
constexpr int64_t kFewScores = 32;

/// This includes a row that has seen nothing, whose maximum is the least float.
Scalar isHuge(Real maximum) { return abs(maximum) > kHugeMaximum; }

Scalar subtractsFirst(Emitter &e, Real maximum) {
  return e.schedule.getExactShift() ? constantBool(e.b, true) : isHuge(maximum);
}

/// No less than 0 or any of `values`. Floats that are not negative are ordered as their bits are,
/// and sm90 takes the maximum of three integers, but of only two floats, in one instruction.
Real boundAbove(Emitter &e, ValueRange values) {
  Scalar bits = constantI32(e.b, 0);
  for (Value value : values)
    bits = max(bits, arith::BitcastOp::create(e.b, e.b.getI32Type(), value).getResult());
  return {e.b, arith::BitcastOp::create(e.b, e.b.getF32Type(), bits)};
}

/// `emitNeeded` if any lane of the warp `needs` it, and else `emitUsual`.
Values emitByWarp(Emitter &e, Scalar needs, function_ref<Values()> emitNeeded,
                  function_ref<Values()> emitUsual) {
  return scf::IfOp::create(
             e.b, e.emitAnyLane(needs),
             [&](OpBuilder &, Location) { scf::YieldOp::create(e.b, emitNeeded()); },
             [&](OpBuilder &, Location) { scf::YieldOp::create(e.b, emitUsual()); })
      .getResults();
}

class SoftmaxStep {
public:
  SoftmaxStep(Emitter &e, SoftmaxStepOp op)
      : e(e), b(e.b), op(op), type(op.getScores().getType()),
        vector(op.getState().getType().getVector()), scores(e.get(op.getScores())),
        // Boosted weights have no room to grow further.
        slack(op.getBoost() == 0 && !e.schedule.getExactShift() ? e.schedule.getLazyRescale() : 0) {
    Real common(b, e.getScalar(op.getScale()));
    Values state = e.get(op.getState());
    DenseMap<int64_t, size_t> indices;
    for (auto [index, row] : llvm::enumerate(getRegisterOffsets(vector.getDistribution()))) {
      indices[row.row] = index;
      rows.push_back({row.row, gatherRow(type, scores, row.row),
                      op.getRowScales() ? common * e.get(op.getRowScales())[index] : common,
                      Real(b, state[index]), Real(b, state[state.size() / 2 + index])});
    }
    for (Offset offset : getRegisterOffsets(type.getDistribution()))
      rowOf.push_back(indices[offset.row]);
  }

  void emit() {
    Values advanced = !isWorthBranching() ? emitAdvance(Maxima::any)
                      : isWorthBounding() ? emitAdvanceIfNeeded()
                                          : emitAdvanceByKind();
    Values next(ArrayRef(advanced).take_front(rows.size()));
    ArrayRef<Value> rescale = ArrayRef(advanced).slice(rows.size(), rows.size());
    ArrayRef<Value> shifts = ArrayRef(advanced).slice(2 * rows.size(), rows.size());
    Values tile(ArrayRef(advanced).take_back(scores.size()));

    emitWeights(tile, shifts);
    for (auto [row, factor] : llvm::zip(rows, rescale))
      next.push_back(fma(row.sum, factor, sumInLane(e, type, tile, row.row)));
    e.set(op.getWeights(), tile);
    e.set(op.getRescale(), rescale);
    e.set(op.getNext(), next);
  }

private:
  enum class Maxima { any, notHuge };

  struct Row {
    int64_t row;
    Values scores;
    Real scale;
    Real maximum;
    Real sum;
  };

  /// Replaces the scores by their weights. The exponentials leave most issue slots free, which the
  /// weights' rounding can fill. But that takes the registers of the lagging MMA's operand, so the
  /// wait for that MMA comes as soon as it has usually finished.
  void emitWeights(MutableArrayRef<Value> tile, ArrayRef<Value> shifts) {
    SmallVector<std::pair<Value, Value>> exponents;
    for (auto [row, shift] : llvm::zip(rows, shifts))
      exponents.emplace_back(row.scale * log2e, -Real(b, shift));
    auto await = dyn_cast<AwaitOp>(op->getNextNode());
    size_t beforeWait = tile.size() * 3 / 8;
    for (size_t index = 0; index < tile.size(); ++index) {
      if (await && index == beforeWait) {
        llvm::copy(e.pin(tile.take_front(index)), tile.begin());
        emitFencedWait(e, await);
        llvm::copy(e.pin(tile.drop_front(index)), tile.drop_front(index).begin());
      }
      auto emitPower =
          std::cmp_less(index % 8, e.schedule.getPolynomialExp()) ? emitPolynomialExp2 : emitExp2;
      auto [scale, shift] = exponents[rowOf[index]];
      tile[index] = emitPower(e, fma(Real(b, tile[index]), scale, shift));
    }
  }

  Scalar exceedsSlack(Real growth) const { return growth > static_cast<double>(slack) * ln2; }

  Real emitMaximum(const Row &row, Real scaled) {
    if (op.getBoost() != 0)
      scaled = (scaled - static_cast<double>(op.getBoost()) * ln2).unless(isHuge(scaled), scaled);
    return slack == 0 ? max(row.maximum, scaled)
                      : row.maximum.unless(exceedsSlack(scaled - row.maximum), scaled);
  }

  /// The rows' new maxima, their factors and their shifts, and then the scores to exponentiate.
  Values emitAdvance(Maxima kind) {
    Values maxima;
    Values factors;
    Values shifts;
    SmallVector<Real> bases;
    Scalar needsBase = constantBool(b, false);
    auto findLargest = [&](const Row &row) -> Value { return findMaximum(e, row.scores, vector); };
    Values ofAllWarps;
    if (isSharedByWarps(vector))
      ofAllWarps =
          reduceColumnGroups(e, op, Reduction::Max, llvm::map_to_vector(rows, findLargest), vector);
    for (auto [index, row] : llvm::enumerate(rows)) {
      Real largest(b, ofAllWarps.empty() ? findLargest(row) : ofAllWarps[index]);
      Real maximum = emitMaximum(row, largest * row.scale);
      Real shift = maximum * log2e;
      Real growth = row.maximum * log2e - shift;
      if (kind == Maxima::any) {
        Scalar huge = subtractsFirst(e, maximum);
        growth = growth.unless(huge, (row.maximum - maximum) * log2e);
        shift = shift.unless(huge, (maximum - largest * row.scale) * log2e);
        bases.push_back(largest.constant(0).unless(huge, max(largest, kLeastFloat)));
        needsBase = needsBase | (huge & (largest > -INFINITY));
      }
      maxima.push_back(maximum);
      factors.push_back(emitExp2(e, growth));
      shifts.push_back(shift);
    }
    Values tile = scores;
    auto subtract = [&] {
      Values less = scores;
      for (auto [score, row] : llvm::zip(less, rowOf))
        score = Real(b, score) - bases[row];
      return less;
    };
    // A first step, and one that the bound has sent here, seldom has a huge row that sees anything.
    if (kind == Maxima::any)
      tile = isWorthBounding() && !isSharedByWarps(vector)
                 ? emitByWarp(e, needsBase, subtract, [&] { return scores; })
                 : subtract();
    return llvm::to_vector(llvm::concat<Value>(maxima, factors, shifts, tile));
  }

  Values emitAdvanceByKind() {
    Scalar mayBeHuge = constantBool(b, false);
    for (const Row &row : rows)
      mayBeHuge = mayBeHuge | isHuge(row.maximum) |
                  (maximumInLane(e, row.scores) * row.scale > kHugeMaximum);
    return emitByWarp(
        e, mayBeHuge, [&] { return emitAdvance(Maxima::any); },
        [&] { return emitAdvance(Maxima::notHuge); });
  }

  /// With `lazy_rescale`, most steps keep every maximum. An upper bound on the scores shows that in
  /// half the instructions and with no exchange between lanes.
  Values emitAdvanceIfNeeded() {
    Scalar isNeeded = constantBool(b, false);
    Values kept;
    for (const Row &row : rows) {
      isNeeded = isNeeded | isHuge(row.maximum) |
                 exceedsSlack(fma(boundAbove(e, row.scores), row.scale, -row.maximum));
      kept.push_back(row.maximum);
    }
    kept.append(rows.size(), constantF32(b, 1));
    for (const Row &row : rows)
      kept.push_back(row.maximum * log2e);
    kept.append(scores);
    return emitByWarp(e, isNeeded, [&] { return emitAdvance(Maxima::any); }, [&] { return kept; });
  }

  /// Whether to skip the subtraction for huge rows by a vote of the warp. That does not pay in the
  /// first step, which runs only once, nor for a few scores unless `lazy_rescale` votes anyway.
  /// Warps that share their rows must all take the same path.
  bool isWorthBranching() {
    return !e.schedule.getExactShift() && !isSharedByWarps(vector) &&
           !op.getState().getDefiningOp<SoftmaxInitOp>() &&
           (e.schedule.getLazyRescale() != 0 || std::ssize(scores) > kFewScores);
  }

  /// Scores that are scaled already come from a score function, which may well keep them far below
  /// 0, and `boundAbove` is never less than 0. Without a three-way maximum, the bound saves too
  /// little.
  bool isWorthBounding() {
    return slack != 0 && e.abilities.hasThreeWayMaximum &&
           !matchPattern(op.getScale(), m_OneFloat());
  }

  Emitter &e;
  ImplicitLocOpBuilder &b;
  SoftmaxStepOp op;
  TileType type;
  TileType vector;
  Values scores;
  int64_t slack;
  SmallVector<Row> rows;
  /// For each score, its place among `rows`.
  SmallVector<size_t> rowOf;
};

} // namespace

void emit(Emitter &e, SoftmaxInitOp op) {
  int64_t rows = countValues(op.getType().getVector().getDistribution().getRegisters());
  Values state(rows, constantF32(e.b, kLeastFloat));
  state.append(rows, constantF32(e.b, 0));
  e.set(op, state);
}

void emit(Emitter &e, SoftmaxStepOp op) { SoftmaxStep(e, op).emit(); }

void emit(Emitter &e, SoftmaxFinishOp op) {
  Values state = e.get(op.getState());
  size_t rows = state.size() / 2;
  TileType vector = op.getState().getType().getVector();
  auto sumRow = [&](Value part) -> Value { return sumLanes(e, Real(e.b, part), vector); };
  Values ofAllWarps;
  if (isSharedByWarps(vector))
    ofAllWarps =
        reduceColumnGroups(e, op, Reduction::Sum,
                           llvm::map_to_vector(ArrayRef(state).drop_front(rows), sumRow), vector);
  Values sums;
  Values logs;
  Values remainders;
  for (size_t row = 0; row < rows; ++row) {
    Real maximum(e.b, state[row]);
    Real sum(e.b, ofAllWarps.empty() ? sumRow(state[rows + row]) : ofAllWarps[row]);
    Real logSum(e.b, emitLog2(e, sum));
    // With the shift's error left in, an LSE could round to less than its row's largest score.
    Real shiftError = fma(maximum, -log2e, maximum * log2e).unless(subtractsFirst(e, maximum), 0.0);
    Real excess = shiftError + logSum;
    Real lse = fma(excess, ln2, maximum);
    sums.push_back(sum.unless(sum.equals(0.0), 1.0));
    logs.push_back(lse);
    remainders.push_back((excess * ln2 - (lse - maximum)).unless(sum.equals(0.0), 0.0));
  }
  e.set(op.getSum(), sums);
  e.set(op.getLse(), logs);
  e.set(op.getRemainder(), remainders);
}

} // namespace kiln::compiler
