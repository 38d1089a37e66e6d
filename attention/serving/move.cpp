#include "attention/serving/move.h"

#include "attention/serving/call.h"

namespace kiln::kernels {
namespace {

Recipe move_recipe(Target target, const MoveClass &shape) {
  RecipeBuilder recipe;
  add_move(recipe, target, shape);
  return recipe.finish(move_name(shape));
}

Candidates move_candidates(MoveClass shape) {
  Candidates names{move_name(shape)};
  while (shape.search_steps != 0 && shape.search_steps < most_search_steps) {
    shape.search_steps += search_step_multiple;
    names.push_back(move_name(shape));
  }
  return names;
}

} // namespace

void add_move(RecipeBuilder &recipe, Target target, const MoveClass &shape) {
  const Sizes from = recipe["new_k"].shape(4);
  Size rows = recipe.define("parts", from[0]);
  rows = rows * recipe.define("heads", from[1]);
  rows = rows * recipe.define("tokens", from[2]);
  if (shape.search_steps != 0) // Row i also checks offset i.
    rows = max(rows, recipe.define("batch", recipe["q_offsets"].extent(0) - 1) + 1);
  if (shape.paged)
    recipe.define("pages", recipe["page_table"].extent(1));
  if (shape.angles) {
    recipe.define("positions", recipe["cos"].extent(0));
    recipe.define("pairs", recipe["cos"].extent(1));
  }
  const Size columns = shape.has_values ? max(from[3], recipe["v"].extent(3)) : from[3];
  const Size row_tiles = recipe.define("row_tiles", ceil_divide(rows, move_tile_m));
  limit_work_items(recipe,
                   row_tiles * recipe.define("column_tiles", ceil_divide(columns, move_tile_n)));
  recipe.launch(trace_serving(target, "move_tokens", [&] { move_tokens(shape); }));
}

void call_move(const AppendArguments &arguments, bool to_cache, bool same_position, Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary] = arguments;
  if (new_k.elements() != 0 && k.elements() == 0)
    refuse("there are new tokens, but 'k' has the shape ", k.shape().to_string(),
           " and so no room for them");
  const std::optional<Tensor> &offsets = sequences.q_offsets;
  const MoveClass shape{.from = new_k.dtype(),
                        .to = k.dtype(),
                        .to_cache = to_cache,
                        .paged = to_cache && sequences.page_table,
                        .has_values = v.has_value(),
                        .has_k_scales = scales.k.has_value(),
                        .has_v_scales = scales.v.has_value(),
                        .search_steps = offsets ? search_steps(offsets->shape()[0] - 1) : 0,
                        .angles = rotary ? std::optional(rotary->cos.dtype()) : std::nullopt,
                        .interleaved = rotary && rotary->interleaved,
                        .same_position = same_position};
  const Tensor none;
  call_serving<move_recipe, move_candidates>(shape,
                                             {{"new_k", new_k},
                                              {"new_v", new_v.value_or(none)},
                                              {"k", k},
                                              {"v", v.value_or(none)},
                                              {"q_offsets", offsets.value_or(none)},
                                              {"k_lengths", sequences.k_lengths.value_or(none)},
                                              {"page_table", sequences.page_table.value_or(none)},
                                              {"k_scales", scales.k.value_or(none)},
                                              {"v_scales", scales.v.value_or(none)},
                                              {"cos", rotary ? rotary->cos : none},
                                              {"sin", rotary ? rotary->sin : none}},
                                             new_k.elements() != 0, stream);
}

} // namespace kiln::kernels
