// A cascade is two attentions and a merge. Its own recipe cuts the parts' results from the
// workspace and merges them, and the two attentions run just before that last step.

#include <kiln/serving.h>

#include "attention/calls.h"
#include "attention/parameters.h"
#include "attention/sequences.h"
#include "attention/serving/call.h"
#include "support/once_map.h"

#include <array>
#include <utility>

namespace kiln {

using namespace attention;

namespace {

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

/// A part's result with no memory, for what reads only shapes.
Partial shapes_of_part(const AttentionArguments &arguments) {
  const Dims &shape = arguments.out.shape();
  return {Tensor(nullptr, arguments.out.dtype(), shape),
          Tensor(nullptr, DType::f32, {shape[0], shape[1], shape[2]})};
}

AttentionArguments suffix_call(AttentionArguments arguments, const Partial &result) {
  arguments.out = result.out;
  arguments.lse = result.lse;
  arguments.sinks.reset();
  return arguments;
}

AttentionArguments prefix_call(const Prefix &prefix, const AttentionArguments &arguments,
                               const Tensor &q, const Partial &result) {
  AttentionArguments call{.q = flattened(q),
                          .k = prefix.k,
                          .v = prefix.v,
                          .out = flattened(result.out),
                          .lse = flattened(result.lse),
                          .scale = arguments.scale,
                          .sequences = prefix.sequences,
                          .scales = prefix.scales,
                          .allow_tf32 = arguments.allow_tf32};
  if (const auto &offsets = arguments.sequences.q_offsets) // Keep the first and the last.
    call.sequences.q_offsets = Tensor(offsets->data(), DType::i32, {2},
                                      {(offsets->elements() - 1) * offsets->strides()[0]});
  return call;
}

void expect_cascade(const Prefix &prefix, const AttentionArguments &arguments) {
  arguments.validate();
  if (arguments.q.dtype() == DType::e4m3)
    fail_argument("a cascade takes no e4m3 queries; its keys and values may be e4m3");
  if (arguments.dropout.probability > 0)
    fail_argument("a cascade has no dropout; use Attention on whole sequences");
  if (arguments.indices)
    fail_argument("a cascade takes no 'indices'; use Attention, with the prefix in shared pages");
  if (arguments.max_scores)
    fail_argument("a cascade gives no 'max_scores'; use Attention on whole sequences");
  if (prefix.sequences.q_offsets || prefix.sequences.k_offsets)
    fail_argument(
        "a prefix is one sequence, and takes 'k_lengths' and 'page_table' but no offsets");
  try {
    prefix_call(prefix, arguments, arguments.q, shapes_of_part(arguments)).validate();
  } catch (const Error &error) {
    fail_argument("in the prefix, which is a batch of one: ", error.what());
  }
}

/// The merge, and whether the queries must be copied before they can be flattened.
using JoinClass = std::pair<MergeClass, bool>;

std::string join_name(const JoinClass &shape) {
  return "a cascade's " + merge_name(shape.first, /*is_backward=*/false) +
         (shape.second ? ", queries of any strides" : "");
}

Recipe join_recipe(Target target, const JoinClass &shape) {
  const auto &[merge, copies_queries] = shape;
  RecipeBuilder recipe;
  // With the heads inside the tokens, each of these can be flattened.
  const auto cut = [&](const std::string &name, DType dtype, Sizes extents) {
    std::swap(extents[1], extents[2]);
    return recipe.define(name, recipe.transposed(recipe.cut(dtype, extents), 1, 2));
  };
  const ValueRef out = recipe["out"];
  for (const std::string part : {"a", "b"}) {
    cut(part + "_out", merge.dtype, out.shape(4));
    cut(part + "_lse", DType::f32, out.shape(3));
    cut(part + "_remainder", DType::f32, out.shape(3));
  }
  if (copies_queries) {
    recipe.define("k", cut("copied_q", merge.dtype, recipe["q"].shape(4)));
    recipe.define("new_k", recipe["q"]);
    add_move(recipe, target, {.from = merge.dtype, .to = merge.dtype});
  }
  add_merge(recipe, target, merge);
  return recipe.finish(join_name(shape));
}

} // namespace

class Cascade::Parts {
public:
  struct Pair {
    Pair(const Variant &variant, const CascadeClass &shape, const AttentionOptions &options,
         const std::shared_ptr<const LoadedFile> &file)
        : prefix(prefix_variant(variant, shape), options, file,
                 cascade_name(shape) + "the prefix's "),
          suffix(suffix_variant(variant, shape), options, file, cascade_name(shape)) {}

    AttentionCalls prefix, suffix;
  };

