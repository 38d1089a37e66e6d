#include "attention/reference/rows.h"

#include "attention/reference/elements.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kiln::reference {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// Turns the scores that `softmax.weights` holds into weights.
void normalize(Softmax &softmax, std::span<const double> counts, double sink) {
  std::vector<double> &scores = softmax.weights;
  const double largest = std::reduce(scores.begin(), scores.end(), sink, [](double a, double b) {
    return std::isnan(b) ? b : std::max(a, b);
  });
  softmax.max_score = std::reduce(scores.begin(), scores.end(), hidden,
                                  [](double a, double b) { return std::fmax(a, b); });
  const auto term = [&](double score) { return score == hidden ? 0 : std::exp(score - largest); };
  double sum = softmax.sink_weight = term(sink);
  for (size_t k = 0; k < scores.size(); ++k)
    sum += scores[k] = counts[k] * term(scores[k]);
  softmax.lse = largest + std::log(sum);
  if (largest == hidden)
    return;
  softmax.sink_weight /= sum;
  for (double &score : scores)
    score /= sum;
}

/// Weights that sum to 1 would underflow e4m3, so there each is rounded as a part of the largest.
void round_weights(std::span<double> weights, DType dtype) {
  const double unit = dtype == DType::e4m3 && !weights.empty() ? std::ranges::max(weights) : 1;
  for (double &weight : weights)
    weight = unit == 0 ? 0 : unit * rounded(weight / unit, dtype);
}

} // namespace

std::vector<Task> tasks_for(const AttentionArguments &arguments, std::span<const int64_t> rows) {
  constexpr size_t queries_per_task = 16;
  const int64_t heads = arguments.q.shape()[1], q_rows = arguments.q.shape()[2];
  const std::vector<Sequence> sequences = sequences_of(arguments);
  const auto owner = [&](int64_t entry, int64_t row) {
    if (!arguments.sequences.q_offsets)
      return sequences[entry];
    const auto found = std::ranges::upper_bound(
        sequences, row, {}, [](const Sequence &each) { return each.queries.row + each.q_len; });
    return found != sequences.end() && found->queries.row <= row ? *found : Sequence();
  };
  std::vector<Task> tasks;
  for (int64_t row : rows) {
    const Sequence sequence = owner(row / q_rows / heads, row % q_rows);
    const int64_t h = row / q_rows % heads;
    if (tasks.empty() || tasks.back().sequence != sequence || tasks.back().h != h ||
        tasks.back().queries.size() == queries_per_task)
      tasks.push_back({sequence, h, h / (heads / arguments.k.shape()[1])});
    tasks.back().queries.push_back(row % q_rows - sequence.queries.row);
  }
  return tasks;
}

RowSolver::RowSolver(const Variant &variant, const AttentionArguments &arguments,
                     const Bindings &bindings)
    : arguments_(arguments), mask_(variant.mask, arguments.q.shape()[2], bindings),
      score_(variant.score, arguments.q.shape()[2], bindings) {
  require_host_memory(arguments.q, "q");
  require_host_memory(arguments.k, "k");
  require_host_memory(arguments.v, "v");
  if (arguments.sinks)
    require_host_memory(*arguments.sinks, "sinks");
  for (const std::optional<Tensor> &scales :
       {arguments.scales.q, arguments.scales.k, arguments.scales.v})
    if (scales)
      require_host_memory(*scales, "scales");
}

const std::vector<Row> &RowSolver::solve(const Task &task) {
  mask_.set_q_len(task.sequence.q_len);
  score_.set_q_len(task.sequence.q_len);
  rows_.resize(task.queries.size());
  for (size_t i = 0; i < rows_.size(); ++i)
    begin_row(rows_[i], task, task.queries[i]);
  seen_keys_.clear();
  for (int64_t k = 0; k < task.sequence.k_len; ++k)
    if (std::ranges::any_of(rows_, [&](const Row &row) { return row.visible[k] != 0; }))
      seen_keys_.push_back(k);
  multiply_keys(task);
  for (size_t i = 0; i < rows_.size(); ++i)
    weigh_row(rows_[i], task, task.queries[i]);
  return rows_;
}

void RowSolver::begin_row(Row &row, const Task &task, int64_t q) {
  const int64_t keys = task.sequence.k_len;
  row.q.resize(arguments_.q.shape()[3]);
  read_query(arguments_, task.sequence, task.h, q, row.q);
  row.visible.assign(keys, 1);
  mask_.evaluate(task.sequence.b, task.h, q, row.visible);
  std::ranges::transform(row.visible, count_listed(arguments_, task.sequence, task.h, q),
                         row.visible.begin(), std::multiplies());
  row.products.assign(keys, 0);
  row.plain_products.assign(keys, 0);

  Dropout dropout = arguments_.dropout;
  if (const std::optional<Tensor> seed = std::exchange(dropout.seed_tensor, {})) {
    require_host_memory(*seed, "seed_tensor");
    dropout.seed = element<int64_t>(*seed, 0);
  }
  row.kept.assign(keys, 1 / (1 - double{dropout.probability}));
  for (int64_t k = 0; dropout.probability > 0 && k < keys; ++k)
    if (row.visible[k] != 0 && !dropout.keeps(task.sequence.b, task.h, q, k))
      row.kept[k] = 0;
}

void RowSolver::multiply_keys(const Task &task) {
  const double scale = arguments_.scale_or_default();
  const Arithmetic plain = Arithmetic::plain(arguments_);
  std::vector<double> key(arguments_.k.shape()[3]);
  for (int64_t k : seen_keys_) {
    read_key(arguments_, task.sequence, task.kv_head, k, key);
    for (Row &row : rows_) {
      row.products[k] = scale * dot(key, row.q);
      if (plain.dtype == DType::f32)
        row.plain_products[k] = plain.round(scale * plain.dot(key, row.q));
    }
  }
}

void RowSolver::weigh_row(Row &row, const Task &task, int64_t q) {
  const DType dtype = arguments_.out.dtype();
  const int64_t keys = task.sequence.k_len;
  std::vector<double> &scores = row.exact.weights = row.products;
  score_.evaluate(task.sequence.b, task.h, q, scores);
  row.plain.weights = dtype == DType::f32 ? row.plain_products : scores;
  if (dtype == DType::f32)
    score_.evaluate(task.sequence.b, task.h, q, row.plain.weights);
  for (int64_t k = 0; k < keys; ++k) {
    if (row.visible[k] == 0)
      scores[k] = row.plain.weights[k] = hidden;
    const double score = row.plain.weights[k];
    // A score past f16's range would make the yardstick NaN, and the rule empty.
    const double plain = rounded(score, dtype);
    row.plain.weights[k] = std::isfinite(plain) ? plain : static_cast<float>(score);
  }

  const std::optional<Tensor> &sinks = arguments_.sinks;
  const double sink = sinks ? element<double>(*sinks, offset_of(*sinks, {task.h})) : hidden;
  normalize(row.exact, row.visible, sink);
  normalize(row.plain, row.visible, sink);
  round_weights(row.plain.weights, arguments_.q.dtype());
  row.plain.sink_weight = rounded(row.plain.sink_weight, dtype);
}

} // namespace kiln::reference
