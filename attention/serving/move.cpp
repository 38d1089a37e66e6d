#include "attention/serving/move.h"

#include "attention/serving/checks.h"
#include "attention/serving/tracing.h"
#include "kernels/serving/move.h"

#include <algorithm>

namespace kiln::serving {

void move_tokens(const AppendArguments &arguments, bool to_cache, bool same_position,
                 Stream stream) {
  const auto &[new_k, new_v, k, v, sequences, scales, rotary] = arguments;
  const Dims &from = new_k.shape();
  const int64_t batch = sequences.q_offsets ? sequences.q_offsets->shape()[0] - 1 : from[0];
  if (new_k.elements() == 0)
    return;
  if (k.elements() == 0)
    refuse("there are new tokens, but 'k' has the shape ", k.shape().to_string(),
           " and so no room for them");

  // Row i also checks offset i.
  const int64_t row_tiles =
      ceil_divide(std::max(from[0] * from[1] * from[2], sequences.q_offsets ? batch + 1 : 0),
                  kernels::move_tile_m);
  const int64_t column_tiles =
      ceil_divide(std::max(from[3], v ? v->shape()[3] : 0), kernels::move_tile_n);
  expect_few_work_items(row_tiles * column_tiles);
  const kernels::MoveClass shape{.from = new_k.dtype(),
                                 .to = k.dtype(),
                                 .to_cache = to_cache,
                                 .paged = to_cache && sequences.page_table,
                                 .has_values = v.has_value(),
                                 .has_k_scales = scales.k.has_value(),
                                 .has_v_scales = scales.v.has_value(),
                                 .search_steps = sequences.q_offsets ? search_steps(batch) : 0,
                                 .angles =
                                     rotary ? std::optional(rotary->cos.dtype()) : std::nullopt,
                                 .interleaved = rotary && rotary->interleaved,
                                 .same_position = same_position};
  const Tensor none;
  kernel_for<kernels::move_tokens>("move_tokens", shape)
      .launch({{"new_k", new_k},
               {"new_v", new_v.value_or(none)},
               {"k", k},
               {"v", v.value_or(none)},
               {"q_offsets", sequences.q_offsets.value_or(none)},
               {"k_lengths", sequences.k_lengths.value_or(none)},
               {"page_table", sequences.page_table.value_or(none)},
               {"k_scales", scales.k.value_or(none)},
               {"v_scales", scales.v.value_or(none)},
               {"cos", rotary ? rotary->cos : none},
               {"sin", rotary ? rotary->sin : none},
               {"pairs", rotary ? rotary->cos.shape()[1] : 0},
               {"positions", rotary ? rotary->cos.shape()[0] : 0},
               {"parts", from[0]},
               {"heads", from[1]},
               {"tokens", from[2]},
               {"batch", batch},
               {"pages", shape.paged ? sequences.page_table->shape()[1] : 0},
               {"row_tiles", row_tiles},
               {"column_tiles", column_tiles}},
              stream);
}

} // namespace kiln::serving
