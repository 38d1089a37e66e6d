// kernels/sparse/kernels.h describes the method. P and dS of all the queries would take many times
// the memory of the inputs, so the kernels take the queries in rounds, which share one workspace.

#include "attention/listed_backward.h"

#include "attention/export/names.h"
#include "attention/parameters.h"
#include "attention/schedules/choose.h"
#include "attention/schedules/defaults.h"
#include "attention/sequences.h"
#include "kernels/sparse/kernels.h"

namespace kiln::attention {
namespace {

/// A recipe has no loops, so it lists the launches of this many rounds.
constexpr int most_rounds = 16;
/// More heads than this leave the products' operands too little shared memory.
int most_summed_heads(const BackwardShape &shape) { return shape.terms == 0 ? 128 : 32; }

/// The widest tile of which two fit beside the rows of Q and dO. It was chosen only to fit.
Schedule default_pairs_schedule(Target target, const BackwardShape &shape) {
  constexpr int m = 64, panel = 64, tables_and_barriers = 2048;
  const int key = 2 * padded(shape.dim, panel).size, value = 2 * padded(shape.v_dim, panel).size;
  const int64_t room = facts_of(target).shared_bytes - tables_and_barriers - m * (key + value);
  // `split` marks the kernel that `backward_schedule` is for, and means nothing else here.
  Schedule schedule{{"split", 2},        {"tile_m", m},        {"consumers", 1},
                    {"stages", 2},       {"early_mmas", 1},    {"outer_stages", 2},
                    {"staged_store", 0}, {"dynamic_order", 1}, {"section_kib", 512 << 10}};
  if (shape.terms != 0) {
    schedule.set("tile_n", 64).set("early_mmas", 0).set("outer_stages", 1);
    schedule.set("stages", target == Target::sm86 ? 1 : 2);
    return std::max(shape.dim, shape.v_dim) > listed_f32_step
               ? schedule.set("tile_k", listed_f32_step)
               : schedule;
  }
  for (const int n : {64, 32, 16})
    if (2 * n * (shape.has_values_in_keys ? key : key + value) <= room)
      return schedule.set("tile_n", n);
  return schedule.set("tile_n", 64).set("tile_k", panel);
}

/// Cuts P and dS for `lists` from the workspace, and defines the views through which they are
/// written and read.
void add_pairs(RecipeBuilder &recipe, const BackwardShape &shape, const Size &lists,
               const Size &top, int n) {
  const Size tiles = ceil_divide(top, n);
  for (const std::string name : {"weight", "score_gradient"}) {
    const ValueRef memory = recipe.cut(shape.dtype, {lists, shape.group, tiles * n});
    const ValueRef by_head = recipe.reshaped(memory, shape.dtype, {lists, shape.group, tiles, n});
    recipe.define(name + "_tiles", recipe.transposed(by_head, 1, 2));
    recipe.define(name + "s", recipe.resized(memory, {lists, shape.group, top}));
  }
}

} // namespace

Recipe listed_backward_recipe(Target target, const Variant &variant,
                              const AttentionOptions &options, const BackwardShape &shape,
                              std::span<const Binding> tables) {
  const BackwardClass backward = backward_class_of(variant, shape, tables, 0);
  const auto trace = [&](const std::string &name, const std::function<void()> &body,
                         const Schedule &schedule = {}) {
    return runtime::trace_for(target, "attention_" + name, body, schedule);
  };
  const auto heads_in = [&](int rows) { return count_heads(variant.mask, shape.group, rows); };
  const auto trace_pairs = [&](const Schedule &schedule, Adding adding) {
    const int heads = heads_in(*schedule.get("tile_m"));
    return trace(
        "backward", [&] { backward_listed_pairs(backward, heads, adding, schedule); }, schedule);
  };
  // A deterministic sum takes every round twice: see Sum.
  const std::vector<Adding> steps = options.deterministic
                                        ? std::vector{Adding::bound, Adding::integers}
                                        : std::vector{Adding::floats};
  if (shape.terms != 0 && options.backward_schedule.get("tile_k"))
    throw Error(ErrorKind::schedule,
                "with f32 inputs, all of the backward's kernels must sum alike; leave out tile_k");
  const Schedule defaults = default_pairs_schedule(target, shape);
  const Schedule schedule =
      choose_backward_schedule(target, backward, options, defaults, [&](const Schedule &each) {
        return trace_pairs(each, steps.back());
      });

  RecipeBuilder recipe(names_in(variant));
  const Sizes q = recipe["q"].shape(4);
  const Size top = add_list_length(recipe);
  for (const std::string name : {"k", "v"}) {
    recipe.define("gradient_of_" + name, recipe.cut(DType::f32, recipe[name].shape(4)));
    if (options.deterministic)
      add_integer_sum(recipe, name, {q[0] * q[1] * q[2], top});
  }
  BackwardWorkspace workspace = workspace_of(backward, options.deterministic);
  workspace.tile_queries = 1;
  add_backward_values(recipe, shape, workspace);
  for (const std::string name : {"q", "dout", "dq", RowTotals::summed_delta(shape), "row_base",
                                 RowTotals::normalizer(shape)})
    recipe.define(name + "_by_token", recipe.transposed(recipe[name], 1, 2));

  // With no heads, no query has a list.
  const Size queries = recipe.hold(
      (q[1] > 0) * (shape.packing.packs_queries ? recipe["q_slots"].extent(0) : q[0] * q[2]));
  limit_work_items(recipe, queries * q[1] * ceil_divide(std::max(shape.dim, shape.v_dim), 64));
  const int n = *schedule.get("tile_n");
  const Size bytes_of_query = 2 * size_of(shape.dtype) * q[1] * ceil_divide(top, n) * n;
  const Size fitting = int64_t{*schedule.get("section_kib")} * 1024 / bytes_of_query;
  const Size each = recipe.hold(min(max(fitting, ceil_divide(queries, most_rounds)), queries));
  add_pairs(recipe, shape, each * recipe["k"].extent(1), top, n);

  if (shape.packing.packs_queries)
    recipe.launch(trace(
        "slots", [&] { backward_find_sequences(shape, Side::queries, 1); }, helper_schedule()));
  BackwardClass of_values = backward; // No dense kernel takes the widest keys.
  of_values.shape.dim = shape.v_dim;
  const Schedule delta = default_schedule(target, of_values, BackwardKernel::delta);
  recipe.launch(trace("delta", [&] { backward_delta(backward, delta); }, delta));
  recipe.define("round_first", Size(0));
  recipe.define("round_queries", queries);
  if (backward.rebasing != Rebasing::never)
    recipe.launch(trace(
        "large_rows", [&] { backward_listed_large_rows(backward, heads_in(64), defaults); },
        Schedule(defaults).set("exact_shift", 1)));

  const int heads = heads_in(most_summed_heads(shape));
  for (const Adding adding : steps) {
    std::vector<Kernel> kernels{trace_pairs(schedule, adding)};
    for (const Listed tensor : {Listed::keys, Listed::values})
      kernels.push_back(trace(std::string("backward_d") + name_of(tensor),
                              [&] { backward_listed_sum(backward, heads, tensor, adding); }));
    for (int round = 0; round < most_rounds; ++round) {
      const Size first = recipe.define("round_first", each * round);
      const Size count = recipe.define("round_queries", min(each, max(queries - first, 0)));
      for (const Kernel &kernel : kernels)
        recipe.launch(kernel, count);
    }
  }

  for (const std::string name : {"k", "v"}) {
    if (options.deterministic)
      recipe.launch(trace("convert", [&] { Sum(name, shape.dtype).convert(); }, helper_schedule()));
    recipe.define("parts_to_add", recipe["gradient_of_" + name]);
    recipe.define("total_of_parts", recipe["d" + name]);
    recipe.launch(trace_add_parts(target, shape.dtype));
  }
  finish_sums(recipe, target, backward, options.deterministic);
  return recipe.finish(backward_name(shape, tables), options.specialize);
}

} // namespace kiln::attention
