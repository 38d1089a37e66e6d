#include "attention/forward_recipe.h"

#include "attention/export/names.h"
#include "attention/float32.h"
#include "attention/parameters.h"
#include "attention/schedules/choose.h"
#include "attention/sequences.h"
#include "kernels/forward/work_list.h"
#include "kernels/sparse/kernels.h"
#include "kernels/terms.h"
#include "kernels/tiling.h"

namespace kiln::attention {
namespace {

/// A split with fewer keys would spend more time starting and merging than reading.
constexpr int64_t least_keys_per_split = 256;

/// A call with more elements than this would keep every block of `merge_at_once` for many tiles.
constexpr int64_t most_merged_at_once = 1 << 18;

/// Planning takes a launch, which a plain batch with a cache no longer than this never wins
/// back.
constexpr int64_t longest_unplanned_cache = 2048;
/// With this many more rows than its decodes have, a batch may hold a prefill that needs full
/// tiles.
constexpr int64_t least_prefill_rows = 2048;

/// The kernel for the 8-bit tensor cores needs a transposed copy of the values, which only a plain
/// batch can afford. A batch-invariant call must have the bits of the same tokens in pages.
bool suits_float8_products(const ShapeClass &shape, const AttentionOptions &options) {
  return !shape.packing.packs_queries && shape.packing.page_divisor == 0 && !shape.drops &&
         std::max(shape.dim, shape.v_dim) <= widest_piece && options.splits <= 1 &&
         !options.batch_invariant;
}

/// Whether the call may be an engine's step, with prefills and decodes in it.
bool may_be_mixed(const ShapeClass &shape, const AttentionOptions &options) {
  return shape.packing.packs_queries && shape.packing.has_key_lengths && options.splits == 0;
}

bool has_few_rows(const AttentionArguments &arguments, const ShapeClass &shape,
                  const AttentionOptions &options) {
  const int64_t sequences = shape.packing.packs_queries ? count_sequences(arguments) : 1;
  const int64_t rows = shape.group * arguments.q.shape()[2];
  if (may_be_mixed(shape, options))
    return rows <= 64 * sequences && rows - shape.group * sequences < least_prefill_rows;
  return rows <= (shape.group == 1 ? 64 : 128) * sequences;
}

bool has_few_queries(const AttentionArguments &arguments, const ShapeClass &shape,
                     const AttentionOptions &options) {
  const int dim = std::max(shape.dim, shape.v_dim);
  // Only the decoding kernel fits these head dims, and only it takes a given number of splits.
  if (dim > (shape.float8 == Float8Inputs::cache || shape.terms != 0 ? 128 : 256) ||
      options.splits > 1)
    return true;
  // Only the decoding kernel splits an f32 cache into terms as it reads the cache.
  if (shape.terms != 0 && (shape.packing.page_divisor != 0 || shape.float8 == Float8Inputs::cache ||
                           may_be_mixed(shape, options) || options.batch_invariant))
    return true;
  // Tiles of one size for any number of queries are what gives a decode the bits of a prefill.
  return !options.batch_invariant && has_few_rows(arguments, shape, options) &&
         !options.schedule.get("tile_m") && !options.schedule.get("consumers");
}

bool has_work_list(const AttentionArguments &arguments, const ShapeClass &shape,
                   const AttentionOptions &options) {
  if (may_be_mixed(shape, options))
    return true;
  if (options.batch_invariant)
    return shape.has_few_queries || has_few_rows(arguments, shape, options);
  if (options.splits != 0 || !shape.has_few_queries)
    return false;
  return shape.packing.packs_queries ||
         (shape.packing.has_key_lengths && arguments.q.shape()[0] > 1 &&
          key_capacity(arguments) > longest_unplanned_cache);
}

TileRows choose_rows(Target target, const Mask &mask, const ShapeClass &shape,
                     const Schedule &schedule) {
  const int tile_m = *schedule.get("tile_m");
  const bool packs_heads = shape.has_few_queries || shape.has_work_list;
  const int heads = packs_heads ? count_heads(mask, shape.group, tile_m) : 1;
  // If the rows are too few for all the consumers, these divide the columns, except in tensor
  // memory.
  const int sharers =
      target == Target::sm100 ? 1 : std::max(*schedule.get("consumers") * 64 / tile_m, 1);
  // sm86 has no room for more than 64 columns of f32 values beside their terms.
  const int pieces = target == Target::sm86 && shape.terms != 0 && shape.has_few_queries
                         ? kernels::ceil_divide(shape.v_dim, 64)
                         : count_pieces(kernels::ceil_divide(shape.v_dim, sharers), shape.dtype);
  return {shape.has_indices || (shape.has_one_query && heads > 1) ? 1 : tile_m / heads, heads,
          pieces};
}

/// As many splits as fill the device. `items` are the work items before splitting.
Size choose_splits(RecipeBuilder &recipe, const ShapeClass &shape, const Size &items,
                   const Size &tiles) {
  const Packing &packing = shape.packing;
  // A packed batch has two tiles that are surely empty, and they take no time.
  const Size busy = packing.packs_queries ? items - items * 2 / tiles : items;
  const Size pages = packing.page_divisor != 0 ? recipe["page_count"].number() : 1;
  const Size filling = recipe.input("resident_blocks").number() / max(busy, 1);
  const Size keys =
      shape.has_indices ? recipe["key_list_length"].number() : recipe["k"].extent(2) * pages;
  return shape.is_batch_invariant ? 1 : max(min(filling, keys / least_keys_per_split), 1);
}

/// The partial results of split keys, and the view of `out` that their merge writes.
void add_parts(RecipeBuilder &recipe, const ShapeClass &shape, const Size &matrices,
               const Size &rows) {
  recipe.define("part_out", recipe.cut(DType::f32, {matrices, rows, shape.v_dim}));
  for (const char *column : {"part_lse", "part_weight"})
    recipe.define(column, recipe.cut(DType::f32, {matrices, rows, 1}));
  if (shape.writes_max_scores)
    recipe.define("part_max", recipe.cut(DType::f32, {matrices, rows, 1}));
  recipe.define("out_elements", recipe.column(recipe["out"], 4));
}

/// The work list's tables have room for whatever lengths the device finds.
void add_work_list(RecipeBuilder &recipe, const ShapeClass &shape, TileRows rows) {
  const ValueRef q = recipe.input("q");
  const bool is_packed = shape.packing.packs_queries;
  const Size segments = is_packed ? recipe["sequence_count"].number() + 2 : q.extent(0);
  const Size tiles = is_packed ? q.extent(2) / rows.tokens + min(segments, q.extent(2))
                               : segments * ceil_divide(q.extent(2), rows.tokens);
  // The extra block allows for the rounding of the planner's sums.
  const Size blocks = recipe.hold(recipe.input("resident_blocks").number() + 1);
  const Size items = recipe.define("work_item_room", tiles * (q.extent(1) / rows.heads) +
                                                         blocks * most_splits_per_block);
  limit_work_items(recipe, items * rows.pieces);
  const Size queries = recipe.hold(q.extent(0) * q.extent(1) * q.extent(2));
  const Size part_rows = recipe.hold(min(queries, most_part_rows_per_block) * blocks);

  const auto table = [&](const Size &length) {
    // A call with no queries may have no tensor that says where to put a table.
    return recipe.plan_cut(DType::i32, {length * (queries > 0), work_list_columns});
  };
  recipe.define("listed_totals", recipe.define("work_totals", table(1)));
  recipe.define("listed_items", recipe.define("work_items", table(items)));
  const Size split_queries = min(queries, part_rows / 2);
  recipe.define("listed_queries", recipe.define("split_queries", table(split_queries)));
  add_parts(recipe, shape, 1, part_rows);
}

/// 1 if `merge_in_order` takes the call's parts, and 0 if `merge_at_once` does.
Size merges_in_order(RecipeBuilder &recipe, const ShapeClass &shape) {
  const ValueRef out = recipe["out"];
  const Size queries = out.extent(0) * out.extent(1) * out.extent(2);
  return shape.is_batch_invariant ? 1 : recipe.hold(queries > most_merged_at_once / shape.v_dim);
}

/// Adds the kernels that merge parts, which run if `is_split`.
void add_merge_of_splits(RecipeBuilder &recipe, Target target, const ShapeClass &shape,
                         const Size &is_split) {
  const auto launch = [&](const char *name, const std::function<void()> &body, int consumers,
                          const Size &is_wanted) {
    const Schedule schedule = helper_schedule()
                                  .set("consumers", consumers)
                                  .set("dynamic_order", 0)
                                  .set("exact_shift", shape.terms == 2)
                                  .set("stages", is_ampere(target) ? 1 : 2);
    recipe.launch(runtime::trace_for(target, name, body, schedule), is_split * is_wanted);
  };
  const Size is_in_order = merges_in_order(recipe, shape);
  launch(
      "attention_merge_in_order", [&] { merge_in_order(shape); }, target == Target::sm90 ? 2 : 1,
      is_in_order);
  if (shape.is_batch_invariant)
    return;
  // A work list splits more queries than the host does, so its tiles take more.
  const int least_rows = shape.has_work_list ? 256 : 128;
  const int rows = kernels::ceil_divide(shape.v_dim, least_rows) * least_rows;
  launch("attention_merge", [&] { merge_at_once(shape, rows); }, least_rows / 64, 1 - is_in_order);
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
                   .is_batch_invariant = options.batch_invariant,
                   .writes_max_scores = arguments.max_scores.has_value(),
                   .terms = count_terms(arguments.q.dtype(), arguments.allow_tf32)};
  if (arguments.indices) {
    shape.has_indices = shape.has_few_queries = shape.has_one_query = true;
    shape.has_values_in_keys = shape.terms == 0 && has_values_in_keys(arguments);
    return shape;
  }
  if (arguments.q.dtype() == DType::e4m3 && suits_float8_products(shape, options)) {
    shape.float8 = Float8Inputs::all;
    shape.has_block_scales = true;
    return shape;
  }
  if (arguments.k.dtype() == DType::e4m3)
    shape.float8 = Float8Inputs::cache;
  else if (shape.terms == 0) // Narrower heads gain too little to deserve kernels of their own.
    shape.has_values_in_keys = shape.dim > widest_piece && has_values_in_keys(arguments);
  const auto has_blocks = [](const std::optional<Tensor> &scales) {
    return scales && scales->shape()[2] > 1;
  };
  // Under batch invariance, a short call's only block of scales must give the bits that it gives in
  // a longer call.
  shape.has_block_scales =
      shape.float8 == Float8Inputs::cache &&
      (has_blocks(arguments.scales.k) || has_blocks(arguments.scales.v) || options.batch_invariant);
  shape.widens_queries = arguments.q.dtype() == DType::e4m3;
  shape.has_few_queries = has_few_queries(arguments, shape, options);
  shape.has_work_list = has_work_list(arguments, shape, options);
  shape.has_one_query =
      shape.has_few_queries && shape.group > 1 && q[2] == 1 && !shape.packing.packs_queries;
  return shape;
}

void add_forward_values(RecipeBuilder &recipe, const ShapeClass &shape, TileRows rows, int splits) {
  const ValueRef q = recipe["q"];
  for (int term = 0; rows.heads > 1 && term <= shape.terms; ++term) {
    const char *name = std::array{"q", "q_high", "q_low"}[term];
    recipe.define(name, recipe.transposed(recipe[name], 1, 2));
  }
  if (shape.writes_lse)
    recipe.define("lse", recipe.column(recipe["lse"], 3));
  if (shape.writes_lse_remainder)
    recipe.define("lse_remainder", recipe.column(recipe["lse_remainder"], 3));
  if (shape.writes_max_scores)
    recipe.define("max_scores", recipe.column(recipe["max_scores"], 3));
  if (shape.float8 == Float8Inputs::all) {
    const ValueRef v = recipe["v"];
    const Size keys = ceil_divide(v.extent(2), Scales::block) * Scales::block;
    recipe.define("v_operand",
                  recipe.cut(DType::e4m3, {v.extent(0), v.extent(1), shape.v_dim, keys}));
  }

  add_counts(recipe, shape.packing);
  if (shape.has_indices)
    add_list_length(recipe);
  if (shape.has_work_list)
    return add_work_list(recipe, shape, rows);
  const Size tiles = add_tiles(recipe, shape.packing, Side::queries, rows.tokens);
  const Size items = q.extent(0) * (q.extent(1) / rows.heads) * tiles * rows.pieces;
  if (!shape.has_few_queries)
    return limit_work_items(recipe, items);

  const Size unsplit = recipe.hold(items);
  const Size count = recipe.define(
      "split_count", splits != 0 ? splits : choose_splits(recipe, shape, unsplit, tiles));
  limit_work_items(recipe, unsplit * count);
  // Unused parts get one row, since an empty tensor would need the stream's scratch.
  const Size queries = q.extent(0) * q.extent(1) * q.extent(2);
  add_parts(recipe, shape, count, recipe.hold(max(queries * (count > 1), queries > 0)));
}

Recipe forward_recipe(Target target, const Variant &variant, const AttentionOptions &options,
                      const ShapeClass &shape, const TableChecks &tables,
                      const Suspects *suspects) {
  const auto rows_of = [&](const Schedule &schedule) {
    return choose_rows(target, variant.mask, shape, schedule);
  };
  const auto trace_main = [&](const Schedule &schedule) {
    const auto body = [&] {
      if (shape.float8 == Float8Inputs::all)
        attention_float8(variant, shape, schedule);
      else if (shape.has_indices)
        attend_to_lists(variant, shape, rows_of(schedule), schedule);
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
  add_terms(recipe, target, shape.terms,
            shape.has_few_queries ? std::vector<std::string>{"q"}
                                  : std::vector<std::string>{"q", "k", "v"});
  add_forward_values(recipe, shape, rows, options.splits);
  if (shape.float8 == Float8Inputs::all)
    recipe.launch(helper("attention_values", [&] { arrange_values(shape); },
                         {{"staged_store", 1}, {"occupancy", 2}}));
  const auto find_tiles = [&](int tokens) {
    return helper("attention_slots", [&] { find_sequences(shape, tokens); });
  };
  if (shape.has_work_list) {
    recipe.define("merged_run_bits", merges_in_order(recipe, shape) * merged_run_bits);
    recipe.launch_planner(helper(
        "attention_work", [&] { plan_work(variant.mask, shape, rows, schedule); },
        helper_schedule().set("consumers", 2).set("dynamic_order", 0)));
    recipe.launch(main);
    add_merge_of_splits(recipe, target, shape, 1);
  } else {
    if (shape.packing.packs_queries)
      recipe.launch(find_tiles(rows.tokens));
    recipe.launch(main);
    if (shape.has_few_queries)
      add_merge_of_splits(recipe, target, shape, recipe["split_count"].number() > 1);
  }
  if (suspects) {
    // A packed batch is cut into tiles only once.
    const bool has_tiles = shape.packing.packs_queries && !shape.has_work_list;
    const int tokens = has_tiles ? rows.tokens : 128;
    const Size is_wanted = recipe["table_fault"].number();
    if (shape.packing.packs_queries && !has_tiles) {
      add_tiles(recipe, shape.packing, Side::queries, tokens);
      recipe.launch(find_tiles(tokens), is_wanted);
    }
    recipe.launch(helper("attention_check", [&] { tables.trace_kernel(*suspects, shape, tokens); }),
                  is_wanted);
  }
  return recipe.finish(forward_name(shape), options.specialize);
}

} // namespace kiln::attention
