#pragma once

#include <kiln/dtype.h>

#include <compare>
#include <optional>

namespace kiln::kernels {

// A tile's rows run over heads, tokens and sequences, so a decode step's few tokens fill it.
constexpr int move_tile_m = 128, move_tile_n = 32;

struct MoveClass {
  DType from, to;
  bool to_cache, paged, has_values, has_k_scales, has_v_scales;
  int search_steps;            ///< The halvings that find a packed token's sequence, or 0.
  std::optional<DType> angles; ///< The dtype of the rotary tables, if there are any.
  bool interleaved, same_position;

  auto operator<=>(const MoveClass &) const = default;
};

/// Traces the kernel that copies "new_k" and "new_v" to "k" and "v", for `append`,
/// `rotate_queries` and the cascade.
void move_tokens(const MoveClass &shape);

} // namespace kiln::kernels
