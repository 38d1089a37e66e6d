// With `fold_divisions`, takes out of each division by a constant in a map what is the same all
// over the tile. For a tile of 64 columns j that starts at `first`, which is a multiple of 64:
//
//   (first + j) / 128      is   first / 128
//   (first + j) % 128      is   first % 128 + j
//   (first + j) / 8 % 8    is   j / 8
//
// So a map of blocks is read once for each row, and not for each pair. And where a tile is a box of
// a grid, each coordinate that a mask takes from a position becomes the box's corner plus a few
// bits of j.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/LinearForm.h"
#include "compiler/support/Scalar.h"
#include "compiler/transforms/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

#define GEN_PASS_DEF_FOLDDIVISIONS
#include "compiler/transforms/Passes.h.inc"

namespace {

struct Division {
  int64_t divisor;
  bool givesRemainder;
};

/// A shift and a mask of low bits are divisions too.
std::optional<Division> matchDivision(Operation *op) {
  if (!isa<FloorDivOp, FloorModOp, arith::ShRSIOp, arith::AndIOp>(op) ||
      !op->getResult(0).getType().isInteger(64))
    return std::nullopt;
  int64_t number = getConstantIntValue(op->getOperand(1)).value_or(0);
  if (number < 1 || number > kMaxExtent)
    return std::nullopt;
  if (isa<arith::ShRSIOp>(op))
    return number < 30 ? std::optional(Division{int64_t{1} << number, false}) : std::nullopt;
  if (isa<arith::AndIOp>(op))
    return llvm::isMask_64(number) ? std::optional(Division{number + 1, true}) : std::nullopt;
  return Division{number, isa<FloorModOp>(op)};
}

class DivisionFolder {
public:
  explicit DivisionFolder(KernelOp kernel) : b(kernel.getLoc(), kernel.getContext()) {}

  /// Leaves `op` in place, since the analyses remember it.
  void fold(Operation *op, Division division) {
    auto [divisor, givesRemainder] = division;
    LinearForm dividend = linearizer.get(op->getOperand(0));
    // The dividend is `whole`, a multiple of the divisor, plus `coarse` and `fine`.
    auto [whole, rest] = partition(dividend, divisor);
    auto [coarse, fine] = separateFine(rest, divisor);
    if (whole.terms.empty() && fine.terms.empty())
      return;

    b.setLoc(op->getLoc());
    b.setInsertionPoint(op);
    Scalar left = emitQuotient(coarse, 1);
    Scalar result = givesRemainder ? emitQuotient(fine, 1) +
                                         b.createOrFold<FloorModOp>(left, left.constant(divisor))
                                   : emitQuotient(whole, divisor) + floorDiv(left, divisor);
    op->getResult(0).replaceAllUsesWith(result);
  }

private:
  /// What a term of a form is provably a multiple of, among the factors of `divisor`.
  int64_t findFactor(Value term, int64_t coefficient, int64_t divisor) {
    return std::gcd(coefficient * alignments.get(term), divisor);
  }

  /// The part of a form that is a multiple of `unit`, and the rest.
  std::pair<LinearForm, LinearForm> partition(const LinearForm &form, int64_t unit) {
    int64_t excess = llvm::mod(form.constant, unit);
    LinearForm multiple{{}, form.constant - excess};
    LinearForm rest{{}, excess};
    for (auto [term, coefficient] : form.terms)
      (findFactor(term, coefficient, unit) == unit ? multiple : rest).terms[term] = coefficient;
    return {multiple, rest};
  }

  /// Splits a form into a multiple of some factor of `divisor`, and a part that stays below that
  /// factor, and so never changes the quotient.
  std::pair<LinearForm, LinearForm> separateFine(const LinearForm &form, int64_t divisor) {
    SmallVector<int64_t> units{divisor};
    for (auto [term, coefficient] : form.terms)
      units.push_back(findFactor(term, coefficient, divisor));
    llvm::sort(units, std::greater());
    for (int64_t unit : units) {
      auto [coarse, fine] = partition(form, unit);
      if (staysBelow(fine, unit))
        return {coarse, fine};
    }
    return {form, {}};
  }

  bool staysBelow(const LinearForm &form, int64_t limit) {
    int64_t most = form.constant;
    for (auto [term, coefficient] : form.terms) {
      Bounds bounds = ranges.get(term);
      if (coefficient < 0 || bounds.min < 0 || bounds.max > kLinearLimit || most >= limit)
        return false;
      most += coefficient * (bounds.max - bounds.max % alignments.get(term));
    }
    return most < limit;
  }

  /// Each term must be a multiple of `divisor`.
  Scalar emitQuotient(const LinearForm &form, int64_t divisor) {
    Scalar sum = constantI64(b, form.constant / divisor);
    for (auto [term, coefficient] : form.terms) {
      int64_t common = std::gcd(coefficient, divisor);
      sum = sum + floorDiv(Scalar(b, term).toI64(), divisor / common) * (coefficient / common);
    }
    return sum;
  }

  ImplicitLocOpBuilder b;
  IntegerRanges ranges;
  Linearizer linearizer{ranges};
  Alignments alignments;
};

struct FoldDivisions : impl::FoldDivisionsBase<FoldDivisions> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getSchedule().getFoldDivisions() == 0)
      return;
    DivisionFolder folder(kernel);
    kernel.walk([&](Operation *op) {
      if (std::optional<Division> division = matchDivision(op);
          division && isa<MapOp>(op->getParentOp()))
        folder.fold(op, *division);
    });
  }
};

} // namespace
} // namespace kiln::compiler
