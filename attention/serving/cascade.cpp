// A cascade is two attentions and a merge.

#include <kiln/serving.h>

#include "attention/serving/checks.h"
#include "attention/serving/move.h"
#include "kernels/parameters.h"
#include "kernels/sequences.h"
#include "kernels/serving/cascade.h"
#include "runtime/support/once_map.h"
#include "runtime/workspace.h"

#include <array>
#include <utility>

namespace kiln {

using namespace serving;

namespace {

using kernels::CascadeClass;
using kernels::Lengths;

Lengths lengths_of(const Sequences &sequences) {
  return sequences.k_offsets   ? Lengths::offsets
         : sequences.k_lengths ? Lengths::listed
                               : Lengths::fixed;
}

bool can_flatten(const Tensor &tensor) {
  const Dims &shape = tensor.shape(), &strides = tensor.strides();
  return shape[0] == 1 || shape[2] == 1 || strides[0] == shape[2] * strides[2];
}

/// The batch as one sequence.
Tensor flattened(const Tensor &tensor) {
  Dims shape = tensor.shape(), strides = tensor.strides();
  if (shape[2] == 1)
    strides[2] = strides[0];
  shape[2] *= std::exchange(shape[0], 1);
  return {tensor.data(), tensor.dtype(), shape, strides};
}

/// A call's temporary tensors, all of which can be flattened.
struct Temporaries {
  /// `memory` may be null, to find `bytes`.
  Temporaries(const AttentionArguments &arguments, std::byte *memory) {
    kernels::WorkspaceCutter cutter(memory);
    const auto take = [&](DType dtype, Dims shape) {
      std::swap(shape[1], shape[2]);
      return cutter.cut(dtype, shape).transposed(1, 2);
    };
    const Dims &shape = arguments.out.shape();
    for (Partial *part : {&prefix, &suffix})
      *part = {take(arguments.out.dtype(), shape),
               take(DType::f32, {shape[0], shape[1], shape[2]})};
    q = can_flatten(arguments.q) ? arguments.q : take(arguments.q.dtype(), arguments.q.shape());
    bytes = cutter.bytes();
  }

  Partial prefix, suffix;
  Tensor q;
  size_t bytes = 0;
};

AttentionArguments prefix_call(const Prefix &prefix, const AttentionArguments &arguments,
                               const Temporaries &temporaries) {
  AttentionArguments call{.q = flattened(temporaries.q),
                          .k = prefix.k,
                          .v = prefix.v,
                          .out = flattened(temporaries.prefix.out),
                          .lse = flattened(temporaries.prefix.lse),
                          .scale = arguments.scale,
                          .sequences = prefix.sequences,
                          .scales = prefix.scales};
  if (const auto &offsets = arguments.sequences.q_offsets) // Its first and its last.
    call.sequences.q_offsets = Tensor(offsets->data(), DType::i32, {2},
                                      {(offsets->elements() - 1) * offsets->strides()[0]});
  return call;
}

void expect_cascade(const Prefix &prefix, const AttentionArguments &arguments) {
  arguments.validate();
  if (arguments.q.dtype() == DType::e4m3)
    refuse("a cascade takes f16 or bf16 queries, not e4m3; its keys and values may be e4m3");
  if (arguments.dropout.probability > 0)
    refuse("a cascade has no dropout; use Attention on whole sequences");
  if (prefix.sequences.q_offsets || prefix.sequences.k_offsets)
    refuse("a prefix is one sequence, and takes 'k_lengths' and 'page_table' but no offsets");
  try {
    prefix_call(prefix, arguments, Temporaries(arguments, nullptr)).validate();
  } catch (const Error &error) {
    refuse("in the prefix, which is a batch of one: ", error.what());
  }
}

} // namespace

class Cascade::Parts {
public:
  struct Pair {
    Attention prefix, suffix;
  };

  Parts(const Variant &variant, const AttentionOptions &options)
      : variant_(variant), options_(options), parameters_(kernels::names_in(variant)) {}

  const kernels::Names &parameters() const { return parameters_; }

  const Pair &find(const CascadeClass &shape) {
    return pairs_.get(shape, [&] {
      return std::make_unique<Pair>(
          Pair{Attention(kernels::prefix_variant(variant_, shape), options_),
               Attention(kernels::suffix_variant(variant_, shape), options_)});
    });
  }

private:
  const Variant variant_;
  const AttentionOptions options_;
  const kernels::Names parameters_;
  runtime::OnceMap<CascadeClass, Pair> pairs_;
};

Cascade::Cascade(const Variant &variant, const AttentionOptions &options)
    : parts_(std::make_shared<Parts>(variant, options)) {
  if (options.batch_invariant)
    refuse("a cascade puts several sequences in one tile, and cannot be batch-invariant; use "
           "Attention with shared pages");
}

void Cascade::forward(const Prefix &prefix, const AttentionArguments &arguments,
                      const Bindings &bindings, Stream stream) const {
  expect_cascade(prefix, arguments);
  if (arguments.out.elements() == 0)
    return;
  const Sequences &sequences = arguments.sequences;
  const int64_t batch = kernels::count_sequences(arguments);
  const runtime::Workspace workspace(arguments.out, Temporaries(arguments, nullptr).bytes, stream);
  const Temporaries temporaries(arguments, workspace.data());
  const AttentionArguments shared = prefix_call(prefix, arguments, temporaries);
  const auto capacity = [](const AttentionArguments &call) {
    return std::min<int64_t>(kernels::key_capacity(call), INT32_MAX);
  };
  const Parts::Pair &pair = parts_->find({sequences.q_offsets ? search_steps(batch) : 0,
                                          lengths_of(prefix.sequences), lengths_of(sequences)});
  const Tensor none;
  const std::array<Binding, 7> own{{
      {"cascade_rows", arguments.q.shape()[2]},
      {"cascade_batch", batch},
      {"cascade_offsets", sequences.q_offsets.value_or(none)},
      {"cascade_prefix_capacity", capacity(shared)},
      {"cascade_prefix_lengths", prefix.sequences.k_lengths.value_or(none)},
      {"cascade_suffix_capacity", capacity(arguments)},
      {"cascade_suffix_lengths", sequences.k_offsets.value_or(sequences.k_lengths.value_or(none))},
  }};
  kernels::expect_no_clash(own, parts_->parameters());
  const Bindings all(own, bindings);

  AttentionArguments suffix = arguments;
  suffix.out = temporaries.suffix.out;
  suffix.lse = temporaries.suffix.lse;
  suffix.sinks.reset();
  pair.suffix.forward(suffix, all, stream);
  if (!can_flatten(arguments.q))
    move_tokens({.new_k = arguments.q, .k = temporaries.q}, /*to_cache=*/false,
                /*same_position=*/false, stream);
  pair.prefix.forward(shared, all, stream);
  merge({temporaries.prefix, temporaries.suffix, arguments.out, arguments.lse, arguments.sinks},
        stream);
}

} // namespace kiln
