#include "kernels/forward/pass.h"

#include "kernels/checks.h"
#include "attention/schedules/choose.h"
#include "kernels/sequences.h"
#include "runtime/kernel_state.h"
#include "runtime/launcher.h"
#include "runtime/workspace.h"

namespace kiln::kernels {
namespace {

/// A split with fewer keys would spend more time starting and merging than reading.
constexpr int64_t least_keys_per_split = 256;

bool has_few_queries(const AttentionArguments &arguments, const ShapeClass &shape,
                     const AttentionOptions &options) {
  const int dim = std::max(shape.dim, shape.v_dim);
  if (shape.float8 == Float8Inputs::all) {
    if (options.splits > 1)
      refuse("a call with e4m3 queries is never split; leave `splits` at 0, or pass 16-bit ones");
    return false;
  }
  // Nothing else fits these, or splits.
  if (dim > (shape.float8 == Float8Inputs::cache ? 128 : 256) || options.splits > 1)
    return true;
  if (options.schedule.get("tile_m") || options.schedule.get("consumers") ||
      (options.batch_invariant && shape.packing.packs_queries))
    return false;
  const int64_t sequences = shape.packing.packs_queries ? count_sequences(arguments) : 1;
  return shape.group * arguments.q.shape()[2] <= (shape.group == 1 ? 64 : 128) * sequences;
}

/// As many heads of a group as fit a tile and see the same keys.
TileRows choose_rows(const Mask &mask, const ShapeClass &shape, int tile_m) {
  int heads = shape.has_few_queries && !depends_on_head(mask) ? tile_m : 1;
  while (shape.group % heads != 0)
    --heads;
  return {shape.has_one_query && heads > 1 ? 1 : tile_m / heads, heads};
}

} // namespace

ShapeClass shape_class_of(const AttentionArguments &arguments, const Variant &variant,
                          const AttentionOptions &options) {
  const Dims &q = arguments.q.shape();
  const Dims &v = arguments.v.shape();
  ShapeClass shape{.dtype = arguments.out.dtype(),
                   .dim = static_cast<int>(q[3]),
                   .v_dim = static_cast<int>(v[3]),
                   .group = q[1] == 0 ? 1 : q[1] / v[1],
                   .writes_lse = arguments.lse.has_value(),
                   .has_sinks = arguments.sinks.has_value(),
                   .drops = arguments.dropout.probability > 0,
                   .folds_scale =
                       variant.score.empty() && arguments.scale_or_default() >= least_folded_scale,
                   .packing = packing_of(arguments),
                   .float8 = arguments.q.dtype() == DType::e4m3   ? Float8Inputs::all
                             : arguments.k.dtype() == DType::e4m3 ? Float8Inputs::cache
                                                                  : Float8Inputs::none};
  shape.has_few_queries = has_few_queries(arguments, shape, options);
  shape.has_one_query =
      shape.has_few_queries && shape.group > 1 && q[2] == 1 && !shape.packing.packs_queries;
  return shape;
}

/// A call's bindings, with the workspace cut into tensors.
class ForwardPass::Bound {
public:
  Bound(const ForwardPass &pass, const ForwardCall &call, int splits, std::byte *memory)
      : own_(call.arguments,
             pass.rows_.heads > 1 ? call.arguments.q.transposed(1, 2) : call.arguments.q),
        workspace_(memory), splits_(splits) {
    const AttentionArguments &arguments = call.arguments;
    const ShapeClass &shape = pass.shape_;
    if (arguments.lse)
      own_.add("lse", as_column(*arguments.lse));
    const size_t always_declared = own_.values().size();
    bind_sequences(arguments, own_);
    bind_slots(arguments, Side::queries, pass.rows_.tokens, workspace_, own_);

    if (shape.float8 != Float8Inputs::none) {
      const Tensor ones(nullptr, DType::f32, {0, 0, 0});
      own_.add("q_scales", arguments.scales.q.value_or(ones));
      own_.add("k_scales", arguments.scales.k.value_or(ones));
      own_.add("v_scales", arguments.scales.v.value_or(ones));
    }
    if (shape.float8 == Float8Inputs::all) {
      const Dims &v = arguments.v.shape();
      const int64_t keys = ceil_divide(v[2], Scales::block) * Scales::block;
      own_.add("v_operand", workspace_.cut(DType::e4m3, {v[0], v[1], v[3], keys}));
    }
    if (shape.has_few_queries) {
      const int64_t parts = splits > 1 ? splits : 0,
                    queries = arguments.out.elements() / shape.v_dim;
      own_.add("split_count", int64_t{splits});
      own_.add("part_out", workspace_.cut(DType::f32, {parts, queries, shape.v_dim}));
      own_.add("part_lse", workspace_.cut(DType::f32, {parts, queries, 1}));
      own_.add("part_remainder", workspace_.cut(DType::f32, {parts, queries, 1}));
      own_.add("out_elements", as_column(arguments.out));
    }
    expect_no_clash(own_.values().subspan(always_declared), pass.variant_parameters_);
    bindings_ = {own_.values(), call.bindings};
  }

