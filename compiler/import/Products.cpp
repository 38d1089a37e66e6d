// The sm100 target also serves sm_103, whose tcgen05 multiplies no integers. So there an i8 product
// runs in f16. That is exact: a tile sums at most 2^10 products, each at most 2^14, and f32 holds
// every whole number up to 2^24.

#include "compiler/import/Products.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static Value createMma(ImplicitLocOpBuilder &b, Type type, Value lhs, Value rhs, Value addend) {
  return MmaOp::create(b, type, lhs, rhs, addend, /*transpose_lhs=*/false, /*transpose_rhs=*/false,
                       /*lhs_window=*/nullptr, /*rhs_window=*/nullptr);
}

template <typename Cast>
static Value convertElements(ImplicitLocOpBuilder &b, Value tile, Type element) {
  TileType type = getTileType(tile).withElement(element);
  // A transpose that comes last is free for an MMA.
  if (auto transpose = tile.getDefiningOp<TransposeOp>())
    return TransposeOp::create(b, type, convertElements<Cast>(b, transpose.getTile(), element));
  return MapOp::create(b, type, ValueRange(tile), [&](OpBuilder &, ValueRange x) -> Value {
    return Cast::create(b, element, x[0]);
  });
}

Value importProduct(ImplicitLocOpBuilder &b, Multiplier multiplier, TileType type, Value lhs,
                    Value rhs, Value addend) {
  if (multiplier != Multiplier::Tcgen05 || !type.getElementType().isInteger())
    return createMma(b, type, lhs, rhs, addend);

  lhs = convertElements<arith::SIToFPOp>(b, lhs, b.getF16Type());
  rhs = convertElements<arith::SIToFPOp>(b, rhs, b.getF16Type());
  Value product = convertElements<arith::FPToSIOp>(
      b, createMma(b, type.withElement(b.getF32Type()), lhs, rhs, nullptr), b.getI32Type());
  if (!addend)
    return product;
  return MapOp::create(b, type, ValueRange{product, addend},
                       [&](OpBuilder &, ValueRange terms) -> Value {
                         return arith::AddIOp::create(b, terms[0], terms[1]);
                       });
}

} // namespace kiln::compiler
