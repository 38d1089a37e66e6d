#include "attention/backward_recipe.h"

#include "attention/bounds/intervals.h"
#include "attention/export/names.h"
#include "attention/float32.h"
#include "attention/parameters.h"
#include "attention/schedules/defaults.h"
#include "attention/sequences.h"
#include "kernels/terms.h"

namespace kiln::attention {
namespace {

Rebasing choose_rebasing(const Score &score, const BackwardShape &shape) {
  if (RowTotals::are_all_summed(shape))
    return Rebasing::always;
  const Interval range = score.empty() ? Interval() : range_of(*score.traced().region());
  if (std::max(-range.low, range.high) <= RowTotals::large_lse(shape) / 2)
    return Rebasing::never;
  return derivative(score).empty() ? Rebasing::if_large : Rebasing::always;
}

void add_dq_sums(RecipeBuilder &recipe, DqSums form, const Sizes &q) {
  const bool by_dim = is_by_dim(form), in_groups = is_in_groups(form);
  const Size rows = by_dim ? q[3] : q[2];
  const Size columns = by_dim ? ceil_divide(q[2], 8) * 8 : q[3]; // Whole sectors.
  const Sizes groups{q[0] * q[1], ceil_divide(rows, rows_in_group), columns, rows_in_group};
  const ValueRef sums = in_groups ? recipe.transposed(recipe.cut(DType::f32, groups), 2, 3)
                                  : recipe.cut(DType::f32, {q[0], q[1], rows, columns});
  recipe.define("dq_sums", sums);
  recipe.define("dq_totals", by_dim && !in_groups ? recipe.transposed(sums, 2, 3) : sums);
}

/// What the main kernel computes under that schedule.
KeysJob main_job(Target target, const BackwardShape &shape, bool deterministic, DqWay dq,
                 const Schedule &schedule) {
  const int split = *schedule.get("split");
  const bool stores_dq = split == 0 && has_all_keys(dq, *schedule.get("tile_m"));
  // Starting dV before dS keeps P live in both widths. No default does that with tiles this large.
  const bool is_tight = target == Target::sm90 && split < 2 && schedule.get("early_mmas") == 1 &&
                        std::max({*schedule.get("tile_n"), shape.dim, shape.v_dim}) > 64;
  return {.dk = true,
          .dv = split < 2,
          .dq = split == 0 && !stores_dq
                    ? choose_dq_sums(!is_ampere(target), target == Target::sm90, shape, schedule)
                    : DqSums::none,
          .stores_dq = stores_dq,
          .tables = deterministic ? Adding::bound
                    : split == 0  ? Adding::floats
                                  : Adding::nothing,
          .rounds_early = is_tight};
}

/// The kernel for dQ has dO at hand, so finding the deltas there saves reading it once. But that
/// kernel must then run first, whereas deterministic tables need their bounds from the main one.
bool finds_delta_with_dq(Target target, const BackwardClass &backward,
                         const AttentionOptions &options, const BackwardForm &form) {
  return form.has_flat_rows && form.queries == Divides::never && !options.batch_invariant &&
         (backward.tables.empty() || !options.deterministic) && has_room_for_out(target, backward);
}

/// Defines the views that `backward_shifts` needs.
void add_flat_rows(RecipeBuilder &recipe) {
  const Sizes shape = recipe["lse"].shape(3);
  const Sizes column{recipe.hold(shape[0] * shape[1] * shape[2]), 1};
  for (const std::string name : {"lse", "delta", "row_shift", "row_base"})
    recipe.define("all_" + name, recipe.reshaped(recipe[name], DType::f32, column));
}

constexpr std::string_view head_parts_name = "backward_head_parts";

/// The launches that write the gradients of one side, whole or in parts.
class SideSteps {
public:
  /// Cuts the parts' sums from the workspace, and so must come before that is zeroed.
  SideSteps(RecipeBuilder &recipe, Side side, Divides divides, Parts parts, int64_t group)
      : recipe_(recipe), divides_(divides), parts_(parts) {
    if (divides == Divides::never)
      return;
    ranges_ = recipe.input(ranges_name(side)).number();
    Size count = ranges_;
    if (parts.by_heads) {
      const Size head_parts = recipe.input(head_parts_name).number();
      recipe.define(members_name, group / head_parts);
      count = count * head_parts;
    }
    is_divided_ = recipe.hold(count > 1);
    gradients_ =
        side == Side::keys ? std::vector<std::string>{"dk", "dv"} : std::vector<std::string>{"dq"};
    for (const std::string &name : gradients_) {
      Sizes shape = recipe[name].shape(4);
      shape[1] = shape[1] * is_divided_ * (parts.has_own_sums ? count : 1);
      recipe.define(name + "_parts", recipe.cut(DType::f32, shape));
    }
  }

