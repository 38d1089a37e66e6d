// Attention by its definition: all of a row's scores, then their softmax, then the weighted values.

#include <kiln/reference.h>

#include "attention/reference/accuracy.h"
#include "attention/reference/elements.h"
#include "attention/reference/parallel.h"
#include "attention/reference/rows.h"

namespace kiln::reference {
namespace {

struct Output {
  std::vector<double> exact, plain;
};

std::vector<Output> multiply_values(const AttentionArguments &arguments, const Task &task,
                                    std::span<const Row> rows, std::span<const int64_t> keys) {
  const Arithmetic plain = Arithmetic::plain(arguments);
  std::vector<double> value(arguments.v.shape()[3]);
  std::vector<Output> outputs(rows.size(), {value, value});
  for (int64_t k : keys) {
    read_value(arguments, task.sequence, task.kv_head, k, value);
    for (size_t i = 0; i < rows.size(); ++i) {
      const Row &row = rows[i];
      add_scaled(outputs[i].exact, row.exact.weights[k] * row.kept[k], value);
      plain.add_scaled(outputs[i].plain, plain.round(row.plain.weights[k] * row.kept[k]), value);
    }
  }
  return outputs;
}

/// Calls `use(indices, output, row)` for each sampled row of `out`, from several threads.
template <class Use>
void solve_rows(const Variant &variant, const AttentionArguments &arguments,
                const Bindings &bindings, Sample sample, const Use &use) {
  const Dims &shape = arguments.q.shape();
  const std::vector<Task> tasks =
      tasks_for(arguments, sampled_rows(shape[0] * shape[1] * shape[2], sample));
  if (tasks.empty())
    return;
  parallel_for(std::ssize(tasks),
               [&, solver = RowSolver(variant, arguments, bindings)](int64_t index) mutable {
                 const Task &task = tasks[index];
                 const std::vector<Row> &rows = solver.solve(task);
                 const auto outputs = multiply_values(arguments, task, rows, solver.seen_keys());
                 for (size_t i = 0; i < rows.size(); ++i)
                   use(task.sequence.query_indices(task.h, task.queries[i]), outputs[i], rows[i]);
               });
}

} // namespace

Accuracy check(const Variant &variant, const AttentionArguments &arguments,
               const Bindings &bindings, Sample sample) {
  arguments.validate();
  const std::optional<Tensor> &lse = arguments.lse, &max_scores = arguments.max_scores;
  if (lse)
    require_host_memory(*lse, "lse");
  if (max_scores)
    require_host_memory(*max_scores, "max_scores");
  Judge judge(arguments.out, "out", {Arithmetic::plain(arguments)});
  solve_rows(variant, arguments, bindings, sample,
             [&](const Dims &indices, const Output &output, const Row &row) {
               judge.add_row(indices, output.exact, output.plain);
               const auto read = [&](const Tensor &column) {
                 return element<double>(column, offset_of(column, indices));
               };
               if (lse)
                 judge.add_lse(read(*lse), row.exact.lse, row.plain.lse);
               if (max_scores)
                 judge.add_lse(read(*max_scores), row.exact.max_score, row.plain.max_score);
             });
  return judge.verdict();
}

AttentionResult attention(const Variant &variant, const AttentionArguments &arguments,
                          const Bindings &bindings) {
  const Dims &shape = arguments.q.shape();
  const int64_t v_dim = arguments.v.shape()[3];
  AttentionArguments inputs = arguments;
  const DType dtype = arguments.q.dtype() == DType::e4m3 ? DType::bf16 : arguments.q.dtype();
  inputs.out = Tensor(nullptr, dtype, {shape[0], shape[1], shape[2], v_dim});
  inputs.lse = inputs.max_scores = std::nullopt;
  inputs.validate();

  AttentionResult result;
  result.lse.resize(shape[0] * shape[1] * shape[2]);
  result.max_scores.resize(result.lse.size());
  result.out.resize(inputs.out.elements());
  solve_rows(variant, inputs, bindings, {},
             [&](const Dims &at, const Output &output, const Row &row) {
               const int64_t index = (at[0] * shape[1] + at[1]) * shape[2] + at[2];
               result.lse[index] = row.exact.lse;
               result.max_scores[index] = row.exact.max_score;
               std::ranges::copy(output.exact, result.out.begin() + index * v_dim);
             });
  return result;
}

} // namespace kiln::reference
