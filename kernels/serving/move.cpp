#include "kernels/serving/move.h"

#include "kernels/batch.h"
#include "kernels/tiling.h"

#include <kiln/attention.h>

namespace kiln::kernels {
namespace {

/// `dtype` is f16, bf16 or f32.
template <int Rank>
TableOf<Float, Rank> float_table(std::string_view name, DType dtype,
                                 Where where = Where::current()) {
  if (dtype == DType::f16)
    return Table<Float16, Rank>(name, where);
  if (dtype == DType::bf16)
    return Table<BFloat16, Rank>(name, where);
  return Table<float, Rank>(name, where);
}

/// Where a row comes from, and its token's place among the keys.
struct Row {
  Int part, head, token; ///< The row's indices in the source.
  Int b, position;
  Int length, count; ///< The sequence's keys, and how many of them are new.
  Bool is_placed;    ///< Whether the token belongs to a sequence that is in use.
};

/// One element of a row after the rotary position embedding.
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

} // namespace

void move_tokens(const MoveClass &shape) {
  const Table<int32_t, 1> offsets("q_offsets"), lengths("k_lengths");
  const Table<int32_t, 2> page_table("page_table");
  const Scalar<int32_t> parts("parts"), heads("heads"), tokens("tokens"), batch("batch");
  const Scalar<int32_t> pages("pages"), row_tiles("row_tiles"), column_tiles("column_tiles");
  const Scalar<int32_t> positions("positions");

  work_loop({column_tiles, row_tiles}, 1, [&](Int column_tile, Int row_tile) {
    const auto row_at = [&](const Int &i) {
      const Int flat = row_tile * move_tile_m + i;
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
    // Returns `value`, having made the checks that both an append and a rotation need.
    const auto checked_row = [&](const Int &value, const Row &row, const Int &i) {
      if (!shape.to_cache && !shape.angles)
        return value; // A plain copy has no Sequences.
      Int result = checked_new_tokens(value, row.is_placed, row.b, row.length, row.count);
      if (shape.search_steps != 0)
        result = checked_offset(result, Side::queries, offsets,
                                min(row_tile * move_tile_m + i, batch), tokens);
      if (shape.angles)
        result = checked_rotation(result, row.is_placed, row.b, row.position, positions);
      return result;
    };

    const auto copy = [&](const std::string &name, bool rotates, bool has_scales) {
      const auto from = float_table<4>("new_" + name, shape.from);
      const Table<float, 3> scales(name + "_scales");
      const Global To(name, shape.to, by_heads(dynamic));

      const auto element = [&](Int i, Int column) {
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
        const Bool fits = row.is_placed && !is_outside(row.position, capacity);
        const Int count = checked_length(Int(fits), row.is_placed, row.b, row.length, capacity);
        if (!shape.paged)
          return To[row.b][head].rows(row.position, count);
        const Pages paged{page_table, page_size, To.extent(0)};
        return paged.rows(To, row.b, head, row.position, count,
                          [&](const Bool &) -> const Bool & { return fits; });
      };
      const Range columns{column_tile * move_tile_n, move_tile_n};
      store_rows(place, columns.first, tabulate({0, move_tile_m}, columns, element));
    };
    copy("k", shape.angles.has_value(), shape.has_k_scales);
    if (shape.has_values)
      copy("v", false, shape.has_v_scales);
  });
}

} // namespace kiln::kernels
