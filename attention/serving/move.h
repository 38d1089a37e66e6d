#pragma once

// One kernel copies tokens for `append`, `rotate_queries` and the cascade.

#include "attention/recipe_book.h"
#include "kernels/serving/move.h"

#include <kiln/serving.h>

#include <bit>

namespace kiln::kernels {

/// A search for a row's sequence takes a multiple of this many halvings, so that few kernels serve
/// all batches. A longer search serves a smaller batch too.
constexpr int search_step_multiple = 5, most_search_steps = 35;

inline int search_steps(int64_t batch) {
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(batch)));
  return std::max(1, ceil_divide(bits, search_step_multiple)) * search_step_multiple;
}

/// Adds the launch that copies "new_k" and "new_v" to "k" and "v".
void add_move(RecipeBuilder &recipe, Target target, const MoveClass &shape);

/// The arguments must have been checked. Unless `to_cache`, each token keeps its place.
void call_move(const AppendArguments &arguments, bool to_cache, bool same_position, Stream stream);

} // namespace kiln::kernels
