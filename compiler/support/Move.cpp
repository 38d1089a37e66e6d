#include "compiler/support/Move.h"

#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

Overlap findOverlap(DistributedAttr layout, Offset offset, WindowAttr window) {
  Offset farthest = offset + getLastOrigin(layout);
  Offset last = window.getEnd() - Offset{1, 1};
  if (!window.getFirst().isWithin(farthest) || !offset.isWithin(last))
    return Overlap::None;
  return window.getFirst().isWithin(offset) && farthest.isWithin(last) ? Overlap::All
                                                                       : Overlap::Some;
}

std::optional<Move> Move::of(Operation *op) {
  if (auto insert = dyn_cast<InsertOp>(op))
    return Move{insert.getTile().getType(),
                WindowAttr::get(op->getContext(), insert.getWindow().getSize()), insert.getType(),
                insert.getWindow()};
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice)
    return std::nullopt;
  Offset size = slice.getWindow().getSize();
  return Move{slice.getTile().getType(), slice.getWindow(), slice.getType(),
              WindowAttr::get(op->getContext(), slice.getTransposed() ? size.transposed() : size),
              slice.getTransposed()};
}

Offset Move::findSource(Offset position) const {
  Offset within = position - to.getFirst();
  return from.getFirst() + (transposes ? within.transposed() : within);
}

bool Move::staysInThreads() const {
  DistributedAttr before = source.getDistribution();
  DistributedAttr after = result.getDistribution();
  if (transposes || listOffsets(before.getLanes()) != listOffsets(after.getLanes()) ||
      listOffsets(before.getWarps()) != listOffsets(after.getWarps()))
    return false;
  SmallVector<Offset> held = getRegisterOffsets(before);
  return llvm::all_of(getRegisterOffsets(after), [&](Offset offset) {
    return findOverlap(after, offset, to) == Overlap::None ||
           llvm::is_contained(held, findSource(offset));
  });
}

} // namespace kiln::compiler
