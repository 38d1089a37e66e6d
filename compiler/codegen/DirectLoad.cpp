// Loads a tile straight into registers, one element at a time.

#include "compiler/codegen/Lowerings.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

void emit(Emitter &e, DirectLoadOp op) {
  if (op.getOrdered())
    emitSyncConsumers(e);
  TypedValue<GlobalType> tensor = getViewed(op.getTensor());
  auto cut = op.getTensor().getDefiningOp<CutOp>();
  DistributedAttr layout = op.getType().getDistribution();
  Type element = op.getType().getElementType();
  Value zero = arith::ConstantOp::create(e.b, e.b.getZeroAttr(getStoredType(element)));
  auto [threadRow, threadColumn] = e.getThreadOrigin(layout);

  Values elements;
  for (Offset offset : getRegisterOffsets(layout)) {
    SmallVector<Scalar> indices =
        llvm::map_to_vector(op.getOffsets(), [&](Value index) { return e.getScalar(index); });
    Scalar &row = indices[indices.size() - 2];
    row = emitViewedRow(e, op.getTensor(), row + threadRow + offset.row);
    indices.back() = indices.back() + threadColumn + offset.column;
    Scalar exists = emitInBounds(e, tensor, indices);
    exists = exists & emitIsWithin(e, layout, offset, op.getWindowAttr());
    if (cut)
      exists = exists & (row < e.getScalar(cut.getEnd()));

    Value address = emitAddress(e, tensor, indices);
    auto load = scf::IfOp::create(
        e.b, exists,
        [&](OpBuilder &, Location) {
          scf::YieldOp::create(e.b, LLVM::LoadOp::create(e.b, zero.getType(), address).getResult());
        },
        [&](OpBuilder &, Location) { scf::YieldOp::create(e.b, zero); });
    elements.push_back(emitFromStored(e, load.getResult(0), element));
  }
  e.emitReconverge();
  e.setElements(op, elements);
}

} // namespace kiln::compiler
