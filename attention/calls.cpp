#include "attention/calls.h"

#include "attention/export/exporter.h"
#include "attention/float32.h"
#include "attention/listed_backward.h"
#include "attention/parameters.h"
#include "attention/schedules/choose.h"
#include "runtime/jobs.h"
#include "runtime/launcher.h"

#include <kiln/export.h>

namespace kiln::attention {
namespace {

Place place_of(const AttentionArguments &arguments) {
  const std::optional<Tensor> &offsets = arguments.sequences.q_offsets;
  return Place({&arguments.q, &arguments.k, offsets ? &*offsets : nullptr});
}

Place place_of(const AttentionArguments &arguments, const GradientArguments &gradients) {
  return Place({&arguments.q, &arguments.k, gradients.dsinks ? &*gradients.dsinks : nullptr,
                runtime::first_tensor(gradients.tables)});
}

/// How many blocks of the main kernel the device runs at once.
int count_resident_blocks(const Runner &runner, const runtime::DeviceProperties &device) {
  Kernel::State &main = Kernel::State::of(runner.kernel(main_kernel));
  // Only these targets' blocks share a multiprocessor, as far as their compiled size lets them.
  return is_ampere(main.default_target())
             ? runtime::resident_blocks(main.program().manifest().main, device)
             : runtime::usable_multiprocessors(device);
}

Tensor in_four_dimensions(const Binding &gradient) {
  const auto &tensor = std::get<Tensor>(gradient.value);
  if (tensor.rank() > 4)
    fail_argument("the gradient of table '", gradient.name, "' has the shape ",
                  tensor.shape().to_string(), ", and no table has more than 4 dimensions");
  Dims shape{1, 1, 1, 1}, strides{0, 0, 0, 0};
  for (int dim = 0, padding = 4 - tensor.rank(); dim < tensor.rank(); ++dim) {
    shape[padding + dim] = tensor.shape()[dim];
    strides[padding + dim] = tensor.strides()[dim];
  }
  return {tensor.data(), tensor.dtype(), shape, strides};
}

void expect_shapes_of_tables(const GradientArguments &gradients, const Bindings &bindings) {
  for (const auto &[name, value] : gradients.tables) {
    const Binding *binding = bindings.find(name);
    const Tensor *table = binding ? std::get_if<Tensor>(&binding->value) : nullptr;
    const Dims &shape = std::get<Tensor>(value).shape();
    if (!table)
      fail_argument("table '", name,
                    "' has a gradient, but is not bound; pass the forward's bindings");
    if (table->shape() != shape)
      fail_argument("the gradient of table '", name, "' has the shape ", shape.to_string(),
                    ", and the table has ", table->shape().to_string());
  }
}

bool has_output(const GradientArguments &gradients) {
  return gradients.dq.elements() != 0 || gradients.dk.elements() != 0 ||
         runtime::first_tensor(gradients.tables) ||
         (gradients.dsinks && gradients.dsinks->elements() != 0);
}

/// A backward's arguments, with the names that its bindings refer to.
struct OwnedBackward {
  OwnedBackward(const Variant &variant, const AttentionArguments &arguments,
                GradientArguments given_gradients, const Bindings &given_bindings)
      : arguments(arguments), gradients(std::move(given_gradients)), names(names_in(variant)) {
    for (const std::string &name : names)
      if (const Binding *binding = given_bindings.find(name))
        bindings.push_back({name, binding->value});
    for (Binding &table : gradients.tables)
      table.name = *names.emplace(table.name).first;
  }
  OwnedBackward(const OwnedBackward &) = delete;

  AttentionArguments arguments;
  GradientArguments gradients;
  Names names;
  std::vector<Binding> bindings;
};

} // namespace

/// A call's inputs to its recipe, on the stack. Exported recipes read them by name, so a released
/// name never changes its meaning.
class AttentionCalls::Inputs {
public:
  explicit Inputs(const AttentionArguments &arguments) {
    values_.reserve(usual_count);
    add("q", arguments.q);
    add("k", arguments.k);
    add("v", arguments.v);
    add("out", arguments.out);
    add("softmax_scale", double{arguments.scale_or_default()});
    add_if_given("lse", arguments.lse);
    add_if_given("max_scores", arguments.max_scores);
    add_if_given("softmax_sinks", arguments.sinks);
    add_if_given("q_offsets", arguments.sequences.q_offsets);
    add_if_given("k_offsets", arguments.sequences.k_offsets);
    add_if_given("k_lengths", arguments.sequences.k_lengths);
    add_if_given("page_table", arguments.sequences.page_table);
    add_if_given("key_lists", arguments.indices);
    if (arguments.k.dtype() == DType::e4m3) {
      const Tensor ones(nullptr, DType::f32, {0, 0, 0});
      add("q_scales", arguments.scales.q.value_or(ones));
      add("k_scales", arguments.scales.k.value_or(ones));
      add("v_scales", arguments.scales.v.value_or(ones));
    }
    if (arguments.dropout.probability > 0)
      for (const auto &[name, value] : dropout_bindings(arguments.dropout))
        add(name, value);
  }

