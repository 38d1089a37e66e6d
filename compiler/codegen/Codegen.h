#pragma once

#include "support/manifest.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace kiln::compiler {

constexpr llvm::StringLiteral kTriple = "nvptx64-nvidia-cuda";
/// A lowered module's `#nvvm.target`.
constexpr llvm::StringLiteral kTargetAttribute = "kiln.target";

/// `kiln-lower-to-threads`: replaces the module's scheduled kernel and its planners with functions
/// of one thread, in the NVVM, LLVM, `arith`, `math` and `scf` dialects. Fills `manifest` unless it
/// is null.
std::unique_ptr<mlir::Pass> createLowerToThreads(Manifest *manifest = nullptr);

/// `kiln-convert-to-llvm`: leaves only the NVVM and LLVM dialects.
std::unique_ptr<mlir::Pass> createConvertToLLVM();

/// Optimizes the module and compiles it for its target. `onOptimized`, if set, sees the LLVM IR.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp module,
                                     llvm::function_ref<void(llvm::StringRef)> onOptimized);

/// What `emitPtx` needs of a context.
void registerTranslations(mlir::DialectRegistry &registry);

} // namespace kiln::compiler
