#pragma once

// Program slicing: the part of some structured code that certain ops need, and copying it.

#include "dialect/Dialect.h"

#include "mlir/IR/IRMapping.h"

namespace kiln::compiler {

/// Ops within `scope`, with the values that they use and the loops and branches around them. A tile
/// in tensor memory is a place rather than a value, so nothing is needed for it.
class Slice {
public:
  using Filter = std::function<bool(mlir::Operation *)>;

  /// The slice stops at an op for which `needsInputs` is false.
  explicit Slice(mlir::Operation *scope, Filter needsInputs = nullptr)
      : scope(scope), needsInputs(std::move(needsInputs)) {}

  bool isEmpty() const { return ops.empty(); }
  bool contains(mlir::Operation *op) const { return ops.contains(op); }
  bool contains(mlir::Value value) const { return values.contains(value); }

  void add(mlir::Operation *op);
  void add(mlir::Value value);

  /// Copies the slice's part of `block`. `copyInstead` may copy an op in its own way, and says
  /// whether it did.
  void copy(mlir::ImplicitLocOpBuilder &b, mlir::Block &block, mlir::IRMapping &mapping,
            llvm::function_ref<bool(mlir::Operation *)> copyInstead) const;

private:
  mlir::Operation *scope;
  Filter needsInputs;
  llvm::DenseSet<mlir::Operation *> ops;
  llvm::DenseSet<mlir::Value> values;
};

} // namespace kiln::compiler
