// The gradients of attention by the chain rule, a step at a time: in f64, and again as the plain
// algorithm finds them, which rounds to the dtype after each step.

#include <kiln/reference.h>

#include "attention/reference/accuracy.h"
#include "attention/reference/elements.h"
#include "attention/reference/parallel.h"
#include "attention/reference/rows.h"
#include "support/message.h"

#include <cmath>
#include <set>

namespace kiln::reference {
namespace {

/// The rows of q that are solved.
struct Coverage {
  std::vector<int64_t> rows;
  /// The key heads, as entry * kv_heads + head, whose queries are all among them. Both lists rise.
  std::vector<int64_t> key_heads;
};

Coverage cover(const AttentionArguments &arguments, Sample sample) {
  constexpr int64_t most_pairs = int64_t{1} << 28;
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  const int64_t rows_each = k[1] == 0 ? 0 : q[1] / k[1] * q[2];
  if (arguments.sequences.page_table) // Any sequence may have any page.
    return {sampled_rows(q[0] * q[1] * q[2], {}), sampled_rows(k[0] * k[1], {})};
  int64_t pairs = 0; // Of one query head in each entry of q.
  for (const Sequence &sequence : sequences_of(arguments))
    pairs += sequence.q_len * sequence.k_len;
  if (sample.rows < 0 ||
      (sample.rows > 0 && rows_each > 0 && q[1] / k[1] * pairs > most_pairs * q[0]))
    return {sampled_rows(q[0] * q[1] * q[2], sample)};

  const int64_t count =
      sample.rows == 0 ? 0 : (sample.rows - 1) / std::max<int64_t>(rows_each, 1) + 1;
  const std::vector<int64_t> groups = sampled_rows(q[0] * k[1], {count});
  Coverage coverage;
  for (int64_t group : groups)
    for (int64_t row = 0; row < rows_each; ++row)
      coverage.rows.push_back(group * rows_each + row);
  // Packed queries may take their keys from a plain batch, and then one group reads every entry.
  for (int64_t entry = 0; entry < (arguments.sequences.q_offsets ? k[0] : 1); ++entry)
    for (int64_t group : groups)
      coverage.key_heads.push_back(entry * k[1] + group);
  return coverage;
}

/// What one of the two algorithms finds, dense over what is covered.
struct Sums {
  std::vector<double> dq, dk, dv, dsinks;
  TableGradients tables;
};

/// The two algorithms differ only in these.
struct Algorithm {
  Softmax Row::*softmax;
  Arithmetic arithmetic;
  Sums sums = {};

  double round(double value) const { return arithmetic.round(value); }
};

class GradientSolver {
public:
  GradientSolver(const Variant &variant, const AttentionArguments &arguments,
                 const GradientArguments &gradients, const Bindings &bindings, Sample sample)
      : arguments_(arguments), gradients_(gradients), dim_(arguments.q.shape()[3]),
        v_dim_(arguments.v.shape()[3]), keys_(arguments.k.shape()[2]),
        coverage_(
            cover(arguments, gradients.dsinks || !gradients.tables.empty() ? Sample() : sample)),
        algorithms_{{{&Row::exact, {}}, {&Row::plain, Arithmetic::plain(arguments)}}} {
    require_host_memory(gradients.dout, "dout");
    if (gradients.dlse)
      require_host_memory(*gradients.dlse, "dlse");
    PairFunction score(variant.score, arguments.q.shape()[2], bindings);
    for (Algorithm &algorithm : algorithms_)
      algorithm.sums = zeros(score, algorithm.arithmetic);

    const std::vector<Task> tasks = tasks_for(arguments, coverage_.rows);
    parallel_for(std::ssize(tasks), [&, score, solver = RowSolver(variant, arguments, bindings)](
                                        int64_t index) mutable {
      const std::vector<Row> &rows = solver.solve(tasks[index]);
      score.set_q_len(tasks[index].sequence.q_len);
      solve(tasks[index], rows, solver.seen_keys(), score);
    });
  }

