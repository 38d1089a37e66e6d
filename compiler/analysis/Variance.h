#pragma once

#include "compiler/analysis/LinearForm.h"

namespace kiln::compiler {

/// What a scalar function of a row i and a column j depends on, and so how many distinct values it
/// takes over an M x N tile:
///
///   Uniform    neither   1
///   Row        i         M
///   Column     j         N
///   Diagonal   j - i     M + N - 1
///   Element    both      M * N
using ir::Variance;

/// The variance of a function of two values.
Variance join(Variance a, Variance b);

/// Classifies the values in the function of one `kiln.map`.
class VarianceAnalysis {
public:
  explicit VarianceAnalysis(ir::MapOp map);

  Variance get(mlir::Value value) const { return facts.lookup(value).variance; }
  /// Whether the value depends on one of the map's inputs, and not on positions alone.
  bool readsInputs(mlir::Value value) const { return facts.lookup(value).readsInputs; }

  /// The value as `rowSlope * i + columnSlope * j + uniform`, if it is of that form.
  std::optional<ir::Offset> getSlopes(mlir::Value value);

private:
  struct Facts {
    Variance variance = Variance::Uniform;
    bool readsInputs = false;
  };

  std::optional<ir::Offset> getSlopes(const LinearForm &form) const;
  bool followsDiagonals(mlir::Operation &op);

  llvm::DenseMap<mlir::Value, Facts> facts;
  IntegerRanges ranges;
  Linearizer linearizer{ranges};
};

} // namespace kiln::compiler
