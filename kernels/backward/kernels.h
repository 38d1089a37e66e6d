#pragma once

// The kernels of the backward pass. With P = softmax(score(scale Q K^T)) and dP = dO V^T:
//
//   delta = row sums of dO * O, less dLSE        dV = P^T dO
//   dS = P * (dP - delta) * score'               dK = scale dS^T Q        dQ = scale dS K
//
// Each function traces one kernel. Their parameters are the forward's, with "lse" in three
// dimensions, and "dout", "dlse", "dq", "dk", "dv", "dq_sums", and those of Sum, RowTotals, Parts
// and TermsTensor.

#include "kernels/backward/sum.h"
#include "kernels/batch.h"
#include "kernels/tiling.h"

#include <kiln/derivative.h>
#include <kiln/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace kiln::kernels {

/// The properties of a call that are compiled into its kernels.
struct BackwardShape {
  DType dtype;
  int dim;
  int v_dim;
  int64_t group; ///< Query heads per key head.
  bool drops;
  bool has_dlse;
  bool has_dsinks;
  Packing packing = {};
  /// These two are as in ShapeClass. `has_values_in_keys` is set only together with `has_indices`.
  bool has_indices = false;
  bool has_values_in_keys = false;
  int terms = 0; ///< How many terms f32 inputs become: see terms.h.
  MaskTiling tiling = {};

  bool operator==(const BackwardShape &) const = default;
};

struct LearnedTable {
  Sum sum;
  std::vector<TableDerivative> reads;
};

/// When the kernels subtract a base from the scores: see RowTotals.
enum class Rebasing {
  never,    ///< The score function is bounded, as a soft cap is.
  if_large, ///< Only in calls that have a large row, behind a branch.
  always,   ///< In f32, or if a score function's derivative leaves no registers for that branch.
};

struct BackwardClass {
  Variant variant;
  BackwardShape shape;
  std::vector<LearnedTable> tables;
  int block = 0; ///< As in ShapeClass.
  Rebasing rebasing = Rebasing::if_large;

  /// Whether a tile of `keys` keys may cover a hidden block of a block mask along with a visible
  /// one.
  bool has_blocks_within(int keys) const { return block != 0 && block < keys; }
};

/// How "dq_sums" lies in the workspace: each head's matrix has a row for each query, or for each
/// dim. Where TMA adds to it, it is dense. Otherwise it is [batch x heads, groups, 8, columns],
/// with the eight rows of a group interleaved, so that each atomic instruction of a warp fills
/// whole sectors.
enum class DqSums { none, by_query, by_dim, by_query_in_groups, by_dim_in_groups };

constexpr int rows_in_group = 8;
constexpr bool is_by_dim(DqSums sums) {
  return sums == DqSums::by_dim || sums == DqSums::by_dim_in_groups;
}
constexpr bool is_in_groups(DqSums sums) { return sums >= DqSums::by_query_in_groups; }

/// `divides_columns` says whether consumers can share a product's rows. A packed batch needs
/// `by_query`, since TMA cannot start a sequence partway through a row.
DqSums choose_dq_sums(bool has_tma, bool divides_columns, const BackwardShape &shape,
                      const Schedule &schedule);

/// What `backward_delta` and `backward_large_rows` write for each query, as [batch, heads, q_len,
/// 1].
///
/// P is exp2(score * log2(e) - shift), for a shift that comes from the LSE. But rounding a *large*
/// LSE loses too much: beside a fill of -1e9 it loses the whole count of the keys. In a call with
/// such a row, its totals are found again, and P is exp2((score - base) * log2(e) - shift).
///
/// f32's accuracy has no room for the rounding of any LSE, or of `out`. So there all rows are
/// summed again, the base is a row's largest score or sink, and P is exp(score - base) * factor.
/// What delta is off by is kept apart from it, since dP - delta may be smaller than delta's last
/// bit.
struct RowTotals {
  /// Below this, P is off by less than its rounding to the operands of a product.
  static float large_lse(const BackwardShape &shape) {
    return shape.dtype == DType::bf16 ? 0x1p14F : 0x1p11F;
  }
  static Bool is_large(const BackwardShape &shape, const Float &lse) {
    return abs(lse) >= large_lse(shape) && abs(lse) < INFINITY;
  }
  static bool are_all_summed(const BackwardShape &shape) { return shape.terms == 2; }
  /// The column that makes a row's weights add up to 1.
  static const char *normalizer(const BackwardShape &shape) {
    return are_all_summed(shape) ? "row_factor" : "row_shift";
  }
  /// The column in which summing again corrects delta.
  static const char *summed_delta(const BackwardShape &shape) {
    return are_all_summed(shape) ? "delta_error" : "delta";
  }
  /// These two measure a row from its given LSE. A row that sees nothing gets weights of 0.
  static Float base_at_lse(const Float &lse) { return select(lse == -INFINITY, 0, lse); }
  static Float normalizer_at_lse(const BackwardShape &shape, const Float &lse) {
    return are_all_summed(shape) ? Float(lse != -INFINITY)
                                 : select(lse == -INFINITY, INFINITY, Float(0));
  }