  const Coverage &coverage() const { return coverage_; }
  const Sums &exact() const { return algorithms_[0].sums; }
  const Sums &plain() const { return algorithms_[1].sums; }

private:
  using Matrix = std::vector<std::vector<double>>;

  Sums zeros(const PairFunction &score, const Arithmetic &arithmetic) const {
    const size_t keys = coverage_.key_heads.size() * keys_;
    Sums sums{.dq = std::vector<double>(coverage_.rows.size() * dim_),
              .dk = std::vector<double>(keys * dim_),
              .dv = std::vector<double>(keys * v_dim_),
              .dsinks = std::vector<double>(arguments_.q.shape()[1]),
              .tables = {{}, arithmetic.sum_dtype()}};
    for (const Binding &binding : gradients_.tables) {
      const Tensor *table = score.float_table(binding.name);
      const auto *gradient = std::get_if<Tensor>(&binding.value);
      if (!table)
        fail_argument("'", binding.name,
                      "' has no gradient: it is not a float Table that the score function reads");
      if (!gradient || gradient->shape() != table->shape())
        fail_argument("the gradient of '", binding.name, "' must have its table's shape, ",
                      table->shape().to_string());
      sums.tables.by_name[std::string(binding.name)].resize(table->elements());
    }
    return sums;
  }

  void solve(const Task &task, std::span<const Row> rows, std::span<const int64_t> seen_keys,
             PairFunction &score) {
    Matrix dout(rows.size(), std::vector<double>(v_dim_));
    for (size_t i = 0; i < rows.size(); ++i)
      read_row(gradients_.dout, task.sequence.query_indices(task.h, task.queries[i]), dout[i]);

    Matrix dweights(rows.size(), std::vector<double>(task.sequence.k_len));
    std::vector<double> value(v_dim_);
    for (Algorithm &algorithm : algorithms_) {
      // In 16 bits, the plain algorithm finds the sums that the exact one has.
      if (const DType dtype = algorithm.arithmetic.dtype;
          dtype == DType::f64 || dtype == DType::f32) {
        for (int64_t k : seen_keys) {
          read_value(arguments_, task.sequence, task.kv_head, k, value);
          for (size_t i = 0; i < rows.size(); ++i)
            dweights[i][k] = algorithm.arithmetic.dot(value, dout[i]);
        }
      }
      Matrix dproducts = dweights;
      for (size_t i = 0; i < rows.size(); ++i) {
        through_softmax(algorithm, task, task.queries[i], rows[i], dproducts[i]);
        through_score(algorithm, task, task.queries[i], rows[i], score, dproducts[i]);
      }
      through_products(algorithm, task, rows, seen_keys, dout, dproducts);
    }
  }

  /// Turns the gradient of a row's weights after dropout into that of its scores.
  void through_softmax(Algorithm &algorithm, const Task &task, int64_t q, const Row &row,
                       std::span<double> gradient) {
    const Softmax &softmax = row.*algorithm.softmax;
    for (int64_t k = 0; k < task.sequence.k_len; ++k)
      gradient[k] =
          softmax.weights[k] == 0 ? 0 : algorithm.round(algorithm.round(gradient[k]) * row.kept[k]);
    const std::optional<Tensor> &dlse = gradients_.dlse;
    const Dims indices = task.sequence.query_indices(task.h, q);
    const double shared = (dlse ? element<double>(*dlse, offset_of(*dlse, indices)) : 0) -
                          dot(softmax.weights, gradient);
    for (int64_t k = 0; k < task.sequence.k_len; ++k)
      if (softmax.weights[k] != 0)
        gradient[k] = algorithm.round(softmax.weights[k] * (gradient[k] + shared));
    if (softmax.sink_weight != 0) {
      const std::scoped_lock lock(lock_for(task.h));
      double &sum = algorithm.sums.dsinks[task.h];
      sum = rounded(sum + algorithm.round(softmax.sink_weight * shared),
                    algorithm.arithmetic.sum_dtype());
    }
  }

