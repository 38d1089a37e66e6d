#include "kernels/forward/segment_work.h"

#include "kernels/forward/chunks.h"
#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

constexpr int most_light_rows = 64;
/// Merging the splits of one row takes about as long as visiting this many keys.
constexpr float merge_cost = 12;
/// Pieces are shorter than this only where some blocks would otherwise have no work.
constexpr float usual_least_piece = 1024;
/// A merge takes its parts nearly one at a time, so pieces grow to keep their number within this.
constexpr float usual_most_pieces = 32;

} // namespace

Tiles WorkShape::visible_keys(Sequence sequence, const Int &tile, const Int &head_tile) const {
  sequence.first_token = tile * rows.tokens;
  return Queries{in, sequence, head_tile * rows.heads, rows}.visible_keys(mask, width);
}

Int WorkShape::estimate_keys(const Sequence &sequence) const {
  // The usual masks show the most keys to the first tile or to the last.
  const Int last = max(sequence.queries.length - 1, 0) / rows.tokens;
  const Int keys = max(visible_count(visible_keys(sequence, 0, head_tiles() - 1)),
                       visible_count(visible_keys(sequence, last, 0)));
  return ceil_divide(keys, width) * width;
}

Int SegmentWork::tiles() const { return ceil_divide(sequence.queries.length, shape.rows.tokens); }

/// The most rows that one of its items uses.
Int SegmentWork::rows() const {
  return min(sequence.queries.length, shape.rows.tokens) * shape.rows.heads;
}

/// An item that sees no key still costs something.
Float SegmentWork::cost() const {
  return Float(items()) * Float(max(keys, 1)) * static_cast<float>(shape.rows.pieces);
}

Bool SegmentWork::is_light() const { return tiles() == 1 && rows() <= most_light_rows; }

Int SegmentWork::choose_piece(const Float &share) const {
  const ShapeClass &call = shape.in.shape;
  const Float length = keys, height = rows();
  // Small pieces even out the end, and cost more the more rows they have. Prefills leave the
  // evening out to the light items.
  const Int finest = select(rows() <= 8, 3, select(rows() <= 32, 2, 1)) *
                     select(is_light(), call.has_few_queries ? 1 : 2, 1);
  const Int per_share = clamp(Int(min(usual_most_pieces * share / length, 8)), 1, finest);
  // These two fractions of a share are what bound the work list and the partial results.
  static_assert(most_splits_per_block == 3 * 2);
  const Float fraction = max(1 / Float(per_share), height * (2.0F / most_part_rows_per_block));
  const Float size = max(max(share * fraction, min(share, usual_least_piece)),
                         call.is_batch_invariant ? least_chunk : 1);
  const Int piece = ceil_divide(clamp(Int(min(size, length)), 1, longest_sequence), shape.width);

  // An item longer than a share keeps every other block waiting. Light items run last, where
  // even a shorter one leaves blocks idle for a part of its length.
  const Float gain = max(length - share, select(is_light(), length / 4, 0));
  // If all items were like this one, each block would merge `share / length` of them.
  Bool is_split = gain * length > merge_cost * height * share;
  if (call.is_batch_invariant) {
    // Every chunk becomes a part, so there must be room for them all, and most should show keys.
    const Float chunks = count_chunks(sequence.keys.length);
    is_split = is_split && chunks * height * share <= length * most_part_rows_per_block &&
               2 * keys >= sequence.keys.length;
  }
  return select(is_split, piece, 0);
}

Int SegmentWork::count_splits(const Int &piece) const {
  return select(piece > 0, quotient(keys / shape.width + piece - 1, piece), 1);
}

Int SegmentWork::count_split_queries(const Int &splits) const {
  return select(splits > 1, sequence.queries.length * shape.heads(), 0);
}

Int SegmentWork::count_runs(const Int &splits) const {
  return -(-count_split_queries(splits) >> shape.run_bits);
}

Int SegmentWork::count_parts(const Int &splits) const {
  return shape.in.shape.is_batch_invariant ? count_chunks(sequence.keys.length) : splits;
}

ListedItem SegmentWork::list_item(const Int &own, const Int &piece, const Int &splits,
                                  const Int &first_part_row) const {
  const Int split = quotient(own, items());
  const auto [tile, head_tile] = order_tiles(own - split * items());
  auto [first_key, end_key] =
      split_keys(shape.visible_keys(sequence, tile, head_tile), split, splits, piece);
  Int part = first_part_row;
  if (shape.in.shape.is_batch_invariant) {
    first_key = first_key_of(chunk_of(first_key));
    end_key = select(split + 1 < splits, first_key_of(chunk_of(end_key)), end_key);
  } else {
    part += split * count_split_queries(splits);
  }
  return {segment,
          sequence.queries.length,
          sequence.keys.length,
          tile * shape.rows.tokens,
          head_tile * shape.rows.heads,
          first_key,
          end_key,
          select(splits > 1, part, -1)};
}

ListedQuery SegmentWork::list_query(const Int &own, const Int &splits,
                                    const Int &first_part_row) const {
  const Span &span = sequence.queries;
  const Int number = own << shape.run_bits;
  const Int head = quotient(number, span.length), position = number - head * span.length;
  return {span.batch,
          head,
          span.first + position,
          count_parts(splits),
          first_part_row + number,
          count_split_queries(splits),
          position,
          span.length};
}

/// The tile of queries and of heads for item `i` of a split. The heads whose keys fit a section
/// of the L2 cache run together, from the last tile, which is usually the longest, to the first.
std::pair<Int, Int> SegmentWork::order_tiles(const Int &i) const {
  const ShapeClass &call = shape.in.shape;
  const Int key_heads =
      quotient(shape.section_bytes / (int64_t{2} * (call.dim + call.v_dim)), sequence.keys.length);
  const Int section = clamp(key_heads, 1, shape.heads()) * (call.group / shape.rows.heads);
  const Int first = quotient(i, section * tiles()) * section, rest = i - first * tiles();
  const Int size = min(section, shape.head_tiles() - first), tile = quotient(rest, size);
  return {tiles() - 1 - tile, first + rest - tile * size};
}

} // namespace kiln::kernels
