#pragma once

// The kernels of the backward pass. With P = softmax(score(scale Q K^T)) and dP = dO V^T:
//
//   delta = row sums of dO * O, less dLSE        dV = P^T dO
//   dS = P * (dP - delta) * score'               dK = scale dS^T Q        dQ = scale dS K
//
// Each function traces one kernel. They bind the forward's names, with "lse" as it is, and also
// "dout", "dlse", "dq", "dk", "dv", "delta" ([batch, heads, q_len, 1]), "dq_sums" and those of Sum.

#include "kernels/backward/sum.h"
#include "kernels/batch.h"

#include <kiln/derivative.h>
#include <kiln/schedule.h>

#include <vector>

namespace kiln::kernels {

/// What the kernels fix of a call's shapes.
struct BackwardShape {
  DType dtype;
  int dim;
  int v_dim;
  int64_t group; ///< Query heads per key head.
  bool drops;
  bool has_dlse;
  bool has_dsinks;
  Layout layout = {};

  bool operator==(const BackwardShape &) const = default;
};

struct LearnedTable {
  Sum sum;
  std::vector<TableDerivative> reads;
};

struct BackwardClass {
  Variant variant;
  BackwardShape shape;
  std::vector<LearnedTable> tables;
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

DqSums choose_dq_sums(bool has_tma, const Schedule &schedule);

/// What one pass over the keys computes.
struct KeysJob {
  bool dk = false;
  bool dv = false;
  DqSums dq = DqSums::none; ///< Adds to "dq_sums", unscaled.
  Adding tables = Adding::nothing;
};

/// Each block keeps a tile of keys and visits the queries that see it.
void backward_by_keys(const BackwardClass &backward, KeysJob job, const Schedule &schedule);
/// Each block keeps a tile of queries, and writes its dQ.
void backward_by_queries(const BackwardClass &backward, Adding tables, const Schedule &schedule);

void backward_delta(const BackwardShape &shape, const Schedule &schedule);
/// Scales and rounds "dq_totals", which is "dq_sums", or if that is dense, its view as
/// [batch, heads, q_len, dim].
void backward_round_dq(const BackwardShape &shape, DqSums sums, const Schedule &schedule);
void backward_sinks(const BackwardShape &shape, const Sum &sum, Adding adding);

} // namespace kiln::kernels
