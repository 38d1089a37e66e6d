// Row reductions, and the online softmax. Its maximum is kept scaled and in powers of two, so that
// a weight costs one FMA and one ex2. A row's sum stays spread over its lanes until the end.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Real.h"
#include "dialect/Layout.h"

#include <numbers>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using CombineFn = function_ref<Real(Real, Real)>;

static Real add(Real a, Real b) { return a + b; }
static Real larger(Real a, Real b) { return max(a, b); }

/// Two chains, so that a warp with two rows always has an instruction ready.
static Real reduceRegisters(ArrayRef<Real> values, CombineFn combine) {
  SmallVector<Real, 2> chains(values.take_front(2));
  for (size_t index = 2; index < values.size(); ++index)
    chains[index % 2] = combine(chains[index % 2], values[index]);
  return chains.size() == 2 ? combine(chains[0], chains[1]) : chains[0];
}

/// Combines the lanes that share a row, which are those that hold copies of a column vector.
static Real reduceLanes(Emitter &e, Real value, TileType vector, CombineFn combine) {
  int64_t weight = 1;
  for (const Digit &digit : vector.getDistribution().getLanes()) {
    if (digit.stride == Offset{})
      for (int64_t bit = weight; bit < weight * digit.extent; bit *= 2)
        value = combine(value, Real(e.b, e.emitButterfly(value, bit)));
    weight *= digit.extent;
  }
  return value;
}

static SmallVector<Real> gatherRow(Emitter &e, TileType type, ValueRange elements, int64_t row) {
  SmallVector<Real> values;
  for (auto [offset, value] : llvm::zip(getRegisterOffsets(type.getDistribution()), elements))
    if (offset.row == row)
      values.emplace_back(e.b, value);
  return values;
}

/// This lane's part of a row's sum. Lanes hold copies of a tile only if it is a vector.
static Real sumInLane(Emitter &e, TileType type, ValueRange elements, int64_t row) {
  Scalar isCopy = !isFirstCopy(e.getLane(), type.getDistribution().getLanes());
  return reduceRegisters(gatherRow(e, type, elements, row), add).unless(isCopy, 0.0);
}

void emit(Emitter &e, ReduceOp op) {
  TileType type = op.getTile().getType();
  Values elements = e.get(op.getTile());
  bool sums = op.getKind() == Reduction::Sum;
  Values results;
  for (Offset row : getRegisterOffsets(op.getType().getDistribution())) {
    Real part = sums ? sumInLane(e, type, elements, row.row)
                     : reduceRegisters(gatherRow(e, type, elements, row.row), larger);
    results.push_back(reduceLanes(e, part, op.getType(), sums ? add : larger));
  }
  e.set(op, results);
}

void emit(Emitter &e, SoftmaxInitOp op) {
  int64_t rows = countValues(op.getType().getVector().getDistribution().getRegisters());
  Values state(rows, constantF32(e.b, -std::numeric_limits<float>::infinity()));
  state.append(rows, constantF32(e.b, 0));
  e.set(op, state);
}

/// No less than 0 or any of `values`. Floats that are not negative are ordered as their bits are,
/// and sm90 takes the maximum of three integers, but of only two floats, in one instruction.
static Real boundAbove(Emitter &e, ArrayRef<Real> values) {
  Scalar bits = constantI32(e.b, 0);
  for (Real value : values)
    bits = max(bits, arith::BitcastOp::create(e.b, e.b.getI32Type(), value).getResult());
  return {e.b, arith::BitcastOp::create(e.b, e.b.getF32Type(), bits)};
}

namespace {

class SoftmaxStep {
public:
  SoftmaxStep(Emitter &e, SoftmaxStepOp op)
      : e(e), b(e.b), op(op), vector(op.getState().getType().getVector()),
        // Boosted weights have no room to grow further.
        slack(op.getBoost() == 0 ? e.schedule.getLazyRescale() : 0) {
    Real common = Real(b, e.getScalar(op.getScale())) * std::numbers::log2e;
    Values state = e.get(op.getState());
    for (auto [index, row] : llvm::enumerate(getRegisterOffsets(vector.getDistribution())))
      rows.push_back({row.row, gather(e.get(op.getScores()), row.row),
                      op.getRowScales() ? common * e.get(op.getRowScales())[index] : common,
                      Real(b, state[index]), Real(b, state[state.size() / 2 + index])});
  }

