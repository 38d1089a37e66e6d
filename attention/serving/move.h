#pragma once

// One kernel copies tokens for `append`, `rotate_queries` and the cascade.

#include <kiln/serving.h>

#include <algorithm>
#include <bit>

namespace kiln::serving {

/// How many halvings find a sequence in this batch. It is rounded up, so that few kernels serve
/// all.
inline int search_steps(int64_t batch) {
  return std::max(1, (static_cast<int>(std::bit_width(static_cast<uint64_t>(batch))) + 4) / 5) * 5;
}

/// The arguments must have been checked. Unless `to_cache`, each token keeps its place.
void move_tokens(const AppendArguments &arguments, bool to_cache, bool same_position,
                 Stream stream);

} // namespace kiln::serving