  Inputs(const AttentionArguments &arguments, const GradientArguments &gradients)
      : Inputs(arguments) {
    add("dout", gradients.dout);
    add("dq", gradients.dq);
    add("dk", gradients.dk);
    add("dv", gradients.dv);
    add_if_given("dlse", gradients.dlse);
    if (arguments.q.dtype() == DType::f32) { // Its kernels serve calls with and without sinks.
      add("softmax_has_sinks", int64_t{arguments.sinks.has_value()});
      if (!arguments.sinks)
        add("softmax_sinks", Tensor(nullptr, DType::f32, {0}));
    }
    if (gradients.dsinks)
      add("gradient_of_softmax_sinks", in_four_dimensions({"sinks", *gradients.dsinks}));
  }

  void add(std::string_view name, const decltype(Binding::value) &value) {
    values_.push_back({name, value});
  }
  std::span<const Binding> values() const { return values_; }

  /// Tracing cannot find a clash with a name that only a kernel without the variant declares.
  void expect_no_clash(const Variant &variant) const {
    const Names names = names_in(variant);
    for (const Binding &input : values_)
      runtime::expect_no_clash(input.name, names);
  }

private:
  void add_if_given(std::string_view name, const std::optional<Tensor> &tensor) {
    if (tensor)
      add(name, *tensor);
  }

