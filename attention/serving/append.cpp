// The two calls that put tokens at their places among the keys.

#include <kiln/serving.h>

#include "attention/serving/call.h"

namespace kiln {

using namespace attention;

namespace {

/// Checks the lengths and offsets of new tokens, and returns how many sequences there are.
int64_t count_new_sequences(const char *name, const Tensor &tokens, const Sequences &sequences) {
  if (!sequences.k_lengths || sequences.k_offsets)
    fail_argument("the tokens of '", name,
                  "' are the last of 'k_lengths'; give those, and no 'k_offsets'");
  int64_t batch = tokens.shape()[0];
  if (const auto &offsets = sequences.q_offsets) {
    if (batch != 1 || offsets->rank() != 1 || offsets->elements() == 0)
      fail_argument("in a packed batch '", name, "' is [1, heads, tokens, dim] and 'q_offsets' is ",
                    "[batch + 1], but they are ", tokens.shape().to_string(), " and ",
                    offsets->shape().to_string());
    batch = offsets->elements() - 1;
    expect_tensor("q_offsets", *offsets, DType::i32, {batch + 1});
  }
  expect_tensor("k_lengths", *sequences.k_lengths, DType::i32, {batch});
  return batch;
}

void expect_rotary(const Rotary &rotary, int64_t dim) {
  const Tensor &cos = rotary.cos;
  expect_float("cos", cos.dtype());
  if (cos.rank() != 2 || cos.shape()[0] == 0 || 2 * cos.shape()[1] > dim)
    fail_argument(
        "'cos' must be [positions, rotary_dim / 2], with a position and a rotary_dim of at most ",
        dim, ", but its shape is ", cos.shape().to_string());
  expect_tensor("sin", rotary.sin, cos.dtype(), cos.shape());
}

Candidates move_candidates(MoveClass shape) {
  Candidates names{move_name(shape)};
  while (shape.search_steps != 0 && shape.search_steps < most_search_steps) {
    shape.search_steps += search_step_multiple;
    names.push_back(move_name(shape));
  }
  return names;
}

/// The arguments must have been checked. Unless `to_cache`, each token keeps its place.
void call_move(const AppendArguments &arguments, bool to_cache, bool same_position, Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary, slots] = arguments;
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
  call_serving<add_move, move_candidates>(shape,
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

/// `parts` is the cache's first extent. The scales cover `batch` sequences of `capacity` keys.
void expect_cache(const AppendArguments &arguments, int64_t parts, int64_t batch,
                  int64_t capacity) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary, slots] = arguments;
  const Dims &from = new_k.shape();
  const int64_t heads = from[1];
  const DType dtype = k.dtype() == DType::e4m3 ? DType::e4m3 : new_k.dtype();
  expect_tensor("k", k, dtype, {parts, heads, k.shape()[2], from[3]});
  if (new_v.has_value() != v.has_value())
    fail_argument("give both 'new_v' and 'v', or neither");
  if (v) {
    expect_float_tokens("new_v", *new_v);
    const int64_t v_dim = new_v->shape()[3];
    expect_tensor("new_v", *new_v, new_k.dtype(), {from[0], heads, from[2], v_dim});
    expect_tensor("v", *v, dtype, {parts, heads, k.shape()[2], v_dim});
  }
  if ((scales.k || scales.v) && dtype != DType::e4m3)
    fail_argument("only an e4m3 cache has scales, but 'k' is ", name_of(dtype), "; leave them out");
  if (scales.k)
    expect_block_scales("scales.k", *scales.k, batch, heads, capacity);
  if (scales.v)
    expect_block_scales("scales.v", *scales.v, batch, heads, capacity);
  if (new_k.elements() != 0 && k.elements() == 0)
    fail_argument("there are new tokens, but 'k' has the shape ", k.shape().to_string(),
                  " and so no room for them");
}

void add_slots(RecipeBuilder &recipe, Target target, const SlotClass &shape) {
  const Size heads = recipe.define("heads", recipe["new_k"].extent(1));
  const Size tokens = recipe.define("tokens", recipe["new_k"].extent(2));
  limit_work_items(recipe, heads * ceil_divide(tokens, slot_tile_m) * shape.column_tiles());
  recipe.launch(trace_serving(target, "fill_slots", [&] { fill_slots(shape); }));
}

Candidates slots_candidates(const SlotClass &shape) { return {slots_name(shape)}; }

void append_to_slots(const AppendArguments &arguments, Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary, slots] = arguments;
  if (sequences.q_offsets || sequences.k_offsets || sequences.k_lengths || sequences.page_table)
    fail_argument("'slots' and 'sequences' both say where the tokens go; give only one");
  if (rotary)
    fail_argument("'slots' do not tell the tokens' positions; rotate the keys before the append");
  if (new_k.shape()[0] != 1)
    fail_argument("with 'slots', 'new_k' is [1, heads, tokens, dim], but its shape is ",
                  new_k.shape().to_string());
  expect_tensor("slots", *slots, slots->dtype() == DType::i32 ? DType::i32 : DType::i64,
                {new_k.shape()[2]});
  expect_cache(arguments, k.shape()[0], 1, 1);
  if (k.shape()[0] > most_slots / std::max<int64_t>(k.shape()[2], 1))
    fail_argument("a cache has at most ", most_slots, " slots, but 'k' has the shape ",
                  k.shape().to_string(), "; split it");

