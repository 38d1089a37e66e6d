#include "compiler/analysis/Variance.h"

#include "compiler/support/Regions.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Variance join(Variance a, Variance b) {
  if (a == Variance::Uniform || a == b)
    return b;
  return b == Variance::Uniform ? a : Variance::Element;
}

static Variance getVariance(TileType input) {
  if (input.getColumns() == 1)
    return Variance::Row;
  return input.getRows() == 1 ? Variance::Column : Variance::Element;
}

VarianceAnalysis::VarianceAnalysis(MapOp map) {
  for (auto [input, argument] : llvm::zip(map.getInputs(), map.getBody()->getArguments()))
    facts[argument] = {getVariance(cast<TileType>(input.getType())), /*readsInputs=*/true};

  for (Operation &op : map.getBody()->without_terminator()) {
    Facts result;
    if (auto index = dyn_cast<IndexOp>(op))
      result.variance = index.getAxis() == Axis::Row ? Variance::Row : Variance::Column;
    for (Value operand : getInputs(&op)) {
      result.variance = join(result.variance, get(operand));
      result.readsInputs |= readsInputs(operand);
    }
    facts[op.getResult(0)] = result; // A nonlinear op is a term of its own linear form.
    if (result.variance == Variance::Element && !result.readsInputs && followsDiagonals(op))
      result.variance = Variance::Diagonal;
    for (Value value : op.getResults())
      facts[value] = result;
  }
}

std::optional<Offset> VarianceAnalysis::getSlopes(Value value) {
  return value.getType().isInteger() ? getSlopes(linearizer.get(value)) : std::nullopt;
}

std::optional<Offset> VarianceAnalysis::getSlopes(const LinearForm &form) const {
  Offset slopes;
  for (auto [term, coefficient] : form.terms) {
    if (auto index = term.getDefiningOp<IndexOp>())
      (index.getAxis() == Axis::Row ? slopes.row : slopes.column) += coefficient;
    else if (get(term) != Variance::Uniform)
      return std::nullopt;
  }
  return slopes;
}

/// Whether `op` combines a row and a column only through their difference.
bool VarianceAnalysis::followsDiagonals(Operation &op) {
  std::optional<Offset> slopes;
  if (auto comparison = dyn_cast<arith::CmpIOp>(op)) {
    using enum arith::CmpIPredicate;
    if (llvm::is_contained({eq, ne, slt, sle, sgt, sge}, comparison.getPredicate()))
      slopes =
          getSlopes(linearizer.get(op.getOperand(0)).add(linearizer.get(op.getOperand(1)), -1));
  } else {
    slopes = getSlopes(op.getResult(0));
  }
  return slopes && slopes->row == -slopes->column;
}

} // namespace kiln::compiler
