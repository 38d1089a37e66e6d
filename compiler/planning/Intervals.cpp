#include "compiler/planning/Intervals.h"

#include "compiler/planning/Simt.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Interval hull(Interval x, Interval y) {
  if (Value(x.low).getType().isInteger(1))
    return {x.low & y.low, x.high | y.high};
  return {min(x.low, y.low), max(x.high, y.high)};
}

namespace {

class Evaluator {
public:
  Evaluator(ImplicitLocOpBuilder &b, const MaskFunction &mask, IRMapping item)
      : b(b), mask(mask), item(std::move(item)) {}

  void assume(ArrayRef<Value> roots, const Intervals &intervals) {
    for (auto [root, interval] : llvm::zip_equal(roots, intervals))
      known.try_emplace(root, bounded(interval));
  }

  Interval get(Value value) { return evaluate(value).interval; }

private:
  /// A float has no bounds: its `low` is its value if `isSingle`, and meaningless otherwise.
  struct Estimate {
    Interval interval;
    Scalar isSingle;
  };

  static Estimate bounded(Interval interval) {
    return {interval, interval.low.equals(interval.high)};
  }

  Estimate evaluate(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    Estimate estimate = evaluateOnce(value);
    known.try_emplace(value, estimate);
    return estimate;
  }

  Estimate evaluateOnce(Value value) {
    if (mask.isUniform(value)) {
      Scalar single(b, mask.emit(b, value, item));
      return {{single, single}, constantBool(b, true)};
    }
    if (const Union *terms = mask.getUnions().find(value))
      return bounded(evaluateUnion(*terms));
    Operation *op = value.getDefiningOp();
    std::optional<Interval> interval = value.getType().isInteger() ? applyRule(op) : std::nullopt;
    return interval ? bounded(*interval) : evaluateSingle(op);
  }

  Interval evaluateUnion(const Union &terms) {
    Scalar none = constantBool(b, false);
    State last = emitWhile(
        {constantI32(b, 0), none, none}, [&](const State &state) { return state[0] < terms.count; },
        [&](const State &state) {
          Evaluator inside = *this; // What it emits is not visible after the loop.
          inside.item.map(terms.index, Value(state[0]));
          Interval term = inside.get(terms.term);
          return State{state[0] + 1, state[1] | term.low, state[2] | term.high};
        });
    return {last[1], last[2]};
  }

  Estimate evaluateSingle(Operation *op) {
    IRMapping operands;
    Scalar isSingle = constantBool(b, true);
    for (Value operand : op->getOperands()) {
      Estimate estimate = evaluate(operand);
      operands.map(operand, Value(estimate.interval.low));
      isSingle = isSingle & estimate.isSingle;
    }
    Scalar single(b, b.clone(*op, operands)->getResult(0));
    Value result = op->getResult(0);
    if (!result.getType().isInteger())
      return {{single, single}, isSingle};
    Bounds bounds = result.getType().isInteger(1) ? Bounds{0, 1} : ranges.get(result);
    return {{select(isSingle, single, bounds.min), select(isSingle, single, bounds.max)}, isSingle};
  }

  std::optional<Interval> applyRule(Operation *op) {
    if (auto choice = dyn_cast<arith::SelectOp>(op))
      return choose(get(choice.getCondition()), get(choice.getTrueValue()),
                    get(choice.getFalseValue()));
    if (auto search = dyn_cast<ContainsOp>(op))
      return searchList(search);
    if (isa<LookupOp>(op) ||
        !llvm::all_of(op->getOperandTypes(), [](Type type) { return type.isInteger(); }))
      return std::nullopt;
    Interval x = get(op->getOperands().front());
    Interval y = get(op->getOperands().back());
    return op->getOperand(0).getType().isInteger(1) ? applyBooleanRule(op, x, y)
                                                    : applyIntegerRule(op, x, y);
  }

  /// One list is searched for the whole range of values at once.
  Interval searchList(ContainsOp search) {
    Scalar isOneList = constantBool(b, true);
    SmallVector<Value> indices;
    for (Value index : search.getIndices()) {
      isOneList = isOneList & evaluate(index).isSingle;
      indices.push_back(get(index).low);
    }
    Estimate low = evaluate(search.getLow());
    Estimate high = evaluate(search.getHigh());
    Scalar found(b, ContainsOp::create(b, b.getI1Type(), get(search.getTable()).low, indices,
                                       low.interval.low, high.interval.high));
    return {isOneList & low.isSingle & high.isSingle & found, (!isOneList) | found};
  }

  static Interval choose(Interval condition, Interval x, Interval y) {
    auto pick = [](Scalar when, Interval a, Interval b) {
      return Interval{select(when, a.low, b.low), select(when, a.high, b.high)};
    };
    return pick(condition.low, x, pick(condition.high, hull(x, y), y));
  }

  static Interval negate(Interval truth) { return {!truth.high, !truth.low}; }

