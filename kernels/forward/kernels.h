#pragma once

// The kernels of the forward pass. Each function traces one. Their parameters are "q", "k", "v",
// "out", "lse", "lse_remainder" and "max_scores" (all three as [batch, heads, q_len, 1]),
// "softmax_scale", "softmax_sinks", "q_scales", "k_scales" and "v_scales", and those of
// TracedDropout, Batch and TermsTensor.

#include "kernels/batch.h"
#include "kernels/tiling.h"

#include <kiln/schedule.h>

namespace kiln::kernels {

/// Which inputs are e4m3.
enum class Float8Inputs { none, cache, all };

/// The properties of a call that are compiled into its kernel. All else is a launch argument.
struct ShapeClass {
  DType dtype; ///< The dtype of `out`.
  int dim;
  int v_dim;
  int64_t group; ///< Query heads per key head.
  bool writes_lse;
  bool has_sinks;
  bool drops;
  /// Whether the softmax applies the scale, for free, in its exponent. It can when the scale is
  /// positive and no score function comes between.
  bool folds_scale;
  Packing packing = {};
  Float8Inputs float8 = Float8Inputs::none;
  /// Whether the queries are e4m3 as well as the cache, and are multiplied in 16 bits like it.
  bool widens_queries = false;
  /// Whether the e4m3 keys or values have a scale for each block, and not one for all of a head.
  bool has_block_scales = false;
  /// Whether the values are the first columns of the keys, so that one load brings both.
  bool has_values_in_keys = false;
  /// Whether the call is a decode, whose tiles are small. In a decode and with a work list, a tile
  /// holds several heads of each query, and the keys may be split.
  bool has_few_queries = false;
  /// Whether a tile holds only one query, so that one load brings all its heads.
  bool has_one_query = false;
  /// Whether the device divides the work, from the real lengths: see work_list.h.
  bool has_work_list = false;
  /// Whether tiles and chunks of keys start where they would for any other queries, so that a row's
  /// bits do not depend on its neighbours: see chunks.h.
  bool is_batch_invariant = false;
  /// The size of a block mask's blocks, or 0. Tiles divide it, so that none reaches into a hidden
  /// block.
  int block = 0;
  bool writes_max_scores = false;
  /// Whether it writes what rounding took from each LSE, for a merge with another call's result.
  bool writes_lse_remainder = false;
  /// Whether each query has a list of keys: see kernels/sparse/. Such a call counts as a decode.
  bool has_indices = false;
  /// How many terms f32 inputs become: see terms.h. With few queries, the kernel makes those of the
  /// keys and values itself, since a pass over a whole cache would cost more than the call.
  int terms = 0;
  MaskTiling tiling = {};
  /// Whether the default tile is 64 x 64, with several blocks on each multiprocessor.
  bool has_small_tiles = false;

  /// Whether rows are normalized and merged by their Denominator, and not by their LSE.
  bool keeps_denominators() const { return terms == 2; }

  bool operator==(const ShapeClass &) const = default;
};

inline Global max_scores_tensor() { return {"max_scores", DType::f32, by_heads(1)}; }

/// Raises each row's `largest` to its largest scaled score. The softmax's own maximum would not do,
/// since it may lag behind.
template <class Scale>
Tile raise_to_scores(const ShapeClass &shape, const Tile &largest, const Tile &scores,
                     const Scale &scale) {
  const auto larger = [](Float a, Float b) { return max(a, b); };
  return shape.writes_max_scores || shape.keeps_denominators()
             ? map(larger, largest, row_maxima(scores) * scale)
             : largest;
}

/// The rows of a tile: `tokens` queries of `heads` heads each, the heads varying faster.
struct TileRows {
  int tokens;
  int heads = 1;
  /// Values too wide for the registers are cut into this many pieces, each a work item of its own.
  int pieces = 1;
};

/// A softmax multiplies -inf by its scale, which must stay positive where denormals flush to 0.
constexpr float least_folded_scale = 0x1p-100F;

constexpr int most_splits = 1024;

/// FlashAttention, and with few queries Flash-Decoding, which splits the keys "split_count" ways.
/// Several splits write "part_out", "part_lse", "part_weight" and "part_max" in place of the
/// result. Those are f32 [split, query, v_dim or 1], for the queries of all heads and sequences. A
/// work list splits each sequence its own way, and has [1, part rows, v_dim or 1]. With several
/// heads in a tile, "q" is [batch, q_len, heads, dim].
void attention_forward(const Variant &variant, const ShapeClass &shape, TileRows rows,
                       const Schedule &schedule);
/// Either of these merges the splits' parts. `merge_at_once` suits few queries. Its tiles have a
/// row for each output element, and it writes "out_elements", which is `out` with a fifth dimension
/// of 1. `merge_in_order` gives the same bits as one block that visits all of a batch-invariant
/// call's chunks.
void merge_at_once(const ShapeClass &shape, int tile_rows);
void merge_in_order(const ShapeClass &shape);
/// A tile of `merge_in_order` has 2^`merged_run_bits` queries, and so must each run of its work
/// list.
constexpr int merged_run_bits = 6;

/// How many segments `plan_work` takes at a time.
constexpr int segments_per_step = 256;
/// Divides the work among "resident_blocks" blocks of a main kernel with this schedule. It writes
/// the work list's tables as "listed_totals", "listed_items" and "listed_queries".
void plan_work(const Mask &mask, const ShapeClass &call, TileRows rows, const Schedule &schedule);

/// FlashAttention on the tensor cores' 8-bit path. It reads V from "v_operand".
void attention_float8(const Variant &variant, const ShapeClass &shape, const Schedule &schedule);
/// Writes "v_operand", which is V as [batch, kv_heads, v_dim, keys], interleaved and padded with
/// zeros to whole blocks of scales.
void arrange_values(const ShapeClass &shape);

/// Writes "q_slots", for tiles of `tokens` packed queries: see Batch::find_sequences.
void find_sequences(const ShapeClass &shape, int tokens);

/// A read outside a table or a division by zero, if a pair depends on one.
struct StrayRead {
  Bool exists;
  Int number; ///< Which of the variant's table indices and divisors it is.
  Int value;
  Int extent;
};

/// Records the first stray read of any pair, as the Fault whose code is "table_fault". Unless
/// `by_head`, it looks at the first head only.
void find_stray_read(const ShapeClass &shape, int tokens,
                     const std::function<StrayRead(const Position &)> &stray_at, bool by_head);

} // namespace kiln::kernels
