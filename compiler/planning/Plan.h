#pragma once

// The words of a plan. A *row* of the plan is one tile of queries in one slice (see
// MaskFunction.h), and a *group* is 32 column tiles.
//
//   numbers     those of the mask's unions, if it has any (see Unions.h)
//   marks       list x block               a bit for each entry of the mask's lists (see Lists.h)
//   bits        row x group x 2            a word of visible tiles, and a word of full ones
//   counts      row                        how many tiles are visible
//   order       row                        each slice's query tiles, longest first
//   summaries   slice x (tile + group)     each column root's minimum and maximum there
//
// That is two bits per tile and otherwise, but for the marks, linear in the lengths. The kernel
// reads neither counts nor summaries.
//
// Without `plan_bits` there are only numbers and summaries, which the kernel searches (see
// Search.h). Those then also cover each *region* of 32 groups.

#include "compiler/planning/Intervals.h"

namespace kiln::compiler {

/// Addresses the plan, in the kernel or in a planner. Counts and indices are i32, and rows, slices
/// and addresses i64.
class Plan {
public:
  /// `arguments` maps what the plan's sizes are computed from.
  Plan(mlir::ImplicitLocOpBuilder &b, const MaskFunction &mask, mlir::IRMapping arguments);

  Scalar emitWords() const;
  Scalar emitRegions() const;

  /// The kernel's slice at the insertion point. Before a loop, its counter counts as 0.
  Scalar emitSlice() const;
  /// The reverse: maps a slice's indices in `item`.
  void mapSlice(Scalar slice, mlir::IRMapping &item) const;

  Scalar emitRow(Scalar slice, Scalar tile) const {
    return slice * queryTiles.toI64() + tile.toI64();
  }
  Scalar emitVisibleAddress(Scalar row, Scalar group) const {
    return (row * groups.toI64() + group.toI64()) * 2 + preamble;
  }
  Scalar emitFullAddress(Scalar row, Scalar group) const {
    return emitVisibleAddress(row, group) + 1;
  }
  Scalar emitCountAddress(Scalar row) const { return rows * groups.toI64() * 2 + row + preamble; }
  Scalar emitOrderAddress(Scalar row) const { return emitCountAddress(rows + row); }

  /// Summary `index` is that of a column tile, then that of a group, and then that of a region.
  Intervals loadSummary(Scalar slice, Scalar index) const;
  void storeSummary(Scalar slice, Scalar index, const Intervals &roots) const;

  Scalar load(Scalar address) const;

  const MaskFunction &mask;
  int64_t tileWidth;
  Scalar columnEnd;
  Scalar columnTiles;
  Scalar groups;
  Scalar queryTiles;
  Scalar slices;
  Scalar rows;

private:
  Scalar emitSummaryAddress(Scalar slice, Scalar index) const;

  mlir::ImplicitLocOpBuilder &b;
  Scalar preamble; ///< The words of the numbers and the marks.
  llvm::SmallVector<Scalar> sliceCounts;
};

constexpr int64_t kGroupTiles = 32;

inline bool hasBits(const MaskFunction &mask) {
  return ir::getSchedule(mask.getLoop()).getPlanBits() != 0;
}

} // namespace kiln::compiler
