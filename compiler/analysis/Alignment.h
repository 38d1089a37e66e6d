#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// The largest power of two of which each integer is provably a multiple. Unlike other factors, it
/// survives a sum or a product that wraps.
class Alignments {
public:
  int64_t get(mlir::Value value);

private:
  int64_t infer(mlir::Value value);

  llvm::DenseMap<mlir::Value, int64_t> cache;
};

/// Whether a tile of `element` at these offsets provably starts where TMA can: on a multiple of 16
/// bytes of its row.
bool startsOnChunk(mlir::ValueRange offsets, mlir::Type element);

} // namespace kiln::compiler
