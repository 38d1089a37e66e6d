#pragma once

#include "mlir/Pass/PassManager.h"

namespace kiln::compiler {

/// The dialects that a sequential kernel is written in, and what translation to LLVM IR needs.
void registerDialects(mlir::DialectRegistry &registry);

/// From the sequential form to the scheduled one.
void addSchedulingPasses(mlir::OpPassManager &passes);

/// From what `kiln-lower-to-threads` leaves to the NVVM and LLVM dialects.
void addConversionPasses(mlir::OpPassManager &passes);

} // namespace kiln::compiler
