#pragma once

// The kernels of `kiln::merge`. Its tensors are [i, j, rows, v_dim or 1], in any order of batch,
// heads and queries. They bind "a_out", "a_lse", "b_out", "b_lse" and "sinks", one for each row.

#include <kiln/dtype.h>

#include <compare>

namespace kiln::kernels {

constexpr int merge_tile_m = 128, merge_tile_n = 64;

struct MergeClass {
  DType dtype;
  bool has_sinks;
  bool has_lse; ///< Forward, whether `lse` is written; backward, whether `dlse` is read.
  bool has_dsinks = false;
  /// Whether "a_remainder" and "b_remainder" hold what rounding took from the parts' LSEs.
  bool has_remainders = false;

  auto operator<=>(const MergeClass &) const = default;
};

/// Writes "out" and "lse".
void merge_parts(const MergeClass &shape);
/// Reads "dout" and "dlse", and writes "da_out", "da_lse", "db_out", "db_lse" and "dsinks_by_row".
void merge_parts_backward(const MergeClass &shape);
/// Sums "count" columns of "dsinks_by_row" into "dsinks", `width` at a time. One block sums each
/// head, so the order is always the same.
void sum_dsinks(int width);

} // namespace kiln::kernels
