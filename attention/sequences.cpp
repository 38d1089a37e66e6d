#include "attention/sequences.h"

#include <numeric>

namespace kiln::attention {

Packing packing_of(const AttentionArguments &arguments) {
  constexpr int64_t largest = 128;
  const auto &[q_offsets, k_offsets, k_lengths, page_table] = arguments.sequences;
  const int64_t divisor = page_table ? std::gcd(arguments.k.shape()[2], largest) : 0;
  return {q_offsets.has_value(), k_offsets.has_value(), k_lengths.has_value(),
          static_cast<int>(divisor)};
}

int64_t count_sequences(const AttentionArguments &arguments) {
  const std::optional<Tensor> &offsets = arguments.sequences.q_offsets;
  return offsets ? offsets->shape()[0] - 1 : arguments.q.shape()[0];
}

int64_t key_capacity(const AttentionArguments &arguments) {
  const std::optional<Tensor> &pages = arguments.sequences.page_table;
  return arguments.k.shape()[2] * (pages ? pages->shape()[1] : 1);
}

bool has_values_in_keys(const AttentionArguments &arguments) {
  const Tensor &k = arguments.k, &v = arguments.v;
  return k.data() && k.data() == v.data() && k.strides() == v.strides() &&
         v.shape()[3] <= k.shape()[3];
}

void add_counts(RecipeBuilder &recipe, const Packing &packing) {
  if (packing.packs_queries)
    recipe.define("sequence_count", recipe["q_offsets"].extent(0) - 1);
  if (packing.page_divisor != 0)
    recipe.define("page_count", recipe["page_table"].extent(1));
}

Size add_list_length(RecipeBuilder &recipe) {
  return recipe.define("key_list_length", recipe["key_lists"].extent(3));
}

Size add_tiles(RecipeBuilder &recipe, const Packing &packing, Side side, int tokens) {
  const bool is_queries = side == Side::queries;
  const Size rows = recipe.input(is_queries ? "q" : "k").extent(2);
  if (!(is_queries ? packing.packs_queries : packing.packs_keys))
    return ceil_divide(rows, tokens);
  const Size tiles = rows / tokens + recipe["sequence_count"].number() + 2; // As Batch counts them.
  return recipe.define(is_queries ? "q_slots" : "k_slots", recipe.cut(DType::f32, {tiles, 1}))
      .extent(0);
}

} // namespace kiln::attention
