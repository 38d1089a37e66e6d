#pragma once

// A mask may give each block of queries a list of blocks of keys, which `kiln.contains` would have
// to search for every tile. A planner instead reads each list once, and *marks* its entries in a
// row of bits in the plan. The other planners and the kernel then test one bit, however wide the
// list is and whichever of its two positions a kernel keeps:
//
//   contains(lists[q / 64], k / 64)     becomes     bit k / 64 of marks[q / 64]

#include "compiler/support/Scalar.h"

#include "mlir/IR/IRMapping.h"

namespace kiln::compiler {

/// The marks of one table's lists. The values are all defined before the kernel's work loop.
struct Marks {
  /// What a search must share with another to use the same marks: it looks for
  /// `(position + offset) / block` among a table's entries up to `last`.
  struct Key {
    mlir::Value table;
    mlir::Value last;
    unsigned axis = 0; ///< The position's number among the predicate's arguments.
    llvm::SmallVector<std::pair<mlir::Value, int64_t>> offsetTerms;
    int64_t offset = 0;
    int64_t block = 0;

    bool operator==(const Key &) const = default;
  };

  Key key;
  mlir::Value first; ///< The entry that a list's first bit stands for.
  mlir::Value words; ///< Of one list.
  mlir::Value lists;
  mlir::Value start; ///< The address of the first word.
  mlir::Value end;
};

/// Writes out, entry by entry, each search of a short list that no marks can serve. Its entries may
/// then stay in registers.
void unrollShortLists(ir::KernelOp kernel);

/// Lays out marks from address `start` on, for each search of `tiles` that they can serve.
llvm::SmallVector<Marks, 0> layOutMarks(ir::VisibleTilesOp tiles, int64_t start);

/// Replaces each search in `predicate` that has marks. Its positions must lie within those of the
/// marks' `kiln.visible_tiles`, or else not matter.
void useMarks(mlir::Block &predicate, llvm::ArrayRef<Marks> marks);

/// A warp marks list number `list`. `arguments` maps the kernel's.
void emitMarking(const Marks &marks, Scalar list, Scalar lane, mlir::IRMapping arguments);

} // namespace kiln::compiler