  /// Turns the gradient of a row's scores into that of its products before the scale.
  void through_score(Algorithm &algorithm, const Task &task, int64_t q, const Row &row,
                     PairFunction &score, std::span<double> gradient) const {
    score.pull_back(task.sequence.b, task.h, q, row.products, gradient, algorithm.sums.tables);
    const double scale = arguments_.scale_or_default();
    for (double &each : gradient)
      if (each != 0)
        each = algorithm.round(algorithm.round(each) * scale);
  }

  void through_products(Algorithm &algorithm, const Task &task, std::span<const Row> rows,
                        std::span<const int64_t> seen_keys, const Matrix &dout,
                        const Matrix &dproducts) {
    const auto place = [](const std::vector<int64_t> &list, int64_t number) {
      return std::ranges::lower_bound(list, number) - list.begin();
    };
    const Dims &q = arguments_.q.shape();
    const Dims first = task.sequence.query_indices(task.h, task.queries[0]);
    const int64_t first_row = place(coverage_.rows, (first[0] * q[1] + task.h) * q[2] + first[2]);

    Sums &sums = algorithm.sums;
    const Arithmetic &arithmetic = algorithm.arithmetic;
    std::vector<double> key(dim_), dk, dv;
    for (int64_t k : seen_keys) {
      read_key(arguments_, task.sequence, task.kv_head, k, key);
      dk.assign(dim_, 0);
      dv.assign(v_dim_, 0);
      for (size_t i = 0; i < rows.size(); ++i) {
        const double weight = (rows[i].*algorithm.softmax).weights[k];
        if (weight == 0)
          continue;
        arithmetic.add_scaled(row_of(sums.dq, first_row + i, dim_), dproducts[i][k], key);
        arithmetic.add_scaled(dk, dproducts[i][k], rows[i].q);
        arithmetic.add_scaled(dv, algorithm.round(weight * rows[i].kept[k]), dout[i]);
      }
      const std::optional<Dims> at = key_indices(arguments_, task.sequence, task.kv_head, k);
      if (coverage_.key_heads.empty() || !at)
        continue;
      const int64_t key_head = (*at)[0] * arguments_.k.shape()[1] + task.kv_head;
      const int64_t key_row = place(coverage_.key_heads, key_head) * keys_ + (*at)[2];
      const std::scoped_lock lock(lock_for(key_row));
      const Arithmetic adding{arithmetic.sum_dtype()};
      adding.add_scaled(row_of(sums.dk, key_row, dim_), 1, dk);
      adding.add_scaled(row_of(sums.dv, key_row, v_dim_), 1, dv);
    }
  }

  std::mutex &lock_for(int64_t number) { return locks_[number % locks_.size()]; }