  Bool has_large_rows() const { return largest_lse(0, 0) != 0; }

  /// A row that sees nothing has no delta.
  static Float less_dlse(const Float &delta, const Float &lse, const Float &dlse) {
    return select(lse == -INFINITY, 0, delta - dlse);
  }

  Table<float, 4> delta{"delta"}, delta_error{"delta_error"}, shift{"row_shift"},
      factor{"row_factor"}, base{"row_base"};
  /// The magnitude of the call's largest LSE if that is large, or 0. Read as an integer, it is
  /// known to be the same in all lanes, which keeps the loops that it steers in uniform registers.
  Table<int32_t, 2> largest_lse{"largest_lse_bits"};
};

/// Whether one gradient is too wide for a consumer's registers: see work.h. dQ, dK and dV then each
/// need a kernel of their own.
constexpr bool is_wide(const BackwardShape &shape) {
  return count_pieces(std::max(shape.dim, shape.v_dim), shape.dtype) > 1;
}

/// How a kernel divides the work on each tile: see work.h. In place of a gradient such as "dk", it
/// adds to "dk_parts", which is f32 and starts as zeros. The scalars below size the parts.
struct Parts {
  bool by_heads = false; ///< Whether a tile of keys may visit only some of its group's heads.
  /// Whether each part has a head of "dk_parts" to itself, which makes the total deterministic.
  bool has_own_sums = false;
};

constexpr int most_parts = 1024;
/// How many query heads a part has. It divides the group.
constexpr std::string_view members_name = "backward_heads_per_part";
/// Into how many ranges the tiles of `side` cut the other side.
constexpr std::string_view ranges_name(Side side) {
  return side == Side::keys ? "backward_query_ranges" : "backward_key_ranges";
}
/// The fraction of the other side that one range covers, in units of 1 / `whole_side`, rounded up.
constexpr std::string_view fraction_name = "backward_range_fraction";
constexpr int whole_side = 1 << 30;

/// What one launch of `backward_by_keys` computes.
struct KeysJob {
  bool dk = false;
  bool dv = false;
  DqSums dq = DqSums::none; ///< Adds to "dq_sums", unscaled.
  /// Stores "dq" itself. That takes a tile that holds all the keys, and a call with no mask.
  bool stores_dq = false;
  Adding tables = Adding::nothing;
  /// Frees registers by rounding P before dS, whose error then grows by a fifth.
  bool rounds_early = false;
};

/// Each block keeps a tile of keys and visits the queries that see it.
void backward_by_keys(const BackwardClass &backward, KeysJob job, const std::optional<Parts> &parts,
                      const Schedule &schedule);

/// What one launch of `backward_by_queries` computes beside dQ.
struct QueriesJob {
  Adding tables = Adding::nothing;
  /// Finds each delta that is still NaN from the dO that it keeps anyway, and writes all of them to
  /// "delta_found". So it runs before the other products.
  bool delta = false;
};

/// Each block keeps a tile of queries, and writes its dQ.
void backward_by_queries(const BackwardClass &backward, QueriesJob job,
                         const std::optional<Parts> &parts, const Schedule &schedule);
/// Writes "total_of_parts". Each of its heads is the sum of an equal run of heads of
/// "parts_to_add".
void backward_add_parts(DType dtype);

/// Writes "q_slots" or "k_slots", for tiles of `tokens`: see Batch::find_sequences.
void backward_find_sequences(const BackwardShape &shape, Side side, int tokens);
/// Writes "delta", the normalizer and, under Rebasing::always, "row_base". Raises "largest_lse".
void backward_delta(const BackwardClass &backward, const Schedule &schedule);
/// The same, but it fills "delta" with NaN, for a kernel that has QueriesJob::delta. It takes the
/// rows of all heads as one column, in "all_lse", "all_delta", "all_row_shift" and "all_row_base".
void backward_shifts(const BackwardClass &backward);
/// Does nothing unless the call has rows to sum again, and then writes the normalizer,
/// "row_base" and the summed delta. In f32 it reads "softmax_sinks" if "softmax_has_sinks". Its
/// schedule needs `exact_shift`.
void backward_large_rows(BackwardClass backward, const Schedule &schedule);
/// Scales "dq_totals" and rounds it into "dq". "dq_totals" is the memory of "dq_sums", viewed as
/// [batch, heads, q_len, dim] if that is dense.
void backward_round_dq(const BackwardShape &shape, DqSums sums, const Schedule &schedule);
/// Adds the sinks' gradient to `sum`.
void backward_sinks(const BackwardShape &shape, const Sum &sum, Adding adding);

} // namespace kiln::kernels
