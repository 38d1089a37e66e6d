#pragma once

#include "dsl/node.h"

#include "mlir/IR/Builders.h"

namespace kiln::compiler {

mlir::Type importDType(mlir::Builder &b, DType dtype);

/// `type` is i1, i64, f32 or f64.
mlir::Value importNumber(mlir::ImplicitLocOpBuilder &b, const trace::Number &number,
                         mlir::Type type);

mlir::Value importScalarOp(mlir::ImplicitLocOpBuilder &b, const trace::Node &node,
                           mlir::ValueRange operands);

/// Extends or truncates an integer to another integer type, or a float to another float type.
mlir::Value resize(mlir::ImplicitLocOpBuilder &b, mlir::Value value, mlir::Type type);

} // namespace kiln::compiler
