#pragma once

#include "dialect/Dialect.h"
#include "support/manifest.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kiln::compiler {

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr unsigned kTensorMemorySpace = 6;
constexpr unsigned kClusterSpace = 7;

/// The parameters of one PTX entry. Code generation asks for what it needs of the kernel's
/// arguments, and each distinct request adds a parameter to the function and to the manifest.
class Signature {
public:
  Signature(mlir::LLVM::LLVMFuncOp function, Entry &entry, Manifest &manifest)
      : function(function), entry(entry), manifest(manifest) {}

  mlir::Value getScalar(mlir::Value argument);
  mlir::Value getAddress(mlir::Value tensor);
  mlir::Value getExtent(mlir::Value tensor, int64_t dim);
  mlir::Value getStride(mlir::Value tensor, int64_t dim);
  /// A swizzled TMA view whose box is one panel of `rows` rows, for a tensor or a view of one.
  mlir::Value getTensorMap(mlir::Value view, int64_t rows);
  /// Has the runtime refuse a tensor that cannot be read 16 bytes at a time, unless the kernel
  /// tests for that with `kiln.loadable`.
  void requireLoadable(mlir::Value tensor);
  mlir::Value getLoadable(mlir::Value tensor);
  mlir::Value getCounter();
  mlir::Value getPlan();
  mlir::Value getFaults();

  /// What the runtime must check of a tensor.
  TensorUse &getUse(mlir::Value tensor);
  void setPlanBytes(HostExpression bytes) { manifest.plan_bytes = std::move(bytes); }

  llvm::SmallVector<mlir::Value> getTensorMaps();

  /// Gives the function its type, once everything has been asked for.
  void finish();

private:
  mlir::BlockArgument getParameter(const Argument &argument, mlir::Type type);
  mlir::Type getPointerType(unsigned space);

  mlir::LLVM::LLVMFuncOp function;
  Entry &entry;
  Manifest &manifest;
};

/// Translates an integer that depends only on a kernel's scalars and extents.
mlir::FailureOr<HostExpression> toHostExpression(mlir::Value value);

} // namespace kiln::compiler