  const SlotClass shape{.from = new_k.dtype(),
                        .to = k.dtype(),
                        .slots = slots->dtype(),
                        .dim = static_cast<int>(k.shape()[3]),
                        .v_dim = v ? static_cast<int>(v->shape()[3]) : 0,
                        .has_k_scales = scales.k.has_value(),
                        .has_v_scales = v && scales.v};
  const Tensor none;
  call_serving<add_slots, slots_candidates>(shape,
                                            {{"new_k", new_k},
                                             {"new_v", new_v.value_or(none)},
                                             {"k", k},
                                             {"v", v.value_or(none)},
                                             {"slots", *slots},
                                             {"k_scales", scales.k.value_or(none)},
                                             {"v_scales", scales.v.value_or(none)}},
                                            new_k.elements() != 0, stream);
}

} // namespace

void attention::add_move(RecipeBuilder &recipe, Target target, const MoveClass &shape) {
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

void append(const AppendArguments &arguments, Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary, slots] = arguments;
  expect_float_tokens("new_k", new_k);
  expect_by_heads("k", k);
  if (slots)
    return append_to_slots(arguments, stream);

  const int64_t batch = count_new_sequences("new_k", new_k, sequences);
  int64_t parts = batch, capacity = k.shape()[2];
  if (const auto &table = sequences.page_table) {
    expect_rank("page_table", *table, 2, "[batch, pages]");
    expect_tensor("page_table", *table, DType::i32, {batch, table->shape()[1]});
    parts = k.shape()[0];
    capacity *= table->shape()[1];
  }
  expect_cache(arguments, parts, batch, capacity);
  if (rotary)
    expect_rotary(*rotary, new_k.shape()[3]);
  call_move(arguments, /*to_cache=*/true, /*same_position=*/false, stream);
}

void rotate_queries(const RotateArguments &arguments, Stream stream) {
  const auto &[q, out, rotary, sequences, same_position] = arguments;
  expect_float_tokens("q", q);
  expect_tensor("out", out, q.dtype(), q.shape());
  if (q.elements() != 0 && q.data() && out.data() == q.data())
    fail_argument("queries cannot be rotated in place; give 'out' memory of its own");
  count_new_sequences("q", q, sequences);
  expect_rotary(rotary, q.shape()[3]);
  call_move({.new_k = q, .k = out, .sequences = sequences, .rotary = rotary},
            /*to_cache=*/false, same_position, stream);
}

} // namespace kiln