  Parts(const Variant &variant, const AttentionOptions &options,
        std::shared_ptr<const LoadedFile> file = nullptr)
      : variant(variant), parameters(names_in(variant)), options_(options), file_(std::move(file)) {
  }

  Pair &find(const CascadeClass &wanted) {
    return pairs_.get(wanted, [&] {
      return std::make_unique<Pair>(variant, file_ ? find_in_file(wanted) : wanted, options_,
                                    file_);
    });
  }

  Recipe make_join(const Destination &destination, const JoinClass &shape) const {
    return file_ ? file_->get(destination, {join_name(shape), join_name({shape.first, true})})
                 : join_recipe(destination.target, shape);
  }

  const Variant variant;
  const Names parameters;
  RecipeBook<JoinClass> joins;

private:
  /// The class with the shortest search that the file has for such a batch, or else `wanted`.
  CascadeClass find_in_file(const CascadeClass &wanted) const {
    for (CascadeClass shape = wanted;
         shape.search_steps != 0 && shape.search_steps <= most_search_steps;
         shape.search_steps += search_step_multiple)
      if (file_->has_name_starting_with(cascade_name(shape)))
        return shape;
    return wanted;
  }

  const AttentionOptions options_;
  const std::shared_ptr<const LoadedFile> file_;
  OnceMap<CascadeClass, Pair> pairs_;
};

Cascade::Cascade(const Variant &variant, const AttentionOptions &options)
    : parts_(std::make_shared<Parts>(variant, options)) {
  if (options.batch_invariant)
    fail_argument(
        "a cascade puts several sequences in one tile, and cannot be batch-invariant; use "
        "Attention with shared pages");
}

Cascade Cascade::load(const std::string &path) {
  const auto file = std::make_shared<const LoadedFile>(path);
  Cascade cascade;
  cascade.parts_ = std::make_shared<Parts>(file->variant(), AttentionOptions(), file);
  return cascade;
}

void Cascade::forward(const Prefix &prefix, const AttentionArguments &arguments,
                      const Bindings &bindings, Stream stream) const {
  expect_cascade(prefix, arguments);
  const Sequences &sequences = arguments.sequences;
  const int64_t batch = count_sequences(arguments);
  Parts::Pair &pair = parts_->find({sequences.q_offsets ? search_steps(batch) : 0,
                                    lengths_of(prefix.sequences), lengths_of(sequences)});
  const MergeClass merge{.dtype = arguments.out.dtype(),
                         .has_sinks = arguments.sinks.has_value(),
                         .has_lse = arguments.lse.has_value(),
                         .has_remainders = true};
  const Partial shapes = shapes_of_part(arguments);
  const AttentionArguments shared = prefix_call(prefix, arguments, arguments.q, shapes);

  // Exported kernels read these by name, so a released name never changes its meaning.
  const auto capacity = [](const AttentionArguments &call) {
    return std::min<int64_t>(key_capacity(call), INT32_MAX);
  };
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
  for (const Binding &binding : own)
    runtime::expect_no_clash(binding.name, parts_->parameters);
  const Bindings all(own, bindings);

  if (Exporter *exporter = Exporter::current()) {
    exporter->use_variant(parts_->variant);
    for (const bool copies_queries : {false, true})
      exporter->add(&arguments.q, nullptr, [&](const Destination &destination) {
        return parts_->make_join(destination, {merge, copies_queries});
      });
    pair.suffix.forward(suffix_call(arguments, shapes), all, stream);
    return pair.prefix.forward(shared, all, stream);
  }
  if (arguments.out.elements() == 0)
    return;

  const Place place({&arguments.out});
  const JoinClass join{merge, !can_flatten(arguments.q)};
  const std::array<Binding, 4> inputs{{{"out", arguments.out},
                                       {"q", arguments.q},
                                       {"lse", arguments.lse.value_or(none)},
                                       {"sinks", arguments.sinks.value_or(none)}}};
  Run run(parts_->joins.find(
              place, join,
              [&](const Destination &destination) { return parts_->make_join(destination, join); }),
          place, inputs, {}, stream);
  run.until(merge_kernel);
  // The kernels in a file of version 1 neither write remainders nor read them.
  const std::optional<Tensor> of_prefix = run.find_tensor("a_remainder");
  pair.suffix.forward(suffix_call(arguments, {run.tensor("b_out"), run.tensor("b_lse")}), all,
                      stream, nullptr, run.find_tensor("b_remainder"));
  pair.prefix.forward(prefix_call(prefix, arguments,
                                  join.second ? run.tensor("copied_q") : arguments.q,
                                  {run.tensor("a_out"), run.tensor("a_lse")}),
                      all, stream, nullptr, of_prefix ? flattened(*of_prefix) : of_prefix);
  run.finish();
}

} // namespace kiln
