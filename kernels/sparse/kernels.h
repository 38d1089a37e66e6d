#pragma once

// The kernels of a call in which each query has a list of keys. Only the heads of one query share
// keys, so those heads are a tile's rows, and its columns are places in the list. Beside the dense
// kernels' parameters, these have those of KeyList.

#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"

namespace kiln::kernels {

/// With f32 heads wider than this, every product with the keys or values takes so many columns at a
/// time.
constexpr int listed_f32_step = 64;

/// As the decoding kernel of `attention_forward`. Its splits divide the lists.
void attend_to_lists(const Variant &variant, const ShapeClass &shape, TileRows rows,
                     const Schedule &schedule);
/// As `find_stray_read`, among the listed pairs.
void find_listed_stray_read(const ShapeClass &shape,
                            const std::function<StrayRead(const Position &)> &stray_at,
                            bool by_head);

// No tile of keys can keep its gradients on chip, since each query lists other keys. So the
// backward adds to dK and dV atomically, and that takes most of its time. It writes P and dS to
// memory, after which each gradient is one product. That product sums over all the heads before the
// atomic additions, and takes a few columns at a time, whose sums can stay in the L2 cache.
//
// The queries are taken in *rounds*. A launch takes "round_queries" of them from "round_first",
// numbered as Batch numbers tiles of one token. "q_by_token", "dout_by_token" and "dq_by_token" are
// [batch, q_len, heads, dim].

/// As `backward_large_rows`, for tiles of `heads`. The totals' names end in "_by_token" too.
void backward_listed_large_rows(const BackwardClass &backward, int heads, const Schedule &schedule);
/// Writes P to "weight_tiles" and dS to "score_gradient_tiles". Those are
/// [round's lists, tiles of places, group, tile_n]. The kernels below read them as "weights" and
/// "score_gradients", which are [round's lists, group, top].
void backward_listed_pairs(const BackwardClass &backward, int heads, Adding tables,
                           const Schedule &schedule);

enum class Listed { keys, values };
/// The name of the Sum that is their gradient.
constexpr const char *name_of(Listed tensor) { return tensor == Listed::keys ? "k" : "v"; }
/// Adds to that Sum. For the keys it also writes "dq_by_token", unless it only finds a bound.
void backward_listed_sum(const BackwardClass &backward, int heads, Listed tensor, Adding adding);

} // namespace kiln::kernels
