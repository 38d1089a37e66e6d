#include "kernels/serving/move.h"

#include "kernels/faults.h"
#include "kernels/serving/checks.h"
#include "kernels/serving/tokens.h"
#include "kernels/serving/tracing.h"

#include <algorithm>

namespace kiln::serving {
namespace {

// A tile's rows run over heads, tokens and sequences, so a decode step's few tokens fill it.
constexpr int move_rows = 128, move_columns = 32;

struct MoveClass {
  DType from, to;
  bool to_cache, paged, has_values, has_k_scales, has_v_scales;
  int search_steps;            ///< 0 for a plain batch.
  std::optional<DType> angles; ///< The dtype of the rotary tables, if there are any.
  bool interleaved, same_position;

  auto operator<=>(const MoveClass &) const = default;
};

/// Where a row comes from, and its token's place among the keys.
struct Row {
  Int part, head, token; ///< Its indices in the source.
  Int b, position;
  Int length, count; ///< The sequence's keys, and how many of them are new.
  Bool is_placed;    ///< Whether it is in a sequence, and that is in use.
};

Float rotated(const MoveClass &shape, const std::function<Float(Int)> &source, const Row &row,
              const Int &column) {
  const auto cos = float_table<2>("cos", *shape.angles), sin = float_table<2>("sin", *shape.angles);
  const Scalar<int32_t> pairs("pairs");
  const Bool is_first = shape.interleaved ? (column & 1) == 0 : column < pairs;
  const Int pair = shape.interleaved ? column >> 1 : select(is_first, column, column - pairs);
  const Int distance = shape.interleaved ? Int(1) : Int(pairs);
  const Float own = source(column), other = source(column + select(is_first, distance, -distance));
  const Float turned =
      own * cos(row.position, pair) + select(is_first, -other, other) * sin(row.position, pair);
  return select(column < 2 * pairs && row.is_placed, turned, own);
}

void move(const MoveClass &shape) {
  const Table<int32_t, 1> offsets("q_offsets"), lengths("k_lengths");
  const Table<int32_t, 2> page_table("page_table");
  const Scalar<int32_t> parts("parts"), heads("heads"), tokens("tokens"), batch("batch");
  const Scalar<int32_t> pages("pages"), row_tiles("row_tiles"), column_tiles("column_tiles");
  const Scalar<int32_t> positions("positions");

  work_loop({column_tiles, row_tiles}, 1, [&](Int column_tile, Int row_tile) {
    const auto row_at = [&](const Int &i) {
      const Int flat = row_tile * move_rows + i;
      const Int part = flat / heads / tokens, t = flat / heads % tokens;
      const Token token = shape.search_steps == 0
                              ? Token{part, t, tokens}
                              : find_token(offsets, batch, tokens, shape.search_steps, t);
      const Int length = lengths(token.b), first = length - token.count;
      return Row{part,
                 flat % heads,
                 t,
                 token.b,
                 shape.same_position ? first : first + token.index,
                 length,
                 token.count,
                 part < parts && token.is_in_sequence() && length != 0};
    };
    // `value`, after the checks that both an append and a rotation need.
    const auto checked_row = [&](const Int &value, const Row &row, const Int &i) {
      if (!shape.to_cache && !shape.angles)
        return value; // A plain copy has no Sequences.
      Int result = kernels::checked_new_tokens(value, row.is_placed, row.b, row.length, row.count);
      if (shape.search_steps != 0)
        result = kernels::checked_offset(result, kernels::Side::queries, offsets,
                                         min(row_tile * move_rows + i, batch), tokens);
      if (shape.angles)
        result = kernels::checked_rotation(result, row.is_placed, row.b, row.position, positions);
      return result;
    };

    const auto copy = [&](const std::string &name, bool rotates, bool has_scales) {
      const auto from = float_table<4>("new_" + name, shape.from);
      const Table<float, 3> scales(name + "_scales");
      const Global To(name, shape.to, by_heads(dynamic));

      const auto element = [&](Float, Int i, Int column) {
        const Row row = row_at(i);
        const auto source = [&](Int c) { return from(row.part, row.head, row.token, c); };
        const Float x = rotates ? rotated(shape, source, row, column) : source(column);
        return has_scales ? x / scales(row.b, row.head, row.position / Scales::block) : x;
      };
      const auto place = [&](const Int &i) {
        const Row row = row_at(i);
        const Int head = checked_row(row.head, row, i);
        if (!shape.to_cache)
          return To[row.part][head].rows(row.token, 1);
        const Int page_size = To.extent(2), capacity = shape.paged ? pages * page_size : page_size;
        const Bool fits = row.is_placed && !kernels::is_outside(row.position, capacity);
        const Int count =
            kernels::checked_length(Int(fits), row.is_placed, row.b, row.length, capacity);
        if (!shape.paged)
          return To[row.b][head].rows(row.position, count);
        const Int entry = row.position / page_size;
        const Int page =
            kernels::checked_page(page_table(row.b, entry), fits, row.b, entry, To.extent(0));
        return To[page][head].rows(row.position % page_size, count);
      };
      store_rows(place, column_tile * move_columns,
                 map_at(0, column_tile * move_columns, zeros(move_rows, move_columns), element));
    };
    copy("k", shape.angles.has_value(), shape.has_k_scales);
    if (shape.has_values)
      copy("v", false, shape.has_v_scales);
  });
}

} // namespace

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
  const int64_t row_tiles = ceil_divide(
      std::max(from[0] * from[1] * from[2], sequences.q_offsets ? batch + 1 : 0), move_rows);
  const int64_t column_tiles = ceil_divide(std::max(from[3], v ? v->shape()[3] : 0), move_columns);
  expect_few_work_items(row_tiles * column_tiles);
  const MoveClass shape{.from = new_k.dtype(),
                        .to = k.dtype(),
                        .to_cache = to_cache,
                        .paged = to_cache && sequences.page_table,
                        .has_values = v.has_value(),
                        .has_k_scales = scales.k.has_value(),
                        .has_v_scales = scales.v.has_value(),
                        .search_steps = sequences.q_offsets ? search_steps(batch) : 0,
                        .angles = rotary ? std::optional(rotary->cos.dtype()) : std::nullopt,
                        .interleaved = rotary && rotary->interleaved,
                        .same_position = same_position};
  const Tensor none;
  kernel_for<move>("move_tokens", shape)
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
