#pragma once

#include "compiler/codegen/Emitter.h"

namespace kiln::compiler {

/// An operand of wgmma or tcgen05 in a swizzled tile. It is *K-major* if the summed dimension is
/// the tile's contiguous one, and *MN-major* if it is the other.
class SharedOperand {
public:
  SharedOperand(Emitter &e, mlir::TypedValue<ir::TileType> tile, ir::WindowAttr window,
                bool isKMajor, Scalar firstBlock);

  /// Moves on by some rows or columns of the product: a multiple of 8 if K-major, and else of 64.
  void skip(Scalar count);

  /// The descriptor of step `step` of the sum, from the `block`-th 64 rows of the product.
  mlir::Value getDescriptor(int64_t block, int64_t step) const;

private:
  /// The step between blocks of 64 rows of the product. An MN-major tile has a panel for each.
  int64_t getBlockUnits() const;

  int64_t panelBytes;
  bool isKMajor;
  int64_t version;
  /// From the start of the tile to that of the window, in bytes along the product and steps of the
  /// sum.
  int64_t firstBytes;
  int64_t firstStep;
  Scalar low;
};

} // namespace kiln::compiler
