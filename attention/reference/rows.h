#pragma once

// The softmax by its definition, a few rows at a time: where the forward and the backward begin.

#include <kiln/attention.h>

#include "attention/reference/arithmetic.h"
#include "attention/reference/pair_function.h"
#include "attention/reference/sequences.h"

#include <vector>

namespace kiln::reference {

/// Queries of one head go through the keys together, so that each key is converted to f64 once.
struct Task {
  Sequence sequence; ///< For the rows of no sequence, one that has no keys.
  int64_t h = 0;
  int64_t kv_head = 0;
  std::vector<int64_t> queries; ///< Counted from the sequence's first.
};

/// `rows` number the rows of q, and rise.
std::vector<Task> tasks_for(const AttentionArguments &arguments, std::span<const int64_t> rows);

struct Softmax {
  std::vector<double> weights; ///< Before dropout. A key that is listed twice gets both weights.
  double sink_weight = 0;
  double lse = 0;
  double max_score = 0; ///< Of the keys alone, ignoring NaN.
};

/// One query's values. All but `q` have an element for each key.
struct Row {
  std::vector<double> q;
  std::vector<double> visible;        ///< How many times the key counts.
  std::vector<double> products;       ///< What the score function is given.
  std::vector<double> plain_products; ///< The same, as the plain algorithm sums f32 inputs.
  std::vector<double> kept;           ///< What dropout multiplies each weight by.
  Softmax exact;
  Softmax plain; ///< With its scores and weights rounded to the dtype.
};

/// Each thread needs its own copy.
class RowSolver {
public:
  RowSolver(const Variant &variant, const AttentionArguments &arguments, const Bindings &bindings);

  /// A row for each of the task's queries, valid until the next call.
  const std::vector<Row> &solve(const Task &task);
  /// The keys that any of those rows sees.
  const std::vector<int64_t> &seen_keys() const { return seen_keys_; }

private:
  void begin_row(Row &row, const Task &task, int64_t q);
  void multiply_keys(const Task &task);
  void weigh_row(Row &row, const Task &task, int64_t q);

  AttentionArguments arguments_;
  PairFunction mask_;
  PairFunction score_;
  std::vector<Row> rows_;
  std::vector<int64_t> seen_keys_;
};

} // namespace kiln::reference
