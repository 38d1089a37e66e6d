#include "capi/call.h"
#include "runtime/place.h"

#include <kiln/serving.h>

using namespace kiln;
using namespace kiln::c_api;

namespace {

using Cascades = Handles<kiln_cascade, const Cascade>;

Rotary rotary_of(const auto &call) {
  return {to_tensor(call.cos, "cos"), to_tensor(call.sin, "sin"), call.interleaved != 0};
}

Scales cache_scales_of(const auto &given) {
  return {.k = to_optional(given.k_scales, "k_scales"),
          .v = to_optional(given.v_scales, "v_scales")};
}

MergeArguments to_arguments(const kiln_merge_call &call) {
  return {.a = {to_leading_tensor(call.out_a, "out_a"), to_tensor(call.lse_a, "lse_a")},
          .b = {to_tensor(call.out_b, "out_b"), to_tensor(call.lse_b, "lse_b")},
          .out = to_tensor(call.out, "out"),
          .lse = to_optional(call.lse, "lse"),
          .sinks = to_optional(call.sinks, "sinks")};
}

Prefix to_prefix(const kiln_prefix &prefix) {
  return {.k = to_tensor(prefix.k, "prefix.k"),
          .v = to_tensor(prefix.v, "prefix.v"),
          .sequences = {.k_lengths = to_optional(prefix.k_lengths, "prefix.k_lengths"),
                        .page_table = to_optional(prefix.page_table, "prefix.page_table")},
          .scales = cache_scales_of(prefix)};
}

} // namespace

kiln_status kiln_poll() { return guarded(runtime::throw_recorded_fault); }

kiln_status kiln_append(const kiln_append_call *call) {
  return guarded([&] {
    const kiln_append_call c = sized(call, "call", {offsetof(kiln_append_call, slots)});
    append({.new_k = to_leading_tensor(c.new_k, "new_k"),
            .new_v = to_optional(c.new_v, "new_v"),
            .k = to_tensor(c.k, "k"),
            .v = to_optional(c.v, "v"),
            .sequences = {.q_offsets = to_optional(c.q_offsets, "q_offsets"),
                          .k_lengths = to_optional(c.k_lengths, "k_lengths"),
                          .page_table = to_optional(c.page_table, "page_table")},
            .scales = cache_scales_of(c),
            .rotary = c.cos || c.sin ? std::optional(rotary_of(c)) : std::nullopt,
            .slots = to_optional(c.slots, "slots")},
           c.stream);
  });
}

kiln_status kiln_rotate_queries(const kiln_rotate_call *call) {
  return guarded([&] {
    const kiln_rotate_call c = sized(call, "call");
    rotate_queries({.q = to_leading_tensor(c.q, "q"),
                    .out = to_tensor(c.out, "out"),
                    .rotary = rotary_of(c),
                    .sequences = {.q_offsets = to_optional(c.q_offsets, "q_offsets"),
                                  .k_lengths = to_optional(c.k_lengths, "k_lengths")},
                    .same_position = c.same_position != 0},
                   c.stream);
  });
}

kiln_status kiln_merge(const kiln_merge_call *call) {
  return guarded([&] {
    const kiln_merge_call c = sized(call, "call");
    merge(to_arguments(c), c.stream);
  });
}

kiln_status kiln_merge_backward(const kiln_merge_call *call) {
  return guarded([&] {
    const kiln_merge_call c = sized(call, "call");
    merge_backward(to_arguments(c),
                   {.dout = to_tensor(c.dout, "dout"),
                    .da = {to_tensor(c.dout_a, "dout_a"), to_tensor(c.dlse_a, "dlse_a")},
                    .db = {to_tensor(c.dout_b, "dout_b"), to_tensor(c.dlse_b, "dlse_b")},
                    .dlse = to_optional(c.dlse, "dlse"),
                    .dsinks = to_optional(c.dsinks, "dsinks")},
                   c.stream);
  });
}

kiln_status kiln_cascade_create(const kiln_variant *variant, const kiln_options *options,
                                kiln_cascade **result) {
  return produce(result, [&] {
    return Cascades::add(std::make_shared<Cascade>(to_variant(variant), to_options(options)));
  });
}

kiln_status kiln_cascade_load(const char *path, kiln_cascade **result) {
  return produce(result, [&] {
    return Cascades::add(std::make_shared<Cascade>(Cascade::load(not_null(path, "path"))));
  });
}

kiln_status kiln_cascade_destroy(kiln_cascade *cascade) {
  return Cascades::destroy(cascade, "cascade");
}

kiln_status kiln_cascade_forward(const kiln_cascade *cascade, const kiln_prefix *prefix,
                                 const kiln_call *call) {
  return guarded([&] {
    const Call c(call);
    if (c.given.attention || c.given.plan)
      fail_argument("a cascade uses no 'attention' and no 'plan'; set them to null");
    Cascades::get(cascade, "cascade")
        ->forward(to_prefix(sized(prefix, "prefix")), c.arguments, c.bindings(), c.given.stream);
  });
}

kiln_status kiln_quantize(const kiln_quantize_call *call) {
  return guarded([&] {
    const kiln_quantize_call c = sized(call, "call");
    quantize({.x = to_leading_tensor(c.x, "x"),
              .out = to_tensor(c.out, "out"),
              .scales = to_tensor(c.scales, "scales"),
              .hadamard = c.hadamard != 0},
             c.stream);
  });
}
