// Sums and maxima of rows: first within each thread, and then over the lanes that share a row.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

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

SmallVector<Real> gatherRow(Emitter &e, TileType type, ValueRange elements, int64_t row) {
  SmallVector<Real> values;
  for (auto [offset, value] : llvm::zip(getRegisterOffsets(type.getDistribution()), elements))
    if (offset.row == row)
      values.emplace_back(e.b, value);
  return values;
}

/// Lanes hold copies of a tile only if it is a vector.
Real sumInLane(Emitter &e, TileType type, ValueRange elements, int64_t row) {
  Scalar isCopy = !isFirstCopy(e.getLane(), type.getDistribution().getLanes());
  return reduceRegisters(gatherRow(e, type, elements, row), add).unless(isCopy, 0.0);
}

Real sumLanes(Emitter &e, Real part, TileType vector) { return reduceLanes(e, part, vector, add); }

Real maximumInLane(ArrayRef<Real> row) { return reduceRegisters(row, larger); }

Real findMaximum(Emitter &e, ArrayRef<Real> row, TileType vector) {
  return reduceLanes(e, maximumInLane(row), vector, larger);
}

void emit(Emitter &e, ReduceOp op) {
  TileType type = op.getTile().getType();
  TileType vector = op.getType();
  Values elements = e.get(op.getTile());
  Values results;
  for (Offset row : getRegisterOffsets(vector.getDistribution()))
    results.push_back(op.getKind() == Reduction::Sum
                          ? sumLanes(e, sumInLane(e, type, elements, row.row), vector)
                          : findMaximum(e, gatherRow(e, type, elements, row.row), vector));
  e.set(op, results);
}

} // namespace kiln::compiler
