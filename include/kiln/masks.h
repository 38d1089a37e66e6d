#pragma once

// Ready-made masks, and ways to combine masks. An Int argument may be a number, which is compiled
// in, or a Scalar, which is bound at launch. Below, q is Position::q_pos unless it says otherwise,
// so masks align to the bottom right; `top_left` changes that.

#include <kiln/variant.h>

#include <functional>
#include <vector>

namespace kiln {

KILN_API Mask operator&&(const Mask &a, const Mask &b);
KILN_API Mask operator||(const Mask &a, const Mask &b);
KILN_API Mask operator!(const Mask &mask);

/// Evaluates `mask` at the position that `to` gives, as offsets, shards and reordered tokens need.
KILN_API Mask remap(const Mask &mask, const std::function<Position(Position)> &to);

namespace masks {

/// `mask` with the first query at the first key, instead of the last query at the last key.
KILN_API Mask top_left(const Mask &mask);

/// k <= q
KILN_API Mask causal();
/// The last `keys` keys up to the query's own: 0 <= q - k < keys.
KILN_API Mask sliding_window(const Int &keys);
/// q - left <= k <= q + right
KILN_API Mask band(const Int &left, const Int &right);
/// A sliding window, and the first `sinks` keys too.
KILN_API Mask streaming(const Int &sinks, const Int &keys);
/// Causal, but every query sees the first `prefix` keys, or the first `prefix(b)`.
KILN_API Mask prefix_lm(const Int &prefix);
KILN_API Mask prefix_lm(const TableOf<Int, 1> &prefix);
/// Pairs within one chunk of `size` tokens that are also visible under `inner`, whose positions
/// count from the chunk's start.
KILN_API Mask chunked(const Int &size, const Mask &inner = {});
/// Every `dilation`-th key within `reach` of the query.
KILN_API Mask dilated(const Int &reach, const Int &dilation);
/// k < length(b)
KILN_API Mask padding(const TableOf<Int, 1> &length);

/// doc(b, q) == doc(b, k). The ids need not be sorted.
KILN_API Mask documents(const TableOf<Int, 2> &doc);
/// The same pairs, if they are also visible under `inner`, whose positions count from the
/// document's first token `start(b, id)`.
KILN_API Mask documents(const TableOf<Int, 2> &doc, const TableOf<Int, 2> &start,
                        const Mask &inner);

/// Keys within `reach` of the query, and every pair with a global token.
KILN_API Mask global_window(const Int &reach, const TableOf<Bool, 1> &is_global);

/// One axis of a grid of tokens.
struct Axis {
  Int extent;
  Int radius;
  Int tile = 1; ///< For GridOrder::tiled: the tile's extent, which divides `extent`.
};
enum class GridOrder {
  row_major,
  tiled,  ///< Tiles in row-major order, and tokens in row-major order within each.
  morton, ///< The coordinates' bits interleaved, with the last axis in the lowest bit.
};
/// Neighbourhood attention on a grid of 1 to 3 axes, slowest first. A query sees 2 * radius + 1
/// tokens along each axis: at an edge the neighbourhood shifts and does not shrink.
KILN_API Mask neighbourhood(const std::vector<Axis> &axes, GridOrder order = GridOrder::row_major);

/// `half` noised tokens and then their `half` clean copies, in blocks of `block`. A noised token
/// sees its own noised block and the earlier clean ones; a clean token, the clean blocks up to its
/// own.
KILN_API Mask block_diffusion(const Int &half, const Int &block);
/// Speculative decoding: k < prefix || ancestor(q, k - prefix), with q counted from 0.
KILN_API Mask tree(const Int &prefix, const TableOf<Bool, 2> &ancestor);

/// map(b, h, q / block, k / block), with q counted from 0.
KILN_API Mask block_sparse(const Int &block, const TableOf<Bool, 4> &map);
/// Query block i sees the key blocks lists(b, h, i, 0 ... width - 1), with q counted from 0. Pad
/// short lists with -1.
KILN_API Mask block_lists(const Int &block, const TableOf<Int, 4> &lists, int width);
/// visible(b, h, q, k), with q counted from 0. An extent of 1 broadcasts.
KILN_API Mask dense(const TableOf<Bool, 4> &visible);

} // namespace masks
} // namespace kiln
