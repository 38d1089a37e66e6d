#pragma once

#include "support/manifest.h"

#include "mlir/Pass/PassManager.h"

namespace kiln::compiler {

/// The dialects that a sequential kernel is written in, and what translation to LLVM IR needs.
void registerDialects(mlir::DialectRegistry &registry);

/// From the sequential form to the scheduled one.
void addSchedulingPasses(mlir::OpPassManager &passes);

/// From the scheduled form to the NVVM and LLVM dialects, filling `manifest` unless it is null.
void addLoweringPasses(mlir::OpPassManager &passes, Manifest *manifest);

} // namespace kiln::compiler
