#pragma once

#include "compiler/analysis/IntegerRanges.h"

#include "llvm/ADT/MapVector.h"

namespace kiln::compiler {

/// `constant + sum(coefficient * term)` over the mathematical integers. No coefficient is zero.
struct LinearForm {
  llvm::SmallMapVector<mlir::Value, int64_t, 4> terms;
  int64_t constant = 0;

  /// Adds `factor * other`.
  LinearForm &add(const LinearForm &other, int64_t factor = 1);
};

/// Forms are built only from values this small, so that evaluating one in i64 cannot overflow.
constexpr int64_t kLinearLimit = int64_t{1} << 40;
/// With `kLinearLimit`, keeps every product of a coefficient and a term within 64 bits.
constexpr int64_t kMaxCoefficient = int64_t{1} << 20;

/// Writes integers as linear forms, exactly: it looks through a sum, a constant multiple or a cast
/// only where that provably does not wrap. Everything else is a term.
class Linearizer {
public:
  explicit Linearizer(IntegerRanges &ranges) : ranges(ranges) {}

  LinearForm get(mlir::Value value);

private:
  std::optional<LinearForm> expand(mlir::Operation *op);
  bool isExact(const LinearForm &form, unsigned bits);

  IntegerRanges &ranges;
  llvm::DenseMap<mlir::Value, LinearForm> cache;
};

} // namespace kiln::compiler