  static constexpr size_t usual_count = 32;
  alignas(Binding) std::byte storage_[usual_count * sizeof(Binding)];
  std::pmr::monotonic_buffer_resource memory_{storage_, sizeof storage_};
  std::pmr::vector<Binding> values_{&memory_};
};

AttentionCalls::AttentionCalls(const Variant &variant, const AttentionOptions &options,
                               std::shared_ptr<const LoadedFile> file, std::string prefix)
    : variant_(variant), options_(options), file_(std::move(file)), prefix_(std::move(prefix)) {
  if (options.splits < 0 || options.splits > most_splits)
    fail_argument("`splits` must be from 0 to ", most_splits, ", not ", options.splits);
  if (options.splits > 1 && options.batch_invariant)
    fail_argument("a batch-invariant call chooses its own splits; leave `splits` at 0");
}

Recipe AttentionCalls::make_forward(const Destination &destination, const Inputs &inputs,
                                    ShapeClass shape, const Suspects *suspects) const {
  if (file_)
    return file_->get(destination, forward_candidates(shape, prefix_));
  shape.writes_lse_remainder = !prefix_.empty();
  Recipe recipe = forward_recipe(destination.target, precise_enough(variant_, shape.terms),
                                 options_, shape, tables_, suspects);
  inputs.expect_no_clash(variant_);
  recipe.name.insert(0, prefix_);
  return recipe;
}

template <class Use>
auto AttentionCalls::with_forward(const Place &place, const AttentionArguments &arguments,
                                  const Bindings &bindings, Stream stream, const Suspects *suspects,
                                  const Use &use, const std::optional<Tensor> &lse_remainder) {
  Inputs inputs(arguments);
  if (lse_remainder)
    inputs.add("lse_remainder", *lse_remainder);
  ShapeClass shape = shape_class_of(arguments, variant_, options_);
  shape.block = block_for(arguments);
  if (!file_)
    shape.tiling = tilings_.for_forward(place, shape, arguments, bindings);
  if (!file_ && options_.splits == 0 && shape.tiling == MaskTiling() &&
      suits_small_tiles(target_of(place.device()), shape, work_, blocks_, arguments, bindings)) {
    shape.has_small_tiles = true;
    shape.has_few_queries = shape.has_one_query = false;
  }
  Runner &runner = forwards_.find(place, {shape, suspects}, [&](const Destination &destination) {
    return make_forward(destination, inputs, shape, suspects);
  });
  // A file may serve many queries with its recipe for few.
  const bool may_choose_splits =
      file_ || shape.has_work_list || (shape.has_few_queries && options_.splits == 0);
  if (may_choose_splits && arguments.out.data() && arguments.out.elements() != 0)
    inputs.add("resident_blocks", int64_t{count_resident_blocks(runner, place.device())});
  if (suspects)
    inputs.add("table_fault", tables_.fault_code());
  Run run(runner, place, inputs.values(), bindings, stream);
  return use(run);
}

void AttentionCalls::forward(const AttentionArguments &arguments, const Bindings &bindings,
                             Stream stream, const Plan *plan,
                             const std::optional<Tensor> &lse_remainder) {
  arguments.validate();
  if (Exporter *exporter = Exporter::current()) {
    // The recipe must suit any lengths and any tables.
    ShapeClass shape = shape_class_of(arguments, variant_, options_);
    shape.block = blocks_.size();
    shape.has_block_scales = shape.float8 != Float8Inputs::none;
    const Suspects all = tables_.all_suspects();
    if (prefix_.empty())
      exporter->use_variant(variant_);
    return exporter->add(&arguments.q, this, [&](const Destination &destination) {
      return make_forward(destination, Inputs(arguments), shape, all.empty() ? nullptr : &all);
    });
  }

  const Place place = place_of(arguments);
  if (arguments.dropout.probability > 0 && arguments.dropout.seed && place.is_capturing(stream))
    fail_argument(
        "a CUDA graph would replay this dropout seed, and so drop the same weights each time; "
        "pass a seed tensor, and change its contents before each replay");
  const Suspects *suspects = tables_.check(arguments, bindings);
  const auto launch = [&](Run &run) {
    if (arguments.out.elements() == 0)
      return;
    if (plan)
      run.follow(main_kernel, *plan);
    else
      run.finish();
  };
  with_forward(place, arguments, bindings, stream, suspects, launch, lse_remainder);
}

Recipe AttentionCalls::make_backward(const Destination &destination, const Inputs &inputs,
                                     const BackwardKey &key,
                                     std::span<const Binding> tables) const {
  const auto &[shape, block, form, table_names] = key;
  if (file_)
    return file_->get(destination, backward_candidates(shape, tables));
  Recipe recipe =
      shape.has_indices
          ? listed_backward_recipe(destination.target, variant_, options_, shape, tables)
          : backward_recipe(destination.target, precise_enough(variant_, shape.terms), options_,
                            shape, tables, block, form);
  inputs.expect_no_clash(variant_);
  return recipe;
}

Division AttentionCalls::divide(const Place &place, const AttentionArguments &arguments,
                                const Bindings &bindings) const {
  if (arguments.indices)
    return {};
  return work_.divide(arguments, bindings, runtime::usable_multiprocessors(place.device()));
}

template <class Use>
auto AttentionCalls::with_backward(const Place &place, const AttentionArguments &arguments,
                                   const GradientArguments &gradients, const Bindings &bindings,
                                   Stream stream, bool may_omit_dq_sums, const Division &division,
                                   const Use &use) {
  const DqWay dq = may_omit_dq_sums && !file_ ? choose_dq_way(target_of(place.device()), variant_,
                                                              work_, arguments, bindings)
                                              : DqWay::by_sums;
  std::array<std::byte, 512> storage;
  std::pmr::monotonic_buffer_resource memory(storage.data(), storage.size());
  std::pmr::string table_names(&memory);
  for (const Binding &table : gradients.tables)
    table_names.append(table.name) += '\0';
  BackwardShape shape = backward_shape_of(arguments, gradients);
  if (!file_)
    shape.tiling = tilings_.for_backward(place, arguments, gradients, bindings);
  const BackwardKey key{shape, block_for(arguments),
                        file_ ? form_for_any_call : backward_form_of(arguments, dq, division),
                        std::move(table_names)};

  Inputs inputs(arguments, gradients);
  for (const auto &[name, value] : division_inputs(division))
    inputs.add(name, value);
  Runner &runner = backwards_.find(place, key, [&](const Destination &destination) {
    return make_backward(destination, inputs, key, gradients.tables);
  });
  for (const Binding &table : gradients.tables)
    inputs.add(table.name, in_four_dimensions(table));
  Run run(runner, place, inputs.values(), bindings, stream);
  return use(run);
}

std::vector<Kernel> AttentionCalls::backward_kernels(const Place &place,
                                                     const AttentionArguments &arguments,
                                                     const GradientArguments &gradients,
                                                     const Bindings &bindings) {
  return with_backward(place, arguments, gradients, bindings, nullptr, true,
                       divide(place, arguments, bindings), std::mem_fn(&Run::kernels));
}

void AttentionCalls::backward(const AttentionArguments &arguments,
                              const GradientArguments &gradients, const Bindings &bindings,
                              Stream stream) {
  gradients.validate(arguments);
  if (Exporter *exporter = Exporter::current()) {
    const BackwardKey key{backward_shape_of(arguments, gradients), blocks_.size(),
                          form_for_any_call, ""};
    exporter->use_variant(variant_);
    return exporter->add(&arguments.q, this, [&](const Destination &destination) {
      return make_backward(destination, Inputs(arguments, gradients), key, gradients.tables);
    });
  }

  const Place place = place_of(arguments, gradients);
  expect_separate_gradients(arguments, gradients);
  Division division = divide(place, arguments, bindings);
  // The workspace of a larger call serves a smaller one, though it may have no room for parts.
  if (!gradients.workspace.empty() && division.divides() &&
      with_backward(place, arguments, gradients, bindings, stream, true, division,
                    std::mem_fn(&Run::workspace_bytes)) > gradients.workspace.size())
    division = {};
  with_backward(place, arguments, gradients, bindings, stream, true, division, [&](Run &run) {
    expect_shapes_of_tables(gradients, bindings);
    run.use_workspace(gradients.workspace);
    if (has_output(gradients))
      run.finish();
  });
}

} // namespace kiln::attention

