// Finds the rows of a `kiln.boxes` view: one at a time, or a box at a time for TMA.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

#include <kiln/boxes.h>

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static Boxes getBoxes(BoxesOp view) { return {Dims(view.getGrid()), Dims(view.getBox())}; }

static Scalar emitHasPoint(Emitter &e, BoxesOp view, const std::vector<Scalar> &point) {
  Scalar rows = e.getExtent(view.getTensor(), view.getType().getRank() - 2);
  return getBoxes(view).has(point, rows) & (point.front() >= 0);
}

Scalar emitViewedRow(Emitter &e, Value tensor, Scalar row) {
  auto view = tensor.getDefiningOp<BoxesOp>();
  if (!view)
    return row;
  std::vector<Scalar> point = getBoxes(view).locate(row);
  return select(emitHasPoint(e, view, point), getBoxes(view).row_of(point), -1);
}

int64_t countRowsTogether(Value tensor, int64_t rows) {
  auto view = tensor.getDefiningOp<BoxesOp>();
  return view ? std::gcd(rows, getBoxes(view).volume()) : rows;
}

std::vector<BoxAxis> getBoxAxes(BoxesOp view, int64_t rows) {
  Boxes boxes = getBoxes(view);
  std::vector<BoxAxis> axes;
  for (int axis = boxes.grid.size() - 1; axis >= 0; --axis) {
    if (boxes.box[axis] == 1)
      continue;
    int64_t size = std::min(boxes.box[axis], rows);
    axes.push_back({boxes.step(axis), axis == 0 ? 0 : boxes.grid[axis], static_cast<int>(size)});
    rows /= size;
  }
  return axes;
}

Values emitBoxCoordinates(Emitter &e, BoxesOp view, ArrayRef<Scalar> indices) {
  Boxes boxes = getBoxes(view);
  std::vector<Scalar> point = boxes.locate(indices.back());
  Scalar inBounds =
      emitInBounds(e, view.getTensor(), indices.drop_back()) & emitHasPoint(e, view, point);

  Values coordinates;
  SmallVector<Scalar> origin(indices);
  origin.back() = constantI32(e.b, 0);
  for (int axis = boxes.grid.size() - 1; axis >= 0; --axis) {
    if (boxes.box[axis] == 1)
      origin.back() = origin.back() + point[axis] * boxes.step(axis);
    else
      coordinates.push_back(point[axis]);
  }
  Scalar elements = constantI64(e.b, 0);
  for (auto [dim, index] : llvm::enumerate(origin))
    elements = elements +
               index.toI64() * e.signature.getStride(view.getTensor(), static_cast<int64_t>(dim));
  Scalar bytes = elements * getElementBytes(view.getType().getElementType());
  coordinates.push_back(select(inBounds, (bytes / cut_strides[0]).toI32(), cut_extent));
  return coordinates;
}

} // namespace kiln::compiler
