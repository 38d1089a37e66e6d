#pragma once

// How the backward's products are dealt to blocks. A work item keeps a tile of keys or of queries,
// visits the other side, and writes the tile's gradients. Several items share a tile in two ways:
//
//   pieces   A gradient too wide for the registers of the consumers that share its rows is cut by
//            columns. Each piece recomputes dS.
//   parts    Where tiles are too few to fill the device, each part visits only some of the query
//            heads, or a range of the other side. The parts add their results to f32 sums.

#include "kernels/backward/pairs.h"

namespace kiln::kernels {

class WorkItem {
public:
  /// Carries two sums through `body(h, sums...)`, for each query head that a tile of keys visits.
  template <class Body>
  std::tuple<Tile, Tile> over_heads(const std::tuple<Tile, Tile> &start, const Body &body) const {
    const int64_t group = in.backward.shape.group;
    if (group == 1)
      return body(head, get<0>(start), get<1>(start));
    const auto step = [&](const Columns &member, const auto &...sums) {
      return body((members ? members->first : head * group) + member.first, sums...);
    };
    return loop(tiles(members ? members->count : Int(group), 1), start, step);
  }

  /// The columns that this item computes of a gradient that has `dims`.
  Range columns_of(const Range &dims) const;
  /// Writes those columns to the gradient of that name, or adds them to its "_parts".
  void write(const std::string &name, int dim, const Span &rows, const Range &columns,
             const Tile &tile) const;

  struct Members {
    Int first, count;
  };

  const BackwardInputs &in;
  Sequence sequence;
  Int head; ///< The head of the tile that it keeps.
  Share share = {};
  int pieces = 1;
  std::optional<Members> members = {}; ///< Its query heads, if it may have only part of the group.
  std::optional<Int> sum = {};         ///< For a part, the head of the sums that it adds to.
};

/// Runs `work` for each item of a kernel that keeps tiles of `side`, and whose gradients have `dim`
/// columns. `traffic` is that of a whole tile.
void for_each_item(const BackwardInputs &in, Side side, int dim, const std::optional<Parts> &parts,
                   Batch::Traffic traffic, const Schedule &schedule,
                   const std::function<void(const WorkItem &)> &work);

} // namespace kiln::kernels
