#include "attention/forward_recipe.h"

#include "attention/export/names.h"
#include "attention/parameters.h"
#include "attention/schedules/choose.h"
#include "attention/sequences.h"

namespace kiln::attention {
namespace {

/// A split with fewer keys would spend more time starting and merging than reading.
constexpr int64_t least_keys_per_split = 256;

bool has_few_queries(const AttentionArguments &arguments, const ShapeClass &shape,
                     const AttentionOptions &options) {
  const int dim = std::max(shape.dim, shape.v_dim);
  if (shape.float8 == Float8Inputs::all) {
    if (options.splits > 1)
      fail_argument(
          "a call with e4m3 queries is never split; leave `splits` at 0, or pass 16-bit ones");
    return false;
  }
  // Only the decoding kernel fits these head dims, and only it can split the keys.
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

/// As many splits as fill the device. `items` are the work items before splitting.
Size choose_splits(RecipeBuilder &recipe, const Packing &packing, const Size &items,
                   const Size &tiles) {
  // A packed batch has two tiles that are surely empty, and they take no time.
  const Size busy = packing.packs_queries ? items - items * 2 / tiles : items;
  const Size pages = packing.page_divisor != 0 ? recipe["page_count"].number() : 1;
  const Size filling = recipe.input("resident_blocks").number() / max(busy, 1);
  return max(min(filling, recipe["k"].extent(2) * pages / least_keys_per_split), 1);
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

void add_forward_values(RecipeBuilder &recipe, const ShapeClass &shape, TileRows rows, int splits) {
  const ValueRef q = recipe["q"];
  if (rows.heads > 1)
    recipe.define("q", recipe.transposed(q, 1, 2));
  if (shape.writes_lse)
    recipe.define("lse", recipe.column(recipe["lse"], 3));
  if (shape.float8 == Float8Inputs::all) {
    const ValueRef v = recipe["v"];
    const Size keys = ceil_divide(v.extent(2), Scales::block) * Scales::block;
    recipe.define("v_operand",
                  recipe.cut(DType::e4m3, {v.extent(0), v.extent(1), shape.v_dim, keys}));
  }

  add_counts(recipe, shape.packing);
  const Size tiles = add_tiles(recipe, shape.packing, Side::queries, rows.tokens);
  const Size items =
      q.extent(0) * (q.extent(1) / rows.heads) * tiles * ceil_divide(shape.v_dim, widest_output);
  if (!shape.has_few_queries)
    return limit_work_items(recipe, items);

  const Size unsplit = recipe.hold(items);
  const Size count = recipe.define(
      "split_count", splits != 0 ? splits : choose_splits(recipe, shape.packing, unsplit, tiles));
  limit_work_items(recipe, unsplit * count);
  const Size parts = recipe.hold(count * (count > 1));
  const Size queries = recipe.hold(q.extent(0) * q.extent(1) * q.extent(2));
  recipe.define("part_out", recipe.cut(DType::f32, {parts, queries, shape.v_dim}));
  for (const char *column : {"part_lse", "part_remainder"})
    recipe.define(column, recipe.cut(DType::f32, {parts, queries, 1}));
  recipe.define("out_elements", recipe.column(recipe["out"], 4));
}

Recipe forward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                      const ShapeClass &shape, const TableChecks &tables,
                      const Suspects *suspects) {
  const auto rows_of = [&](const Schedule &schedule) {
    return choose_rows(variant.mask, shape, *schedule.get("tile_m"));
  };
  const auto trace_main = [&](const Schedule &schedule) {
    const auto body = [&] {
      if (shape.float8 == Float8Inputs::all)
        attention_float8(variant, shape, schedule);
      else
        attention_forward(variant, shape, rows_of(schedule), schedule);
    };
    return runtime::trace_for(target, main_kernel, body, schedule);
  };
  const auto helper = [&](const char *name, const std::function<void()> &body,
                          const Schedule &schedule = helper_schedule()) {
    return runtime::trace_for(target, name, body, schedule);
  };
  const Schedule schedule = choose_forward_schedule(target, variant, shape, options, trace_main);
  const Kernel main = trace_main(schedule);
  const TileRows rows = rows_of(schedule);

  RecipeBuilder recipe(names_in(variant));
  add_forward_values(recipe, shape, rows, options.batch_invariant ? 1 : options.splits);
  if (shape.float8 == Float8Inputs::all)
    recipe.launch(
        helper("attention_values", [&] { arrange_values(shape); }, {{"staged_store", 1}}));
  if (shape.packing.packs_queries)
    recipe.launch(helper("attention_slots", [&] { find_sequences(shape, rows.tokens); }));
  recipe.launch(main);
  if (shape.has_few_queries)
    recipe.launch(helper("attention_merge", [&] { merge_splits(shape); }),
                  recipe["split_count"].number() > 1);
  if (suspects) {
    // A packed batch is cut into tiles once, for the main kernel.
    const int tokens = shape.packing.packs_queries ? rows.tokens : 128;
    recipe.launch(helper("attention_check", [&] { tables.trace_kernel(*suspects, shape, tokens); }),
                  recipe["table_fault"].number());
  }
  return recipe.finish(forward_name(shape), options.specialize);
}

} // namespace kiln::attention