  size_t bytes() const { return workspace_.bytes(); }
  int splits() const { return splits_; }
  const Bindings &bindings() const { return bindings_; }

private:
  OwnBindings own_;
  WorkspaceCutter workspace_;
  int splits_;
  Bindings bindings_;
};

ForwardPass::ForwardPass(compiler::Target target, const Variant &variant,
                         const AttentionOptions &options, const ShapeClass &shape)
    : target_(target), shape_(shape), splits_(options.batch_invariant ? 1 : options.splits),
      variant_parameters_(names_in(variant)) {
  const auto add_step = [&](const char *name, const Schedule &schedule, const auto &body) {
    steps_.emplace_back(runtime::trace_for(target, name, body, schedule), options.specialize);
  };
  const auto trace_main = [&](const Schedule &schedule) {
    const TileRows rows = choose_rows(variant.mask, shape, *schedule.get("tile_m"));
    const auto body = [&] {
      shape.float8 == Float8Inputs::all ? attention_float8(variant, shape, schedule)
                                        : attention_forward(variant, shape, rows, schedule);
    };
    return runtime::trace_for(target, "attention", body, schedule);
  };
  const Schedule schedule = choose_forward_schedule(target, variant, shape, options, trace_main);
  rows_ = choose_rows(variant.mask, shape, *schedule.get("tile_m"));
  steps_.emplace_back(trace_main(schedule), options.specialize);

  if (shape.float8 == Float8Inputs::all) {
    add_step("attention_values", {{"staged_store", 1}}, [&] { arrange_values(shape); });
    return;
  }
  if (shape.packing.packs_queries)
    add_step("attention_slots", helper_schedule(), [&] { find_sequences(shape, rows_.tokens); });
  if (shape.has_few_queries)
    add_step("attention_merge", helper_schedule(), [&] { merge_splits(shape); });
}

ForwardPass::ForwardPass(const Variant &variant, const ShapeClass &shape, TileRows rows, int splits,
                         const std::vector<Kernel> &kernels, const std::vector<Kernel> &checkers)
    : shape_(shape), rows_(rows), splits_(splits), variant_parameters_(names_in(variant)) {
  for (const Kernel &checker : checkers)
    checkers_.emplace(Suspects(), checker);
  for (const Kernel &kernel : kernels)
    steps_.emplace_back(kernel, /*specializes=*/false);
}

std::vector<Kernel> ForwardPass::all_kernels() const {
  std::vector<Kernel> kernels;
  for (const KernelFamily &step : steps_)
    kernels.push_back(step.general());
  return kernels;
}

const Kernel *ForwardPass::checker(const TableChecks &tables, const Suspects &suspects) {
  if (!target_) // An exported one checks every index.
    return checkers_.empty() ? nullptr : &checkers_.begin()->second;
  if (suspects.empty())
    return nullptr;
  const std::scoped_lock lock(checkers_mutex_);
  if (!checkers_.contains(suspects)) {
    // A packed batch has slots for this pass's tiles.
    const int tokens = shape_.packing.packs_queries ? rows_.tokens : 128;
    const auto body = [&] { tables.trace_kernel(suspects, shape_, tokens); };
    checkers_.emplace(suspects,
                      runtime::trace_for(*target_, "attention_check", body, helper_schedule()));
  }
  return &checkers_.at(suspects);
}

/// Before splitting.
int64_t ForwardPass::count_work_items(const AttentionArguments &arguments) const {
  const Dims &q = arguments.q.shape();
  return q[0] * (q[1] / rows_.heads) * count_tiles(arguments, Side::queries, rows_.tokens) *
         ceil_divide(shape_.v_dim, widest_output);
}

int ForwardPass::count_resident_blocks(const runtime::DeviceProperties &device) {
  Kernel::State &main = Kernel::State::of(steps_.front().general());
  // Only these targets' blocks share a multiprocessor, as far as their compiled size lets them.
  if (!is_ampere(main.default_target()))
    return device.multiprocessors;
  if (!main_entry_)
    main_entry_ = &main.program().manifest().main;
  return runtime::resident_blocks(*main_entry_, device);
}

int ForwardPass::choose_splits(const ForwardCall &call) {
  const AttentionArguments &arguments = call.arguments;
  if (!shape_.has_few_queries || arguments.out.elements() == 0)
    return 1;
  if (splits_ != 0 || !arguments.out.data())
    return std::max(splits_, 1);
  // Slots that are surely empty take no time.
  int64_t items = count_work_items(arguments);
  if (shape_.packing.packs_queries)
    items -= items * 2 / count_tiles(arguments, Side::queries, rows_.tokens);
  const int64_t filling = count_resident_blocks(call.place.device()) / std::max<int64_t>(items, 1);
  return static_cast<int>(
      std::max<int64_t>(std::min(filling, key_capacity(arguments) / least_keys_per_split), 1));
}

template <class Finish>
auto ForwardPass::prepare(const ForwardCall &call, const Finish &finish) {
  const int splits = choose_splits(call);
  expect_few_work_items(count_work_items(call.arguments) * splits);
  const Bound measured(*this, call, splits, nullptr);
  if (steps_.size() > 1 && !has_compiled_) {
    // The merge too, so that a later call with more keys finds it ready.
    std::vector<Kernel> kernels;
    for (KernelFamily &step : steps_)
      kernels.push_back(step.select(measured.bindings()));
    runtime::compile_together(kernels);
    has_compiled_ = true;
  }
  if (measured.bytes() == 0)
    return finish(measured);

  const AttentionArguments &arguments = call.arguments;
  const Tensor &neighbour = arguments.out.elements() != 0   ? arguments.out
                            : arguments.sequences.q_offsets ? *arguments.sequences.q_offsets
                                                            : arguments.v;
  const runtime::Workspace workspace(neighbour, measured.bytes(), call.stream);
  const Bound bound(*this, call, splits, workspace.data());
  const auto end = std::prev(steps_.end(), shape_.has_few_queries ? 1 : 0);
  for (auto step = std::next(steps_.begin()); step != end; ++step)
    runtime::launch(step->select(bound.bindings()), call.place, bound.bindings(), call.stream);
  return finish(bound);
}

Kernel ForwardPass::kernel(const ForwardCall &call) {
  const int splits = choose_splits(call);
  expect_few_work_items(count_work_items(call.arguments) * splits);
  return steps_.front().select(Bound(*this, call, splits, nullptr).bindings());
}

Plan ForwardPass::plan(const ForwardCall &call) {
  return prepare(call, [&](const Bound &bound) {
    return runtime::plan(steps_.front().select(bound.bindings()), call.place, bound.bindings(),
                         call.stream);
  });
}

void ForwardPass::launch(const ForwardCall &call, TableChecks &tables, const Plan *plan) {
  if (call.arguments.out.elements() == 0)
    return;
  const Suspects *suspects = tables.check(call.arguments, call.bindings);
  prepare(call, [&](const Bound &bound) {
    const Bindings &bindings = bound.bindings();
    runtime::launch(steps_.front().select(bindings), call.place, bindings, call.stream, plan);
    if (bound.splits() > 1)
      runtime::launch(steps_.back().select(bindings), call.place, bindings, call.stream);
    if (const Kernel *kernel = suspects ? checker(tables, *suspects) : nullptr) {
      const std::array fault{tables.fault_binding()};
      runtime::launch(*kernel, call.place, {fault, bindings}, call.stream);
    }
  });
}

} // namespace kiln::kernels
