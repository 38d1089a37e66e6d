#include "capi/call.h"

#include "runtime/device/cuda_device.h"
#include "support/words.h"

namespace kiln::c_api {
namespace {

constexpr int dl_cuda_host = 3, dl_cuda_managed = 13;

DType dtype_of(const kiln_tensor &tensor, std::string_view name) {
  const auto [code, bits, lanes] = tensor.dtype;
  if (lanes == 1) {
    if (code == KILN_DL_BFLOAT && bits == 16)
      return DType::bf16;
    if (code == KILN_DL_FLOAT && (bits == 16 || bits == 32))
      return bits == 16 ? DType::f16 : DType::f32;
    if (code == KILN_DL_FLOAT && bits == 64)
      return DType::f64;
    if (code == KILN_DL_INT && (bits == 32 || bits == 64))
      return bits == 32 ? DType::i32 : DType::i64;
    if (code == KILN_DL_INT && bits == 8)
      return DType::i8;
    if (code == KILN_DL_BOOL && bits == 8)
      return DType::boolean;
    if (code == KILN_DL_FLOAT8_E4M3FN && bits == 8)
      return DType::e4m3;
  }
  fail_argument("'", name, "' has the DLPack dtype (code ", int{code}, ", bits ", int{bits},
                ", lanes ", lanes,
                "); convert it to bool, i8, i32, i64, f16, bf16, f32, f64 or e4m3fn");
}

template <class List>
void append(List &list, const kiln_binding *bindings, size_t count, const char *name) {
  if (count == 0)
    return;
  list.reserve(count);
  for (const kiln_binding &binding : std::span(not_null(bindings, name), count))
    list.push_back(to_binding(binding));
}

} // namespace

Tensor to_tensor(const kiln_tensor *tensor, std::string_view name) {
  if (!tensor)
    fail_argument("the tensor '", name, "' is null");
  if (const int device = tensor->device.device_type;
      device != KILN_DL_CPU && device != KILN_DL_CUDA && device != dl_cuda_host &&
      device != dl_cuda_managed)
    fail_argument("'", name, "' has the DLPack device type ", device,
                  "; put it in host memory or on a CUDA device");
  if (tensor->ndim < 0 || tensor->ndim > max_rank)
    fail_argument("'", name, "' has ", tensor->ndim, " dimensions, and the most is ", max_rank);
  if (tensor->ndim > 0 && !tensor->shape)
    fail_argument("the shape of '", name, "' is null");
  const auto dims = [&](const int64_t *values) { return Dims(std::span(values, tensor->ndim)); };
  const char *data =
      tensor->data ? static_cast<const char *>(tensor->data) + tensor->byte_offset : nullptr;
  const DType dtype = dtype_of(*tensor, name);
  return tensor->strides ? Tensor(data, dtype, dims(tensor->shape), dims(tensor->strides))
                         : Tensor(data, dtype, dims(tensor->shape));
}

Tensor to_leading_tensor(const kiln_tensor *tensor, std::string_view name) {
  const Tensor result = to_tensor(tensor, name);
  // The emulator would follow such an address. A launch checks that the rest are where this is.
  if (tensor->device.device_type == KILN_DL_CUDA && result.data() && result.elements() != 0 &&
      !runtime::find_gpu_memory(result.data()))
    fail_argument("'", name, "' is marked as on a CUDA device, but the driver has no memory at ",
                  result.data(), "; it may have been freed");
  return result;
}

Binding to_binding(const kiln_binding &binding) {
  const std::string_view name = not_null(binding.name, "a binding's name");
  switch (binding.kind) {
  case KILN_BIND_INTEGER:
    return {name, binding.integer};
  case KILN_BIND_REAL:
    return {name, binding.real};
  case KILN_BIND_TENSOR:
    return {name, to_tensor(binding.tensor, name)};
  default:
    fail_argument("the binding '", name, "' has the kind ", binding.kind,
                  "; set it to KILN_BIND_INTEGER, KILN_BIND_REAL or KILN_BIND_TENSOR");
  }
}

std::vector<std::string> split_targets(const char *targets) {
  const std::vector<std::string_view> names = split(targets ? targets : "", ", ");
  return {names.begin(), names.end()};
}

Variant to_variant(const kiln_variant *variant) {
  return variant ? Variants::get(variant, "variant")->variant : Variant();
}

AttentionOptions to_options(const kiln_options *options) {
  if (!options)
    return {};
  const kiln_options given = sized(options, "options", {offsetof(kiln_options, splits)});
  const auto parse = [](const char *text) { return Schedule::parse(text ? text : ""); };
  return {.schedule = parse(given.schedule),
          .specialize = given.specialize != 0,
          .deterministic = given.deterministic != 0,
          .backward_schedule = parse(given.backward_schedule),
          .splits = given.splits,
          .batch_invariant = given.batch_invariant != 0};
}

Call::Call(const kiln_call *call)
    : given(sized(call, "call",
                  {offsetof(kiln_call, q_offsets), offsetof(kiln_call, dropout_seed_tensor)})),
      arguments{
          .q = to_leading_tensor(given.q, "q"),
          .k = to_tensor(given.k, "k"),
          .v = to_tensor(given.v, "v"),
          .out = to_tensor(given.out, "out"),
          .lse = to_optional(given.lse, "lse"),
          .scale = given.has_scale ? std::optional(given.scale) : std::nullopt,
          .sinks = to_optional(given.sinks, "sinks"),
          .dropout = {.probability = given.dropout_probability,
                      .seed = given.has_dropout_seed || given.dropout_seed
                                  ? std::optional(given.dropout_seed)
                                  : std::nullopt,
                      .seed_tensor = to_optional(given.dropout_seed_tensor, "dropout_seed_tensor")},
          .sequences = {.q_offsets = to_optional(given.q_offsets, "q_offsets"),
                        .k_offsets = to_optional(given.k_offsets, "k_offsets"),
                        .k_lengths = to_optional(given.k_lengths, "k_lengths"),
                        .page_table = to_optional(given.page_table, "page_table")},
          .scales = {.q = to_optional(given.q_scales, "q_scales"),
                     .k = to_optional(given.k_scales, "k_scales"),
                     .v = to_optional(given.v_scales, "v_scales")},
          .max_scores = to_optional(given.max_scores, "max_scores"),
          .indices = to_optional(given.indices, "indices"),
          .allow_tf32 = given.allow_tf32 != 0} {
  append(bindings_, given.bindings, given.binding_count, "bindings");
}

GradientArguments Call::gradients() const {
  GradientArguments gradients{.dout = to_tensor(given.dout, "dout"),
                              .dq = to_tensor(given.dq, "dq"),
                              .dk = to_tensor(given.dk, "dk"),
                              .dv = to_tensor(given.dv, "dv"),
                              .dlse = to_optional(given.dlse, "dlse"),
                              .dsinks = to_optional(given.dsinks, "dsinks")};
  append(gradients.tables, given.table_gradients, given.table_gradient_count, "table_gradients");
  if (given.workspace)
    gradients.workspace = {static_cast<std::byte *>(given.workspace), given.workspace_bytes};
  return gradients;
}

} // namespace kiln::c_api