  void launch(const std::function<Kernel(const std::optional<Parts> &)> &trace) const {
    if (divides_ != Divides::always)
      recipe_.launch(trace(std::nullopt), 1 - is_divided_);
    if (divides_ == Divides::never)
      return;
    recipe_.define(fraction_name, (ranges_ + (whole_side - 1)) / ranges_);
    recipe_.launch(trace(parts_), is_divided_);
  }

  /// `trace` gives the kernel that adds up one gradient's parts.
  void add_parts(const std::function<Kernel()> &trace) const {
    for (const std::string &name : gradients_) {
      recipe_.define("parts_to_add", recipe_[name + "_parts"]);
      recipe_.define("total_of_parts", recipe_[name]);
      recipe_.launch(trace(), is_divided_);
    }
  }

private:
  RecipeBuilder &recipe_;
  Divides divides_;
  Parts parts_;
  Size ranges_ = 1, is_divided_ = 0;
  std::vector<std::string> gradients_; ///< The gradients that are summed from parts.
};

} // namespace

BackwardForm backward_form_of(const AttentionArguments &call, DqWay dq, const Division &division) {
  const auto divides = [](TileDivision tile) {
    return tile.parts() > 1 ? Divides::always : Divides::never;
  };
  const Tensor &lse = *call.lse;
  const bool is_dense = lse.strides() == Tensor(nullptr, lse.dtype(), lse.shape()).strides();
  return {dq, is_dense && lse.elements() <= longest_sequence, divides(division.keys),
          divides(division.queries)};
}

std::array<Binding, 3> division_inputs(const Division &division) {
  return {{{head_parts_name, division.keys.heads},
           {ranges_name(Side::keys), division.keys.ranges},
           {ranges_name(Side::queries), division.queries.ranges}}};
}

BackwardShape backward_shape_of(const AttentionArguments &arguments,
                                const GradientArguments &gradients) {
  const Dims &q = arguments.q.shape();
  const Dims &v = arguments.v.shape();
  return {.dtype = arguments.q.dtype(),
          .dim = static_cast<int>(q[3]),
          .v_dim = static_cast<int>(v[3]),
          .group = q[1] == 0 ? 1 : q[1] / v[1],
          .drops = arguments.dropout.probability > 0,
          .has_dlse = gradients.dlse.has_value(),
          .has_dsinks = gradients.dsinks.has_value(),
          .packing = packing_of(arguments),
          .has_indices = arguments.indices.has_value(),
          .has_values_in_keys = arguments.indices && arguments.q.dtype() != DType::f32 &&
                                has_values_in_keys(arguments),
          .terms = count_terms(arguments.q.dtype(), arguments.allow_tf32)};
}

BackwardClass backward_class_of(const Variant &variant, const BackwardShape &shape,
                                std::span<const Binding> tables, int block) {
  BackwardClass backward{variant, shape, {}, block, choose_rebasing(variant.score, shape)};
  for (const Binding &table : tables)
    backward.tables.push_back(
        {Sum(table.name, shape.dtype), derivatives(variant.score, table.name)});
  return backward;
}

BackwardWorkspace workspace_of(const BackwardClass &backward, bool deterministic) {
  BackwardWorkspace workspace{deterministic};
  for (const auto &[sum, reads] : backward.tables)
    workspace.tables.emplace_back(sum.table(), std::ssize(reads));
  return workspace;
}

void add_integer_sum(RecipeBuilder &recipe, const std::string &table, const Sizes &addends) {
  // The bound comes from another kernel, whose roundings may differ; two bits allow for that.
  Size range = int64_t{1} << 61;
  for (const Size &count : addends)
    range = range / max(count, 1);
  recipe.define("range_of_" + table, range);
  recipe.define("bound_of_" + table, recipe.cut(DType::f32, {1, 1, 1, 1}));
  recipe.define("integers_of_" + table,
                recipe.cut(DType::i64, recipe["gradient_of_" + table].shape(4)));
}

void add_backward_values(RecipeBuilder &recipe, const BackwardShape &shape,
                         const BackwardWorkspace &workspace) {
  constexpr int least_tile = 64;
  const Sizes q = recipe["q"].shape(4), k = recipe["k"].shape(4);
  for (const Sizes &side : {q, k})
    limit_work_items(recipe, side[0] * side[1] * ceil_divide(side[2], least_tile));
  // With no heads there are no queries either, or each key head would look for those of its group.
  recipe.define("q", recipe.resized(recipe["q"], {q[0], q[1], q[2] * (q[1] > 0), q[3]}));

  if (workspace.dq_sums != DqSums::none)
    add_dq_sums(recipe, workspace.dq_sums, q);
  const Size rows = q[0] * q[1] * q[2];
  for (const auto &[table, reads] : workspace.tables) {
    const ValueRef gradient = recipe.define("gradient_of_" + table, recipe.input(table));
    if (workspace.deterministic)
      add_integer_sum(recipe, table,
                      {rows, shape.has_indices ? recipe["key_list_length"].number() : k[2], reads});
    else
      recipe.zero(gradient);
  }
  if (shape.has_dsinks)
    add_integer_sum(recipe, "softmax_sinks", {rows});
  const ValueRef largest = recipe.define("largest_lse", recipe.cut(DType::f32, {1, 1}));
  recipe.define("largest_lse_bits", recipe.reshaped(largest, DType::i32, {1, 1}));
  recipe.zero(recipe.workspace());

  for (const char *column : {"delta", RowTotals::normalizer(shape), "row_base"})
    recipe.define(column, recipe.cut(DType::f32, {q[0], q[1], q[2], 1}));
  if (RowTotals::are_all_summed(shape))
    recipe.define("delta_error", recipe.cut(DType::f32, recipe["delta"].shape(4)));
  add_counts(recipe, shape.packing);
  add_tiles(recipe, shape.packing, Side::queries, workspace.tile_queries);
  add_tiles(recipe, shape.packing, Side::keys, workspace.tile_keys);
}

Kernel trace_add_parts(Target target, DType dtype) {
  const Schedule streaming{{"stages", 8}, {"staged_store", 1}, {"dynamic_order", 0}};
  return runtime::trace_for(
      target, "attention_add_parts", [&] { backward_add_parts(dtype); }, streaming);
}

void finish_sums(RecipeBuilder &recipe, Target target, const BackwardClass &backward,
                 bool deterministic) {
  const auto launch = [&](const char *name, const std::function<void()> &body) {
    recipe.launch(runtime::trace_for(target, name, body, helper_schedule()));
  };
  if (deterministic)
    for (const LearnedTable &table : backward.tables)
      launch("attention_convert", [&] { table.sum.convert(); });
  if (backward.shape.has_dsinks) {
    const Sum sinks("softmax_sinks", backward.shape.dtype);
    for (const Adding adding : {Adding::bound, Adding::integers})
      launch("attention_sinks", [&] { backward_sinks(backward.shape, sinks, adding); });
    launch("attention_convert", [&] { sinks.convert(); });
  }
}

Recipe backward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                       const BackwardShape &shape, std::span<const Binding> tables, int block,
                       BackwardForm form) {
  const BackwardClass backward = backward_class_of(variant, shape, tables, block);
  BackwardWorkspace workspace = workspace_of(backward, options.deterministic);

  const auto trace = [&](const std::string &name, const std::function<void()> &body,
                         const Schedule &schedule = helper_schedule()) {
    return runtime::trace_for(target, "attention_" + name, body, schedule);
  };
  const auto trace_main = [&](const Schedule &schedule, const std::optional<Parts> &parts = {}) {
    const KeysJob job = main_job(target, shape, options.deterministic, form.dq, schedule);
    return trace("backward", [&] { backward_by_keys(backward, job, parts, schedule); }, schedule);
  };
  const auto trace_dv = [&](const Schedule &schedule, const std::optional<Parts> &parts = {}) {
    const auto body = [&] { backward_by_keys(backward, {.dv = true}, parts, schedule); };
    return trace("backward_dv", body, schedule);
  };
  const auto [delta, large_rows, main, dq, dv] =
      choose_backward_schedules(target, backward, options, form.dq, trace_main, trace_dv);
  const KeysJob job = main_job(target, shape, options.deterministic, form.dq, main);
  workspace.dq_sums = job.dq;
  workspace.tile_keys = *main.get("tile_m");
  workspace.tile_queries = *large_rows.get("tile_m");
  const bool has_dq_kernel = *main.get("split") > 0;

  // How the work is divided depends on the rest of the batch, and so would the rounding.
  if (options.batch_invariant)
    form.keys = Divides::never;
  if (options.batch_invariant || !has_dq_kernel)
    form.queries = Divides::never;
  RecipeBuilder recipe(names_in(variant));
  const bool by_heads = shape.group > 1 && can_divide_heads(variant.mask);
  const SideSteps keys(recipe, Side::keys, form.keys, {by_heads, options.deterministic},
                       shape.group);
  const SideSteps queries(recipe, Side::queries, form.queries, {false, options.deterministic}, 1);
  add_backward_values(recipe, shape, workspace);
  // This is cut even if it is not used, since the workspace may go on to serve a call that uses it.
  recipe.define("delta_found", recipe.cut(DType::f32, recipe["delta"].shape(4)));
  add_terms(recipe, target, shape.terms, {"q", "k", "v", "dout"});
  const auto launch = [&](const std::string &name, const std::function<void()> &body,
                          const Schedule &schedule = helper_schedule()) {
    recipe.launch(trace(name, body, schedule));
  };
  if (shape.packing.packs_keys)
    launch("slots", [&] { backward_find_sequences(shape, Side::keys, workspace.tile_keys); });
  if (shape.packing.packs_queries)
    launch("slots", [&] { backward_find_sequences(shape, Side::queries, workspace.tile_queries); });
  const QueriesJob dq_job{.tables = options.deterministic ? Adding::integers : Adding::floats,
                          .delta = has_dq_kernel &&
                                   finds_delta_with_dq(target, backward, options, form)};
  if (dq_job.delta) {
    add_flat_rows(recipe);
    const Schedule streaming{
        {"consumers", 1}, {"occupancy", 4}, {"producer_registers", 24}, {"dynamic_order", 0}};
    launch(
        "shifts", [&] { backward_shifts(backward); }, streaming.with_defaults(helper_schedule()));
  } else {
    launch("delta", [&] { backward_delta(backward, delta); }, delta);
  }
  // A sink can make a row large even under bounded scores, whose kernels subtract no base.
  recipe.launch(trace(
                    "large_rows", [&] { backward_large_rows(backward, large_rows); }, large_rows),
                backward.rebasing != Rebasing::never);
  const auto launch_dq = [&] {
    queries.launch([&](const auto &parts) {
      return trace("backward_dq", [&] { backward_by_queries(backward, dq_job, parts, dq); }, dq);
    });
  };
  if (dq_job.delta) {
    launch_dq();
    recipe.define("delta", recipe["delta_found"]);
  }
  keys.launch([&](const auto &parts) { return trace_main(main, parts); });
  if (job.dq != DqSums::none)
    launch("round_dq", [&] { backward_round_dq(shape, job.dq, dq); }, dq);
  else if (has_dq_kernel && !dq_job.delta)
    launch_dq();
  if (!job.dv)
    keys.launch([&](const auto &parts) { return trace_dv(dv, parts); });
  for (const SideSteps *side : {&keys, &queries})
    side->add_parts([&] { return trace_add_parts(target, shape.dtype); });

  finish_sums(recipe, target, backward, options.deterministic);
  return recipe.finish(backward_name(shape, tables), options.specialize);
}

} // namespace kiln::attention
