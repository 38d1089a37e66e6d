#include "workload.h"

#include <algorithm>

namespace kiln::cli {

void make_serving_calls(const ExampleCall &call, const Cascade &cascade,
                        const ExportOptions &options) {
  const auto wants = [&](const char *name) { return std::ranges::count(options.also, name) > 0; };
  const auto empty = [](DType dtype, const Dims &shape) { return Tensor(nullptr, dtype, shape); };
  const AttentionArguments &given = call.arguments;
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = given.sequences;
  const Dims &q = given.q.shape();
  const DType dtype = given.out.dtype();
  const int64_t batch = q_offsets ? q_offsets->elements() - 1 : q[0];
  // Without pages, a cache has a part for each sequence, even if the problem packs its keys.
  const auto cache = [&](const Tensor &x, int64_t sequences) {
    return page_table ? x : empty(x.dtype(), {sequences, x.shape()[1], x.shape()[2], x.shape()[3]});
  };
  const auto tokens = [&](const Tensor &x) {
    return empty(dtype, {q[0], x.shape()[1], q[2], x.shape()[3]});
  };
  const Sequences sequences{q_offsets, {}, empty(DType::i32, {batch}), page_table};

  std::optional<Rotary> rotary;
  if (!options.rotary.empty()) {
    const Tensor angles = empty(dtype_named(options.rotary), {1, 1});
    rotary = Rotary{angles, angles, options.interleaved};
    rotate_queries({tokens(given.q), tokens(given.q), *rotary, sequences});
  }
  if (wants("append"))
    append({tokens(given.k),
            tokens(given.v),
            cache(given.k, batch),
            cache(given.v, batch),
            sequences,
            {{}, given.scales.k, given.scales.v},
            rotary});

  if (wants("merge")) {
    const Partial part{given.out, empty(DType::f32, {q[0], q[1], q[2]})};
    const MergeArguments arguments{part, part, given.out, given.lse, given.sinks};
    merge(arguments);
    if (const auto &gradients = call.gradients)
      merge_backward(arguments, {given.out, part, part, gradients->dlse, gradients->dsinks});
  }

  if (wants("quantize"))
    for (const Tensor &x : {tokens(given.k), tokens(given.v)})
      for (const bool hadamard : {false, options.hadamard})
        quantize({x, empty(DType::e4m3, x.shape()), empty(DType::f32, {1, 1, 1}), hadamard});

  if (wants("cascade")) {
    Prefix prefix{cache(given.k, 1), cache(given.v, 1)};
    if (page_table)
      prefix.sequences = {.k_lengths = k_lengths->sliced(0, 0, 1),
                          .page_table = page_table->sliced(0, 0, 1)};
    cascade.forward(prefix, given);
  }
}

} // namespace kiln::cli
