#include "capi/call.h"
#include "runtime/device/cuda_device.h"

#include <kiln/export.h>
#include <kiln/faults.h>
#include <kiln/reference.h>

using namespace kiln;
using namespace kiln::c_api;

namespace {

void expect_on_host(const Tensor &tensor, std::string_view name) {
  if (tensor.elements() == 0)
    return;
  if (!tensor.data())
    fail_argument("'", name, "' has a null address");
  if (runtime::find_gpu_memory(tensor.data()))
    fail_argument("'", name, "' is on a GPU, and this function works in host memory; copy it");
}

void expect_on_host(const Sequences &sequences) {
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = sequences;
  for (const auto &[tensor, name] :
       {std::pair(q_offsets, "q_offsets"), std::pair(k_offsets, "k_offsets"),
        std::pair(k_lengths, "k_lengths"), std::pair(page_table, "page_table")})
    if (tensor)
      expect_on_host(*tensor, name);
}

kiln_status create_plan(const kiln_call *call, PlanScope scope, kiln_plan **result) {
  return produce(result, [&] {
    const Call c(call);
    return Plans::add(std::make_shared<Plan>(
        c.attention()->plan(c.arguments, c.bindings(), c.given.stream, scope)));
  });
}

} // namespace

kiln_status kiln_attention_create(const kiln_variant *variant, const kiln_options *options,
                                  kiln_attention **result) {
  return produce(result, [&] {
    return Attentions::add(std::make_shared<Attention>(to_variant(variant), to_options(options)));
  });
}

kiln_status kiln_attention_load(const char *path, kiln_attention **result) {
  return produce(result, [&] {
    return Attentions::add(std::make_shared<Attention>(Attention::load(not_null(path, "path"))));
  });
}

kiln_status kiln_attention_destroy(kiln_attention *attention) {
  return Attentions::destroy(attention, "attention");
}

kiln_status kiln_attention_variant(const kiln_attention *attention, kiln_variant **result) {
  return produce(result, [&] { return hold(Attentions::get(attention, "attention")->variant()); });
}

kiln_status kiln_forward(const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    if (c.given.plan)
      c.attention()->forward(*Plans::get(c.given.plan, "plan"), c.arguments, c.bindings(),
                             c.given.stream);
    else
      c.attention()->forward(c.arguments, c.bindings(), c.given.stream);
  });
}

kiln_status kiln_backward(const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    c.attention()->backward(c.arguments, c.gradients(), c.bindings(), c.given.stream);
  });
}

kiln_status kiln_prepare_backward(const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    c.attention()->prepare_backward(c.arguments, c.gradients(), c.bindings());
  });
}

kiln_status kiln_workspace_bytes(const kiln_call *call, size_t *result) {
  return produce(result, [&] {
    const Call c(call);
    return c.attention()->workspace_bytes(c.arguments, c.gradients());
  });
}

kiln_status kiln_plan_create(const kiln_call *call, kiln_plan **result) {
  return create_plan(call, PlanScope::work_and_tiles, result);
}

kiln_status kiln_plan_create_work(const kiln_call *call, kiln_plan **result) {
  return create_plan(call, PlanScope::work, result);
}

kiln_status kiln_plan_renew(const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    c.attention()->renew(*Plans::get(c.given.plan, "plan"), c.arguments, c.bindings(),
                         c.given.stream);
  });
}

kiln_status kiln_plan_destroy(kiln_plan *plan) { return Plans::destroy(plan, "plan"); }

kiln_status kiln_check_indices(const kiln_call *call, int64_t rows) {
  return guarded([&] {
    const Call c(call);
    if (rows < 0)
      fail_argument("cannot check ", rows, " rows; pass 0 for all");
    for (const VariantParameter &parameter : parameters_of(c.attention()->variant()))
      if (const Binding *binding = c.bindings().find(parameter.name))
        if (const Tensor *table = std::get_if<Tensor>(&binding->value))
          expect_on_host(*table, parameter.name);
    expect_on_host(c.arguments.sequences);
    reference::check_indices(c.attention()->variant(), c.arguments, c.bindings(), {.rows = rows});
  });
}

kiln_status kiln_check_sequences(const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    expect_on_host(c.arguments.sequences);
    reference::check_sequences(c.arguments);
  });
}

kiln_status kiln_check() { return guarded(kiln::check); }

kiln_status kiln_reserve_multiprocessors(int32_t count, int32_t *previous) {
  return produce(previous, [&] { return reserve_multiprocessors(count); });
}

kiln_status kiln_dropout_pattern(float probability, uint64_t seed, const kiln_tensor *keep) {
  return guarded([&] {
    const Tensor tensor = to_tensor(keep, "keep");
    if (tensor.rank() != 4 || tensor.dtype() != DType::boolean)
      fail_argument("'keep' must be bool [batch, heads, q_len, k_len], but it is ",
                    name_of(tensor.dtype()), ' ', tensor.shape().to_string());
    expect_on_host(tensor, "keep");
    const Dropout dropout{probability, seed};
    const Dims &shape = tensor.shape(), &step = tensor.strides();
    auto *data = static_cast<uint8_t *>(tensor.data());
    for (int64_t b = 0; b < shape[0]; ++b)
      for (int64_t h = 0; h < shape[1]; ++h)
        for (int64_t q = 0; q < shape[2]; ++q)
          for (int64_t k = 0; k < shape[3]; ++k)
            data[b * step[0] + h * step[1] + q * step[2] + k * step[3]] = dropout.keeps(b, h, q, k);
  });
}

kiln_status kiln_export(const kiln_call *const *calls, size_t count, const char *targets,
                        const char *path) {
  return guarded([&] {
    if (count == 0)
      fail_argument("there is nothing to export; give at least one example of a call");
    std::shared_ptr<const Attention> first;
    std::vector<ExampleCall> examples;
    for (const kiln_call *call : std::span(not_null(calls, "calls"), count)) {
      const Call c(call);
      if (!first)
        first = c.attention();
      if (c.attention() != first)
        fail_argument("the calls have different attention objects; export each to its own file");
      examples.push_back({c.arguments, c.given.dq ? std::optional(c.gradients()) : std::nullopt});
    }
    first->export_to(not_null(path, "path"), examples, split_targets(targets));
  });
}

kiln_status kiln_export_calls(kiln_status (*calls)(void *context), void *context,
                              const char *targets, const char *path) {
  kiln_status of_calls = KILN_OK;
  const auto make_calls = [&] {
    of_calls = not_null(calls, "calls")(context);
    if (of_calls != KILN_OK)
      fail_argument("the calls to export failed: ", kiln_last_error());
  };
  const kiln_status own =
      guarded([&] { export_calls(not_null(path, "path"), make_calls, split_targets(targets)); });
  return of_calls != KILN_OK ? of_calls : own;
}

kiln_status kiln_load_serving(const char *path) {
  return guarded([&] { load_serving(not_null(path, "path")); });
}
