#include "compiler/codegen/sm90/SharedOperand.h"

#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

SharedOperand::SharedOperand(Emitter &e, TypedValue<TileType> tile, WindowAttr window,
                             bool isKMajor, Scalar firstBlock)
    : panelBytes(getLocalTile(tile.getType()).getRows() * kPanelBytes), isKMajor(isKMajor),
      version(e.schedule.hasTensorMemory() ? 1 : 0),
      low(e.b, LLVM::PtrToIntOp::create(e.b, e.b.getI32Type(), e.get(tile).front())) {
  Offset first = isKMajor ? getFirst(window) : getFirst(window).transposed();
  firstBytes = first.row * getBlockUnits() * 16 / kMmaRows;
  firstStep = first.column * getElementBytes(tile.getType().getElementType()) / kMmaDepthBytes;
  // Addresses and offsets are in units of 16 bytes. Shared addresses fit the field's 14 bits.
  int64_t leadingOffset = isKMajor ? 1 : panelBytes / 16;
  low = low / 16 % (1 << 14) + firstBlock * getBlockUnits() + (leadingOffset << 16);
}

void SharedOperand::skip(Scalar count) { low = low + count * getBlockUnits() / kMmaRows; }

Value SharedOperand::getDescriptor(int64_t block, int64_t step) const {
  constexpr int64_t stepsPerPanel = kPanelBytes / kMmaDepthBytes;
  constexpr int64_t strideOffset = 8 * kPanelBytes / 16;
  constexpr int64_t swizzle128 = 1;
  step += firstStep;
  int64_t bytes = isKMajor
                      ? step / stepsPerPanel * panelBytes + step % stepsPerPanel * kMmaDepthBytes
                      : step * (kMmaDepthBytes / 2) * kPanelBytes;
  return (low + (block * getBlockUnits() + (firstBytes + bytes) / 16)).toI64() |
         (strideOffset << 32 | version << 46 | swizzle128 << 62);
}

int64_t SharedOperand::getBlockUnits() const {
  return (isKMajor ? kMmaRows * kPanelBytes : panelBytes) / 16;
}

} // namespace kiln::compiler
