#include "gradients.h"

namespace kiln::test {

Gradients::Gradients(Call &call, const std::vector<Binding> &tables) : call(call) {
  Memory &memory = call.memory;
  const AttentionArguments &forward = call.arguments;
  const Layout layout = call.problem.layout;
  const auto output_like = [&](const Tensor &tensor) {
    return memory.output(tensor.dtype(), tensor.shape(), layout);
  };
  arguments = {.dout =
                   memory.input(call.problem.dtype, forward.out.shape(), memory.normal(), layout),
               .dq = output_like(forward.q),
               .dk = output_like(forward.k),
               .dv = output_like(forward.v)};
  if (forward.sinks)
    arguments.dsinks = output_like(*forward.sinks);
  for (const auto &[name, table] : tables)
    arguments.tables.push_back({name, memory.output(DType::f32, std::get<Tensor>(table).shape())});
}

void Gradients::add_dlse() {
  // As large as the product of a row of dout with one of out, which it joins.
  arguments.dlse = call.memory.input(DType::f32, call.arguments.lse->shape(), call.memory.normal(4),
                                     call.problem.layout);
}

void Gradients::compute(const Attention &attention, const std::vector<Binding> &bindings) {
  attention.forward(call.arguments, bindings);
  for (const Tensor &output : outputs())
    call.memory.poison(output);
  attention.backward(call.arguments, arguments, bindings);
  device().synchronize();
}

testing::AssertionResult Gradients::are_right(const Attention &attention,
                                              const std::vector<Binding> &bindings) {
  compute(attention, bindings);
  const std::vector<Tensor> tensors = outputs();
  for (size_t i = 0; i < tensors.size(); ++i)
    if (const auto written = call.memory.is_written_exactly(tensors[i]); !written)
      return testing::AssertionFailure() << call.description() << "gradient " << i
                                         << " (dq, dk, dv, sinks, tables): " << written.message();
  return are_accurate(attention.variant(), bindings);
}

testing::AssertionResult Gradients::are_accurate(const Variant &variant,
                                                 const std::vector<Binding> &bindings) {
  const reference::GradientAccuracy found = accuracy(variant, bindings);
  return testing::AssertionResult(found.passed()) << call.description() << '\n'
                                                  << found.to_string();
}

reference::GradientAccuracy Gradients::accuracy(const Variant &variant,
                                                const std::vector<Binding> &bindings) {
  device().synchronize();
  Memory &memory = call.memory;
  GradientArguments host = arguments;
  for (Tensor *tensor : {&host.dout, &host.dq, &host.dk, &host.dv})
    *tensor = memory.on_host(*tensor);
  for (std::optional<Tensor> *tensor : {&host.dlse, &host.dsinks})
    if (*tensor)
      *tensor = memory.on_host(**tensor);
  host.tables = memory.on_host(host.tables);

  // The sample is rounded up to whole key heads, and must have the first and the last.
  const Problem &problem = call.problem;
  const int64_t rows_each = problem.q_len * problem.heads / std::max<int64_t>(problem.kv_heads, 1);
  return reference::check_gradients(variant, call.on_host(), host, memory.on_host(bindings),
                                    {.rows = std::max(call.sample().rows, 2 * rows_each)});
}

std::vector<Tensor> Gradients::outputs() const {
  std::vector<Tensor> tensors{arguments.dq, arguments.dk, arguments.dv};
  if (arguments.dsinks)
    tensors.push_back(*arguments.dsinks);
  for (const Binding &table : arguments.tables)
    tensors.push_back(std::get<Tensor>(table.value));
  return tensors;
}

std::vector<float> Gradients::values() {
  std::vector<float> joined;
  for (const Tensor &output : outputs())
    std::ranges::copy(call.memory.values(output), std::back_inserter(joined));
  return joined;
}

} // namespace kiln::test
