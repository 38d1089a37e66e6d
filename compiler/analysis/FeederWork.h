#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// The values that the feeder computes (see AssignFeeder.cpp): the register tiles and softmax
/// states that lead to its `kiln.exchange` ops, back to the slots that they read. An op's results
/// stay together, as do the values that a loop or a branch ties.
class FeederWork {
public:
  FeederWork() = default;
  /// Collects the values that lead to the exchanges marked `by_feeder`.
  explicit FeederWork(ir::KernelOp kernel);

  void add(mlir::Value value);
  bool contains(mlir::Value value) const { return values.contains(value); }
  llvm::ArrayRef<mlir::Value> getValues() const { return values.getArrayRef(); }

  /// Whether the feeder makes this use of one of its values.
  bool contains(mlir::OpOperand &use) const;

private:
  llvm::SetVector<mlir::Value> values;
};

} // namespace kiln::compiler
