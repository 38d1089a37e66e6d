#include "compiler/analysis/AffineMask.h"

#include "compiler/support/Regions.h"
#include "compiler/support/Scalar.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kiln::compiler {

/// Every clause costs the kernel registers and work per tile; past this a plan is cheaper.
constexpr size_t kMaxClauses = 4;

Literal stripNot(Literal literal) {
  while (auto negation = literal.value.getDefiningOp<arith::XOrIOp>()) {
    if (!matchPattern(negation.getRhs(), m_One()))
      break;
    literal = {negation.getLhs(), !literal.holds};
  }
  return literal;
}

std::optional<Junction> matchJunction(Literal literal) {
  auto [value, holds] = stripNot(literal);
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<arith::AndIOp, arith::OrIOp>(op))
    return std::nullopt;
  return Junction{isa<arith::AndIOp>(op) == holds,
                  {Literal{op->getOperand(0), holds}, Literal{op->getOperand(1), holds}}};
}

AffineMask::AffineMask(Block &predicate, ArrayRef<Value> variables, Quotients quotients)
    : column(predicate.getArgument(1)), variables(variables), quotients(quotients),
      dependent(variables.begin(), variables.end()) {
  predicate.walk([&](Operation *op) {
    if (llvm::any_of(getInputs(op), [&](Value input) { return dependent.contains(input); }))
      dependent.insert_range(op->getResults());
  });
}

std::optional<Clauses> AffineMask::solve(Literal literal) {
  literal = stripNot(literal);
  if (--stepsLeft < 0)
    return std::nullopt;
  if (!dependsOnVariables(literal.value))
    return Clauses{Clause{{literal}, {}}};
  if (std::optional<Junction> junction = matchJunction(literal))
    return combine(junction->isAnd, solve(junction->operands[0]), solve(junction->operands[1]));
  if (auto comparison = literal.value.getDefiningOp<arith::CmpIOp>())
    return solveComparison(comparison, literal.holds);
  return std::nullopt;
}

Clauses AffineMask::cover(Literal literal) {
  const Clauses everything{Clause()};
  std::optional<Junction> junction = matchJunction(literal);
  if (!junction || !dependsOnVariables(literal.value) || --stepsLeft < 0)
    return solve(literal).value_or(everything);
  Clauses lhs = cover(junction->operands[0]);
  Clauses rhs = cover(junction->operands[1]);
  return combine(junction->isAnd, lhs, rhs).value_or(junction->isAnd ? lhs : everything);
}

std::optional<Clauses> AffineMask::solveComparison(arith::CmpIOp comparison, bool holds) {
  // One side may be too large for a form, as an i64 scalar is: emitRange clamps it, which keeps
  // its order against the other side.
  auto isSmall = [&](Value side) { return ranges.get(side).isWithin(kLinearLimit); };
  if (comparison.getLhs().getType().isInteger(1) ||
      llvm::none_of(comparison.getOperands(), isSmall))
    return std::nullopt;

  LinearForm difference = linearizer.get(comparison.getLhs());
  difference.add(linearizer.get(comparison.getRhs()), -1);
  auto limit = [&](int64_t sign, int64_t margin) {
    return solveLimit(LinearForm{{}, margin}.add(difference, sign));
  };
  using enum arith::CmpIPredicate;
  switch (holds ? comparison.getPredicate() : arith::invertPredicate(comparison.getPredicate())) {
  case sle:
    return limit(1, 0);
  case slt:
    return limit(1, 1);
  case sge:
    return limit(-1, 0);
  case sgt:
    return limit(-1, 1);
  case eq:
    return combine(/*isAnd=*/true, limit(1, 0), limit(-1, 0));
  case ne:
    return combine(/*isAnd=*/false, limit(1, 1), limit(-1, 1));
  default:
    return std::nullopt;
  }
}