  void emit() {
    Values advanced = isWorthBounding() ? emitAdvanceIfNeeded() : emitAdvance();
    ArrayRef<Value> rescale = ArrayRef(advanced).take_back(rows.size());
    Values next(ArrayRef(advanced).take_front(rows.size()));

    DenseMap<int64_t, std::pair<Value, Value>> exponents;
    for (auto [row, maximum] : llvm::zip(rows, next))
      exponents[row.row] = {row.scale, -getShift(Real(b, maximum))};
    Values tile = e.get(op.getScores());
    for (auto [index, offset, value] :
         llvm::enumerate(getRegisterOffsets(op.getScores().getType().getDistribution()), tile)) {
      auto emitPower =
          std::cmp_less(index % 8, e.schedule.getPolynomialExp()) ? emitPolynomialExp2 : emitExp2;
      auto [scale, shift] = exponents[offset.row];
      value = emitPower(e, fma(Real(b, value), scale, shift));
    }

    for (auto [row, factor] : llvm::zip(rows, rescale))
      next.push_back(fma(row.sum, factor, sumInLane(e, op.getScores().getType(), tile, row.row)));
    e.set(op.getWeights(), tile);
    e.set(op.getRescale(), rescale);
    e.set(op.getNext(), next);
  }

private:
  struct Row {
    int64_t row;
    SmallVector<Real> scores;
    Real scale;
    Real maximum;
    Real sum;
  };

  SmallVector<Real> gather(ValueRange tile, int64_t row) {
    return gatherRow(e, op.getScores().getType(), tile, row);
  }

  static Real getShift(Real maximum) { return maximum.unless(maximum.equals(-kInfinity), 0.0); }

  /// Rounded up, the maximum is no less than any exact product in an exponent, so no weight can
  /// overflow however large the scores are.
  Real scaleUp(Real score, const Row &row) {
    Real scaled(b, e.emitIntrinsic("llvm.nvvm.mul.rp.f", b.getF32Type(), {score, row.scale}));
    return op.getBoost() == 0 ? scaled : scaled - static_cast<double>(op.getBoost());
  }

  Scalar outgrows(Real scaled, const Row &row) const {
    return scaled > row.maximum + static_cast<double>(slack);
  }

  /// Each row's new maximum, and then each row's factor.
  Values emitAdvance() {
    Values maxima;
    Values factors;
    for (const Row &row : rows) {
      Real scaled =
          scaleUp(reduceLanes(e, reduceRegisters(row.scores, larger), vector, larger), row);
      Real maximum =
          slack == 0 ? max(row.maximum, scaled) : row.maximum.unless(outgrows(scaled, row), scaled);
      maxima.push_back(maximum);
      factors.push_back(emitExp2(e, row.maximum - getShift(maximum)));
    }
    maxima.append(factors);
    return maxima;
  }

  /// Most steps of a lazy softmax keep every maximum, which a bound shows in half the instructions
  /// and with no exchange between lanes.
  Values emitAdvanceIfNeeded() {
    Scalar mayGrow = constantBool(b, false);
    Values kept;
    for (const Row &row : rows) {
      mayGrow = mayGrow | outgrows(scaleUp(boundAbove(e, row.scores), row), row);
      kept.push_back(row.maximum);
    }
    kept.append(rows.size(), constantF32(b, 1));
    return scf::IfOp::create(
               b, e.emitAnyLane(mayGrow),
               [&](OpBuilder &, Location) { scf::YieldOp::create(b, emitAdvance()); },
               [&](OpBuilder &, Location) { scf::YieldOp::create(b, kept); })
        .getResults();
  }

  /// Scores that are scaled already come from a score function, which may well keep them far below
  /// 0, the least bound. Without a three-way maximum, the bound saves too little.
  bool isWorthBounding() {
    return slack != 0 && e.schedule.hasProducer() && !matchPattern(op.getScale(), m_OneFloat()) &&
           !op.getState().getDefiningOp<SoftmaxInitOp>();
  }

  Emitter &e;
  ImplicitLocOpBuilder &b;
  SoftmaxStepOp op;
  TileType vector;
  int64_t slack;
  SmallVector<Row> rows;
};

} // namespace

void emit(Emitter &e, SoftmaxStepOp op) { SoftmaxStep(e, op).emit(); }

void emit(Emitter &e, SoftmaxFinishOp op) {
  Values state = e.get(op.getState());
  size_t rows = state.size() / 2;
  Values sums;
  Values logs;
  for (size_t row = 0; row < rows; ++row) {
    Real sum =
        reduceLanes(e, Real(e.b, state[rows + row]), op.getState().getType().getVector(), add);
    sums.push_back(sum.unless(sum.equals(0.0), 1.0));
    logs.push_back((Real(e.b, state[row]) + emitLog2(e, sum)) * std::numbers::ln2);
  }
  e.set(op.getSum(), sums);
  e.set(op.getLse(), logs);
}

} // namespace kiln::compiler
