#pragma once

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// For how many threads a register's element lies within a window.
enum class Overlap { None, Some, All };

Overlap findOverlap(ir::DistributedAttr layout, ir::Offset offset, ir::WindowAttr window);

/// What a `kiln.slice` or a `kiln.insert` does: it copies a window of one register tile to a window
/// of another.
struct Move {
  /// Empty for any other op.
  static std::optional<Move> of(mlir::Operation *op);

  /// The position in the source from which one in the result comes.
  ir::Offset findSource(ir::Offset position) const;
  /// Whether each thread already holds the elements that it needs.
  bool staysInThreads() const;

  ir::TileType source;
  ir::WindowAttr from;
  ir::TileType result;
  ir::WindowAttr to;
  bool transposes = false;
};

} // namespace kiln::compiler
