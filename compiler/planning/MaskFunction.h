#pragma once

#include "compiler/planning/Lists.h"
#include "compiler/planning/Unions.h"

#include "mlir/IR/IRMapping.h"

namespace kiln::compiler {

/// The predicate of a `kiln.visible_tiles` as a function of q, k and the work item, which a planner
/// can evaluate away from the kernel.
///
/// Its *roots* are the largest integer or boolean parts that depend on q but not k, or on k but not
/// on the rows. In `k <= q && doc[q] == doc[k]` they are q and doc[q], and k and doc[k]. A planner
/// finds each root's exact minimum and maximum over a tile's rows or columns, whatever the root is
/// made of, and needs interval arithmetic only for the few ops that combine them.
class MaskFunction {
public:
  /// Fails if the mask depends on more than q, k and the work item, or if its `column_end` varies
  /// with the work item. Either way, it turns the predicate's unions into loops (see Unions.h).
  /// If it succeeds, the predicate also reads its lists' marks (see Lists.h).
  static std::optional<MaskFunction> analyze(ir::VisibleTilesOp tiles);

  ir::VisibleTilesOp getOp() const { return tiles; }
  ir::WorkLoopOp getLoop() const { return loop; }
  mlir::Value getResult() const { return result; }
  const Unions &getUnions() const { return unions; }
  llvm::ArrayRef<Marks> getMarks() const { return marks; }

  llvm::ArrayRef<mlir::Value> getRowRoots() const { return rowRoots.getArrayRef(); }
  llvm::ArrayRef<mlir::Value> getColumnRoots() const { return columnRoots.getArrayRef(); }
  /// Whether the value is the same for every q and k of a work item.
  bool isUniform(mlir::Value value) const {
    return (dependences.lookup(value) & (kRow | kColumn)) == 0;
  }

  /// Whether the mask reads a table for each pair, in which the next row's element is the next in
  /// memory. A kernel whose rows are keys reads `table[q, k]` that way.
  bool readsAlongRows() const;

  /// An index, other than the tile, that the mask depends on: one of the work loop's, or the
  /// counter of a loop around the mask. Work items that differ only in the rest share a row of the
  /// plan.
  struct SliceIndex {
    mlir::BlockArgument index;
    mlir::OpFoldResult count;
  };
  llvm::ArrayRef<SliceIndex> getSliceIndices() const { return sliceIndices; }

  /// Finds a bound for each size of the plan that only the device knows (see HostBounds.h), and
  /// caps the kernel's own size at it, so that not even a value that wraps leaves the plan.
  void boundSizes();
  /// Maps each of those sizes to its bound, given the arguments that `known` maps.
  void mapSizesToBounds(mlir::OpBuilder &b, mlir::IRMapping &known) const;

  /// Emits any value of the kernel at the insertion point, from the arguments that `known` maps.
  mlir::Value emit(mlir::OpBuilder &b, mlir::Value value, mlir::IRMapping &known) const;

private:
  /// A set of these bits, and of `kTile << n` for the n-th work index. `kTerm` is a union's index.
  using Dependences = uint64_t;
  static constexpr Dependences kOther = 1, kRow = 2, kColumn = 4, kCounter = 8, kTerm = 16,
                               kTile = 32;

  /// Reads the predicate anew, and returns all that its result depends on.
  Dependences readPredicate();
  Dependences findDependences(mlir::Value value);
  void findRoots(mlir::Value value, llvm::DenseSet<mlir::Value> &visited);

  ir::VisibleTilesOp tiles;
  ir::WorkLoopOp loop;
  std::optional<SliceIndex> counter;
  Unions unions;
  llvm::SmallVector<Marks, 0> marks;
  mlir::Value result;
  llvm::DenseMap<mlir::Value, Dependences> dependences;
  llvm::SetVector<mlir::Value> rowRoots;
  llvm::SetVector<mlir::Value> columnRoots;
  llvm::SmallVector<SliceIndex> sliceIndices;
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>> sizesAndBounds;
};

} // namespace kiln::compiler
