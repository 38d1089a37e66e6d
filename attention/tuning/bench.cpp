#include "attention/tuning/bench.h"

#include "runtime/place.h"
#include "runtime/targets.h"
#include "support/message.h"

#include <kiln/reference.h>
#include <kiln/saved_variant.h>

#include <algorithm>
#include <cstring>

namespace kiln::tuning {
namespace {

/// The f64 reference is far slower than any schedule.
constexpr reference::Sample sample{.rows = 128};
constexpr double batch_seconds = 0.005;
constexpr int batches = 7;

/// Calls `visit(tensor, is_result)` for each tensor, always in one order. Results are what the
/// kernels that are being tuned write.
void for_each_tensor(ExampleCall &call, std::vector<Binding> &bindings, auto visit) {
  const auto visit_any = [&](std::initializer_list<std::optional<Tensor> *> tensors,
                             bool is_result) {
    for (std::optional<Tensor> *tensor : tensors)
      if (*tensor)
        visit(**tensor, is_result);
  };
  const auto visit_bound = [&](std::vector<Binding> &all, bool is_result) {
    for (Binding &binding : all)
      if (Tensor *tensor = std::get_if<Tensor>(&binding.value))
        visit(*tensor, is_result);
  };
  auto &[q, k, v, out, lse, scale, sinks, dropout, sequences, scales, max_scores, indices,
         allow_tf32] = call.arguments;
  for (Tensor *tensor : {&q, &k, &v, &out})
    visit(*tensor, tensor == &out && !call.gradients);
  visit_any({&lse, &max_scores}, !call.gradients);
  visit_any({&sinks, &sequences.q_offsets, &sequences.k_offsets, &sequences.k_lengths,
             &sequences.page_table, &scales.q, &scales.k, &scales.v, &dropout.seed_tensor,
             &indices},
            false);
  visit_bound(bindings, false);
  if (!call.gradients)
    return;
  auto &[dout, dq, dk, dv, dlse, dsinks, tables, workspace] = *call.gradients;
  for (Tensor *tensor : {&dout, &dq, &dk, &dv})
    visit(*tensor, tensor != &dout);
  visit_any({&dlse}, false);
  visit_any({&dsinks}, true);
  visit_bound(tables, true);
}

int64_t span_of(const Tensor &tensor) {
  int64_t last = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.strides()[dim] < 0)
      fail_argument("tuning takes no tensor with a negative stride");
    last += (tensor.shape()[dim] - 1) * tensor.strides()[dim];
  }
  return tensor.elements() == 0 ? 0 : last + 1;
}

} // namespace

Bench::Bench(const Variant &variant, const ExampleCall &call, const Bindings &bindings,
             const TuneOptions &options)
    : variant_(variant), options_(options), original_{call, {}} {
  if (original_.call.gradients)
    original_.call.gradients->workspace = {};
  for (const VariantParameter &parameter : parameters_of(variant))
    if (const Binding *binding = bindings.find(parameter.name))
      original_.bindings.push_back(*binding);

  for_each_tensor(original_.call, original_.bindings, [&](const Tensor &tensor, bool is_result) {
    const Buffer copy(Device::emulator(), tensor.dtype(), {span_of(tensor)});
    if (tensor.elements() != 0) {
      if (!tensor.data() || !runtime::is_emulator(runtime::Place({&tensor}).device()))
        fail_argument(
            "tuning copies its call to the device, so every tensor must be in host memory");
      std::memcpy(copy.tensor().data(), tensor.data(), span_of(tensor) * size_of(tensor.dtype()));
    }
    copies_.push_back({copy.to(options.device), copy, is_result});
  });
  if (const Call on_device = view(&Copy::on_device); call.gradients)
    make({}).forward(on_device.call.arguments, on_device.bindings);
}

Bench::Call Bench::view(Buffer Copy::*place) const {
  Call moved = original_;
  for_each_tensor(moved.call, moved.bindings,
                  [&, copy = copies_.begin()](Tensor &tensor, bool) mutable {
                    tensor = {(*copy++.*place).tensor().data(), tensor.dtype(), tensor.shape(),
                              tensor.strides()};
                  });
  return moved;
}

Attention Bench::make(const Schedule &schedule) const {
  AttentionOptions options{.deterministic = options_.deterministic};
  (original_.call.gradients ? options.backward_schedule : options.schedule) = schedule;
  return Attention(variant_, options);
}

std::vector<Kernel> Bench::kernels(const Attention &attention) const {
  const auto [call, bindings] = view(&Copy::on_device);
  return call.gradients ? attention.backward_kernels(call.arguments, *call.gradients, bindings)
                        : std::vector{attention.kernel(call.arguments, bindings)};
}

/// Otherwise a schedule that writes nothing would pass, on the results of the one before.
void Bench::poison_outputs() {
  for (auto &[on_device, on_host, is_result] : copies_)
    if (const Tensor span = on_host; is_result) {
      std::memset(span.data(), 0xff, span.elements() * size_of(span.dtype()));
      on_device = on_host.to(options_.device);
    }
}

std::string Bench::check() {
  for (auto &[on_device, on_host, is_result] : copies_)
    if (is_result)
      on_host = on_device.to(Device::emulator());
  const auto [call, bindings] = view(&Copy::on_host);
  const auto describe = [](const auto &accuracy) {
    return accuracy.passed() ? "" : "wrong: " + accuracy.to_string();
  };
  return call.gradients ? describe(reference::check_gradients(variant_, call.arguments,
                                                              *call.gradients, bindings, sample))
                        : describe(reference::check(variant_, call.arguments, bindings, sample));
}

void Bench::measure(const Attention &attention, Trial &trial) {
  poison_outputs();
  const auto [call, bindings] = view(&Copy::on_device);
  const auto time = [&](int launches) {
    return options_.device.time([&] {
      for (int count = 0; count < launches; ++count)
        if (call.gradients)
          attention.backward(call.arguments, *call.gradients, bindings);
        else
          attention.forward(call.arguments, bindings);
    }) / launches;
  };
  time(1); // This one loads the kernels.
  trial.failure = check();
  if (!trial.failure.empty())
    return;
  const auto launches =
      static_cast<int>(std::clamp(batch_seconds / std::max(time(1), 1e-9), 1.0, 200.0));
  std::array<double, batches> times{};
  std::ranges::generate(times, [&] { return time(launches); });
  std::ranges::sort(times);
  trial.seconds = times[batches / 2];
}

} // namespace kiln::tuning