std::optional<Clauses> AffineMask::solveLimit(LinearForm limit) {
  auto *nonlinear = llvm::find_if(limit.terms, [&](const auto &entry) {
    return dependsOnVariables(entry.first) && !llvm::is_contained(variables, entry.first);
  });
  if (nonlinear == limit.terms.end())
    return Clauses{Clause{{}, {limit}}};

  auto [term, coefficient] = *nonlinear;
  Operation *op = term.getDefiningOp();
  if (auto quotient = dyn_cast<ir::FloorDivOp>(op); quotient && quotients == Quotients::Solved)
    return solveQuotient(limit, quotient);

  // A maximum is small enough if both its operands are, and a minimum if either is.
  auto isSmall = [&](Value operand) { return ranges.get(operand).isWithin(kLinearLimit); };
  if (--stepsLeft < 0 || !isa<arith::MaxSIOp, arith::MinSIOp, math::AbsIOp>(op) ||
      !llvm::all_of(op->getOperands(), isSmall) || std::abs(coefficient) != 1)
    return std::nullopt;
  limit.terms.erase(term);
  LinearForm first = limit;
  first.add(linearizer.get(op->getOperand(0)), coefficient);
  limit.add(linearizer.get(op->getOperands().back()),
            isa<math::AbsIOp>(op) ? -coefficient : coefficient);
  return combine(isa<arith::MinSIOp>(op) == (coefficient < 0), solveLimit(first),
                 solveLimit(limit));
}

/// `x / d + rest <= 0` is `x + d * rest < d`, and `rest - x / d <= 0` is `d * rest - x <= 0`.
std::optional<Clauses> AffineMask::solveQuotient(LinearForm limit, ir::FloorDivOp quotient) {
  int64_t sign = limit.terms.lookup(quotient);
  limit.terms.erase(quotient);
  // The scaled form must stay as far from overflow as any other.
  auto [divisor, most] = ranges.get(quotient.getRhs());
  auto isTooLarge = [&](int64_t number, int64_t bound) {
    return std::abs(number) > bound / divisor;
  };
  if (--stepsLeft < 0 || std::abs(sign) != 1 || divisor < 1 || divisor != most ||
      divisor > kMaxCoefficient || !ranges.get(quotient.getLhs()).isWithin(kLinearLimit) ||
      isTooLarge(limit.constant, kLinearLimit) ||
      llvm::any_of(
          limit.terms,
          [&](const auto &entry) { return isTooLarge(entry.second, kMaxCoefficient); }))
    return std::nullopt;
  LinearForm scaled{{}, sign > 0 ? 1 - divisor : 0};
  return solveLimit(scaled.add(limit, divisor).add(linearizer.get(quotient.getLhs()), sign));
}

std::optional<Clauses> AffineMask::combine(bool isAnd, std::optional<Clauses> lhs,
                                           std::optional<Clauses> rhs) {
  if (!lhs || !rhs)
    return std::nullopt;
  Clauses clauses;
  if (isAnd) {
    for (const Clause &left : *lhs) {
      for (const Clause &right : *rhs) {
        Clause &both = clauses.emplace_back(left);
        both.guards.append(right.guards);
        both.limits.append(right.limits);
      }
    }
  } else {
    clauses = *lhs;
    clauses.append(*rhs);
  }
  return clauses.size() <= kMaxClauses ? std::optional(clauses) : std::nullopt;
}

ColumnRange AffineMask::emitRange(ImplicitLocOpBuilder &b, const Clause &clause, Value end,
                                  function_ref<Value(Value, int64_t)> resolve) {
  Scalar zero = constantI64(b, 0);
  Scalar limitOfAll = clamp(Scalar(b, end).toI64(), 0, ir::kMaxExtent);
  Scalar lower = zero;
  Scalar upper = limitOfAll;
  for (const Literal &guard : clause.guards) {
    Scalar holds(b, resolve(guard.value, 0));
    upper = select(guard.holds ? holds : !holds, upper, zero);
  }
  for (const LinearForm &limit : clause.limits) {
    // The limit is `slope * k + rest <= 0`.
    int64_t slope = limit.terms.lookup(column);
    Scalar rest = constantI64(b, limit.constant);
    for (auto [term, coefficient] : limit.terms) {
      if (term == column)
        continue;
      Scalar value = Scalar(b, resolve(term, coefficient)).toI64();
      if (!ranges.get(term).isWithin(kLinearLimit))
        value = clamp(value, -2 * kLinearLimit, 2 * kLinearLimit);
      rest = coefficient == -1 ? rest - value : rest + value * coefficient;
    }
    if (slope > 0)
      upper = min(upper, floorDiv(zero - rest, slope) + 1);
    else if (slope < 0)
      lower = max(lower, floorDiv(rest + (-slope - 1), -slope));
    else
      upper = select(rest <= 0, upper, zero);
  }
  return {min(lower, limitOfAll).toI32(), max(upper, 0).toI32()};
}

} // namespace kiln::compiler