namespace kiln {

using namespace attention;

class Attention::Kernels : public AttentionCalls {
  using AttentionCalls::AttentionCalls;
};

Attention::Attention(const Variant &variant, const AttentionOptions &options)
    : kernels_(std::make_shared<Kernels>(variant, options)) {}

void Attention::forward(const AttentionArguments &arguments, const Bindings &bindings,
                        Stream stream) const {
  kernels_->forward(arguments, bindings, stream);
}

Plan Attention::plan(const AttentionArguments &arguments, const Bindings &bindings, Stream stream,
                     PlanScope scope) const {
  arguments.validate();
  return kernels_->with_forward(
      place_of(arguments), arguments, bindings, stream, nullptr,
      [&](Run &run) { return run.plan(main_kernel, scope == PlanScope::work_and_tiles); });
}

void Attention::renew(const Plan &plan, const AttentionArguments &arguments,
                      const Bindings &bindings, Stream stream) const {
  arguments.validate();
  kernels_->with_forward(place_of(arguments), arguments, bindings, stream, nullptr,
                         [&](Run &run) { run.renew(main_kernel, plan); });
}

void Attention::forward(const Plan &plan, const AttentionArguments &arguments,
                        const Bindings &bindings, Stream stream) const {
  kernels_->forward(arguments, bindings, stream, &plan);
}

void Attention::backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                         const Bindings &bindings, Stream stream) const {
  kernels_->backward(arguments, gradients, bindings, stream);
}

void Attention::prepare_backward(const AttentionArguments &arguments,
                                 const GradientArguments &gradients,
                                 const Bindings &bindings) const {
  if (Exporter::current())
    return;
  // The job asks the driver nothing that needs a context, and so cannot disturb a capture.
  const Place place = place_of(arguments, gradients);
  const auto call = std::make_shared<OwnedBackward>(variant(), arguments, gradients, bindings);
  runtime::start_job([calls = kernels_, call, place, gpu = place.gpu()] {
    std::vector<Kernel> kernels;
    {
      const NoFork no_fork; // Tracing sets up statics.
      call->gradients.validate(call->arguments);
      kernels = calls->backward_kernels(place, call->arguments, call->gradients, call->bindings);
    }
    if (!runtime::is_exiting())
      runtime::compile_together(kernels, gpu);
  });
}

size_t Attention::workspace_bytes(const AttentionArguments &arguments,
                                  const GradientArguments &gradients) const {
  gradients.validate(arguments);
  // A call without f32 sums for dQ needs less, but its workspace must also serve a smaller call.
  const Place place = place_of(arguments, gradients);
  return kernels_->with_backward(place, arguments, gradients, {}, nullptr, false,
                                 kernels_->divide(place, arguments, {}),
                                 std::mem_fn(&Run::workspace_bytes));
}

Kernel Attention::kernel(const AttentionArguments &arguments, const Bindings &bindings) const {
  arguments.validate();
  return kernels_->with_forward(place_of(arguments), arguments, bindings, nullptr, nullptr,
                                [](Run &run) { return run.kernel(main_kernel); });
}

std::vector<Kernel> Attention::backward_kernels(const AttentionArguments &arguments,
                                                const GradientArguments &gradients,
                                                const Bindings &bindings) const {
  gradients.validate(arguments);
  return kernels_->backward_kernels(place_of(arguments, gradients), arguments, gradients, bindings);
}

void Attention::export_to(const std::string &path, const std::vector<ExampleCall> &calls,
                          const std::vector<std::string> &targets) const {
  const auto make_calls = [&] {
    for (const auto &[arguments, gradients] : calls) {
      forward(arguments);
      if (gradients)
        backward(arguments, *gradients);
    }
  };
  export_calls(path, make_calls, targets);
}

Attention Attention::load(const std::string &path) {
  const auto file = std::make_shared<const LoadedFile>(path);
  Attention attention;
  attention.kernels_ = std::make_shared<Kernels>(file->variant(), AttentionOptions(), file);
  return attention;
}

const Variant &Attention::variant() const { return kernels_->variant(); }

} // namespace kiln
