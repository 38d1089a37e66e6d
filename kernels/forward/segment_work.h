#pragma once

// How one segment's work is cut into items. A poor division only costs time: whatever the estimates
// say, a tile's splits cover each of its keys once.
//
// Costs are counted in keys, since a tile of queries takes as long for each key however few of its
// rows exist. A *share* is what each block would get of the whole cost if all got the same.
//
// A long tile is cut into *pieces* of a whole fraction of a share, and a remainder. Such pieces
// pack the blocks without gaps, which equal parts of each tile would not.

#include "kernels/forward/inputs.h"
#include "kernels/forward/work_list.h"

namespace kiln::kernels {

/// What a call's segments have in common.
struct WorkShape {
  Int heads() const { return in.O.extent(1); }
  Int head_tiles() const { return heads() / rows.heads; }
  Tiles visible_keys(Sequence sequence, const Int &tile, const Int &head_tile) const;
  /// About the most keys that one of the segment's tiles visits.
  Int estimate_keys(const Sequence &sequence) const;

  const ForwardInputs &in;
  const Mask &mask;
  TileRows rows;
  int width;
  int64_t section_bytes;
  Int blocks;
  Int run_bits; ///< See ListedQuery.
};

struct SegmentWork {
  Int tiles() const;
  /// How many work items it has before its keys are split.
  Int items() const { return tiles() * shape.head_tiles(); }
  Float cost() const;
  /// Whether its items have so few rows that memory bounds them, rather than the tensor cores.
  Bool is_light() const;

  /// How many tiles of keys a piece has, or 0 if the keys are not split.
  Int choose_piece(const Float &share) const;
  Int count_splits(const Int &piece) const;
  Int count_split_queries(const Int &splits) const;
  Int count_runs(const Int &splits) const;
  Int count_parts(const Int &splits) const;

  /// These two take a number within the segment, and the row at which its parts start.
  ListedItem list_item(const Int &own, const Int &piece, const Int &splits,
                       const Int &first_part_row) const;
  ListedQuery list_query(const Int &own, const Int &splits, const Int &first_part_row) const;

  const WorkShape &shape;
  Int segment;
  Sequence sequence;
  Int keys; ///< As `estimate_keys` gives them.

private:
  Int rows() const;
  std::pair<Int, Int> order_tiles(const Int &i) const;
};

} // namespace kiln::kernels
