#pragma once

// An `arith` or `math` op carries its trace::Precision as an attribute. Without one it is fast.

#include "dsl/precision.h"

#include "mlir/IR/Builders.h"

namespace kiln::compiler {

using trace::Precision;

constexpr llvm::StringLiteral kAccurateAttribute = "kiln.accurate";
constexpr llvm::StringLiteral kExactAttribute = "kiln.exact";

inline Precision getPrecision(mlir::Operation *op) {
  return op->hasAttr(kExactAttribute)      ? Precision::exact
         : op->hasAttr(kAccurateAttribute) ? Precision::accurate
                                           : Precision::fast;
}

inline void setPrecision(mlir::Operation *op, Precision precision) {
  if (precision != Precision::fast)
    op->setAttr(precision == Precision::exact ? kExactAttribute : kAccurateAttribute,
                mlir::UnitAttr::get(op->getContext()));
}

} // namespace kiln::compiler