  static std::optional<Interval> applyBooleanRule(Operation *op, Interval x, Interval y) {
    Type type = op->getResult(0).getType();
    if (isa<arith::AndIOp>(op))
      return Interval{x.low & y.low, x.high & y.high};
    if (isa<arith::OrIOp>(op))
      return Interval{x.low | y.low, x.high | y.high};
    if (isa<arith::XOrIOp>(op))
      return choose(y, negate(x), x);
    if (isa<arith::ExtUIOp>(op))
      return Interval{x.low.to(type), x.high.to(type)};
    return std::nullopt;
  }

  static std::optional<Interval> compare(arith::CmpIPredicate predicate, Interval x, Interval y) {
    auto less = [](Interval a, Interval b) { return Interval{a.high < b.low, a.low < b.high}; };
    using enum arith::CmpIPredicate;
    switch (predicate) {
    case slt:
      return less(x, y);
    case sgt:
      return less(y, x);
    case ne:
      return Interval{less(x, y).low | less(y, x).low, less(x, y).high | less(y, x).high};
    case sge:
    case sle:
    case eq:
      return negate(*compare(arith::invertPredicate(predicate), x, y));
    default:
      return std::nullopt;
    }
  }

  /// Whether `combine` of any two ends of the operands' static ranges fits the result.
  bool cannotWrap(Operation *op, function_ref<APInt(const APInt &, const APInt &)> combine) {
    Bounds x = ranges.get(op->getOperands().front());
    Bounds y = ranges.get(op->getOperands().back());
    unsigned bits = op->getResult(0).getType().getIntOrFloatBitWidth();
    for (int64_t lhs : {x.min, x.max})
      for (int64_t rhs : {y.min, y.max})
        if (!combine(APInt(128, lhs, /*isSigned=*/true), APInt(128, rhs, /*isSigned=*/true))
                 .isSignedIntN(bits))
          return false;
    return true;
  }

  std::optional<Interval> applyIntegerRule(Operation *op, Interval x, Interval y) {
    Type type = op->getResult(0).getType();
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      return compare(comparison.getPredicate(), x, y);
    if (isa<arith::MinSIOp>(op))
      return Interval{min(x.low, y.low), min(x.high, y.high)};
    if (isa<arith::MaxSIOp>(op))
      return Interval{max(x.low, y.low), max(x.high, y.high)};
    if (isa<arith::ExtSIOp>(op))
      return Interval{x.low.to(type), x.high.to(type)};
    if (isa<arith::TruncIOp>(op) && !type.isInteger(1)) {
      auto fits = [&](Scalar end) { return end.to(type).to(Value(end).getType()).equals(end); };
      Scalar keepsAll = fits(x.low) & fits(x.high);
      return choose({keepsAll, keepsAll}, {x.low.to(type), x.high.to(type)},
                    evaluateSingle(op).interval);
    }
    if (isa<arith::AddIOp>(op) && cannotWrap(op, std::plus<APInt>()))
      return Interval{x.low + y.low, x.high + y.high};
    if (isa<arith::SubIOp>(op) && cannotWrap(op, std::minus<APInt>()))
      return Interval{x.low - y.high, x.high - y.low};
    if (isa<arith::MulIOp>(op) && cannotWrap(op, std::multiplies<APInt>())) {
      auto times = [&](Scalar factor) {
        return hull({x.low * factor, x.low * factor}, {x.high * factor, x.high * factor});
      };
      return hull(times(y.low), times(y.high));
    }
    if (isa<math::AbsIOp>(op) && cannotWrap(op, [](const APInt &a, const APInt &) { return -a; })) {
      Scalar zero = x.low.constant(0);
      return Interval{max(max(x.low, zero - x.high), 0), max(x.high, zero - x.low)};
    }
    if (isa<FloorDivOp, FloorModOp>(op))
      return divide(op, x, y);
    return std::nullopt;
  }

  /// By one positive divisor the quotient rises with x, and so does the remainder until it wraps.
  Interval divide(Operation *op, Interval x, Interval y) {
    Scalar applies = y.low.equals(y.high) & (y.low > 0);
    Interval result{floorDiv(x.low, y.low), floorDiv(x.high, y.low)};
    if (isa<FloorModOp>(op)) {
      Scalar staysWhole = result.low.equals(result.high);
      result = {select(staysWhole, x.low - result.low * y.low, 0),
                select(staysWhole, x.high - result.low * y.low, y.low - 1)};
    }
    return choose({applies, applies}, result, evaluateSingle(op).interval);
  }

  ImplicitLocOpBuilder &b;
  const MaskFunction &mask;
  IRMapping item;
  IntegerRanges ranges;
  DenseMap<Value, Estimate> known;
};

} // namespace

Interval emitMaskInterval(ImplicitLocOpBuilder &b, const MaskFunction &mask, const IRMapping &item,
                          const Intervals &rowRoots, const Intervals &columnRoots) {
  Evaluator evaluator(b, mask, item);
  evaluator.assume(mask.getRowRoots(), rowRoots);
  evaluator.assume(mask.getColumnRoots(), columnRoots);
  return evaluator.get(mask.getResult());
}

} // namespace kiln::compiler
