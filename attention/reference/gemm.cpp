#include <kiln/reference.h>

#include "attention/reference/accuracy.h"
#include "attention/reference/elements.h"
#include "attention/reference/evaluator.h"
#include "attention/reference/parallel.h"

#include <optional>

namespace kiln::reference {

Accuracy check(const Epilogue &epilogue, const GemmArguments &arguments, const Bindings &bindings,
               Sample sample) {
  arguments.validate();
  require_host_memory(arguments.a, "a");
  require_host_memory(arguments.b, "b");
  Judge judge(arguments.out);
  std::optional<Evaluator> evaluator;
  if (!epilogue.empty() && arguments.out.elements() != 0)
    evaluator.emplace(*epilogue.region(), /*column=*/1, bindings);

  const int64_t columns = arguments.b.shape()[0];
  const int64_t depth = arguments.b.shape()[1];
  std::vector<double> b(columns * depth);
  for (int64_t column = 0; column < columns; ++column)
    read_row(arguments.b, {column}, row_of(b, column, depth));

  const std::vector<int64_t> rows = sampled_rows(arguments.a.shape()[0], sample);
  parallel_for(std::ssize(rows), [&, evaluator](int64_t task) mutable {
    const int64_t row = rows[task];
    std::vector<double> a(depth);
    read_row(arguments.a, {row}, a);
    std::vector<double> exact(columns);
    std::vector<double> plain(columns);
    for (int64_t column = 0; column < columns; ++column) {
      exact[column] = dot(a, row_of(b, column, depth));
      plain[column] = rounded(exact[column], arguments.out.dtype());
    }
    if (evaluator) {
      evaluator->evaluate({row, 0}, exact);
      evaluator->evaluate({row, 0}, plain);
    }
    judge.add_row({row}, exact, plain);
  });
  return judge.verdict();
}

} // namespace kiln::reference