  const AttentionArguments &arguments_;
  const GradientArguments &gradients_;
  int64_t dim_, v_dim_, keys_;
  Coverage coverage_;
  std::array<Algorithm, 2> algorithms_;
  std::array<std::mutex, 61> locks_; ///< For the sums that several tasks add to.
};

std::string name_of_gradient(std::string_view table) { return concat("d(", table, ")"); }

/// The error allowed in a gradient that is 0 throughout, from the inputs that these rows of q use.
double limit_at_zero(const AttentionArguments &arguments, const GradientArguments &gradients,
                     std::span<const int64_t> rows) {
  double dout = 0, v = 0, q_or_k = 0;
  std::vector<double> values;
  const auto raise = [&](double &largest, const Tensor &tensor, const Dims &indices) {
    values.resize(tensor.shape()[3]);
    read_row(tensor, indices, values);
    for (double value : values)
      largest = std::fmax(largest, std::abs(value));
  };
  std::set<std::pair<int64_t, int64_t>> heads_read;
  for (const auto &[sequence, h, kv_head, queries] : tasks_for(arguments, rows)) {
    if (sequence.k_len == 0)
      continue;
    for (int64_t q : queries) {
      raise(dout, gradients.dout, sequence.query_indices(h, q));
      raise(q_or_k, arguments.q, sequence.query_indices(h, q));
    }
    if (!heads_read.emplace(sequence.b, kv_head).second)
      continue;
    for (int64_t k = 0; k < sequence.k_len; ++k) {
      if (const std::optional<Dims> indices = key_indices(arguments, sequence, kv_head, k)) {
        raise(v, arguments.v, *indices);
        raise(q_or_k, arguments.k, *indices);
      }
    }
  }
  return 1e-4 * dout * v * q_or_k;
}

} // namespace

GradientAccuracy check_gradients(const Variant &variant, const AttentionArguments &arguments,
                                 const GradientArguments &gradients, const Bindings &bindings,
                                 Sample sample) {
  gradients.validate(arguments);
  const GradientSolver solver(variant, arguments, gradients, bindings, sample);
  const Coverage &coverage = solver.coverage();
  const Sums &exact = solver.exact(), &plain = solver.plain();

  const int64_t k_len = arguments.k.shape()[2];
  std::vector<int64_t> keys;
  for (int64_t key_head : coverage.key_heads)
    for (int64_t k = 0; k < k_len; ++k)
      keys.push_back(key_head * k_len + k);
  const Rule rule{.arithmetic = Arithmetic::plain(arguments),
                  .plain_errors = 3,
                  .limit_at_zero = limit_at_zero(arguments, gradients, coverage.rows)};

  GradientAccuracy accuracy;
  const auto judge = [&](const std::string &name, const Tensor &got, std::span<const int64_t> rows,
                         std::span<const double> exact_rows, std::span<const double> plain_rows) {
    const int64_t columns = got.shape()[got.rank() - 1];
    Judge each(got, name, rule);
    for (size_t i = 0; i < rows.size(); ++i)
      each.add_row(indices_of_row(got, rows[i]), row_of(exact_rows, i, columns),
                   row_of(plain_rows, i, columns));
    accuracy.gradients[name] = each.verdict();
  };
  const auto all_rows = [](const Tensor &tensor) {
    const int64_t columns = std::max<int64_t>(tensor.shape()[tensor.rank() - 1], 1);
    return sampled_rows(tensor.elements() / columns, {});
  };

  judge("dq", gradients.dq, coverage.rows, exact.dq, plain.dq);
  judge("dk", gradients.dk, keys, exact.dk, plain.dk);
  judge("dv", gradients.dv, keys, exact.dv, plain.dv);
  if (gradients.dsinks)
    judge("dsinks", *gradients.dsinks, all_rows(*gradients.dsinks), exact.dsinks, plain.dsinks);
  for (const auto &[name, value] : gradients.tables) {
    const auto &got = std::get<Tensor>(value);
    judge(name_of_gradient(name), got, all_rows(got), exact.tables.by_name.find(name)->second,
          plain.tables.by_name.find(name)->second);
  }
  return accuracy;
}

std::map<std::string, std::vector<double>> attention_gradients(const Variant &variant,
                                                               const AttentionArguments &arguments,
                                                               const GradientArguments &gradients,
                                                               const Bindings &bindings) {
  gradients.validate(arguments);
  const GradientSolver solver(variant, arguments, gradients, bindings, {});
  const Sums &exact = solver.exact();
  std::map<std::string, std::vector<double>> result{
      {"dq", exact.dq}, {"dk", exact.dk}, {"dv", exact.dv}};
  if (gradients.dsinks)
    result["dsinks"] = exact.dsinks;
  for (const auto &[name, values] : exact.tables.by_name)
    result[name_of_gradient(name)] = values;
  return result;
}

} // namespace kiln::reference
