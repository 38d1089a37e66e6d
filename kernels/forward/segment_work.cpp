#include "kernels/forward/segment_work.h"

#include "kernels/forward/chunks.h"
#include "kernels/knob.h"
#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

constexpr int most_light_rows = 64;
/// Merging the splits of one row takes about as long as visiting this many keys.
#define merge_cost float(knob("K_MERGE", 28))
/// Splits are shorter than this only where some blocks would otherwise have no work.
#define usual_least_split float(knob("K_LEAST", 1024))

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

/// The most that exist in one item.
Int SegmentWork::rows() const {
  return min(sequence.queries.length, shape.rows.tokens) * shape.rows.heads;
}

/// An item that sees no key still costs something.
Float SegmentWork::cost() const {
  return Float(items()) * Float(max(keys, 1)) * static_cast<float>(shape.rows.pieces);
}

Bool SegmentWork::is_light() const { return tiles() == 1 && rows() <= most_light_rows; }

Int SegmentWork::choose_splits(const Float &share) const {
  const Float length = keys, height = rows();
  // These two fractions of a share are what bound the work list and the partial results.
  const Float fraction = max(height / most_part_rows_per_block, 1.0F / knob("K_PER", most_splits_per_block));
  const Float least = max(max(share * fraction, min(share, usual_least_split)), shape.width);
  // An item longer than a share keeps every other block waiting. Light items run last, where
  // even a shorter one leaves blocks idle for a part of its length.
  const Float gain = max(length - share, select(is_light(), length / 4, 0));
  // If all items were like this one, each block would merge `share / length` of them.
  const Bool is_worth_merging = gain * length > merge_cost * height * share;
  // Two items for each block even out as well as more would.
  const Int most = quotient(knob("K_MOST", 2) * shape.blocks, max(items() * shape.rows.pieces, 2));
  const Int splits = select(is_worth_merging, max(min(Int(length / least), most), 1), 1);
  if (!shape.in.shape.is_batch_invariant)
    return splits;

  // Every chunk becomes a part, so there must be room for them all, and most should show keys.
  const Int chunks = count_chunks(sequence.keys.length);
  const Bool has_room = Float(chunks) * height * share <= length * most_part_rows_per_block;
  return select(has_room && 2 * keys >= sequence.keys.length, max(min(splits, chunks), 1), 1);
}

Int SegmentWork::count_split_queries(const Int &splits) const {
  return select(splits > 1, sequence.queries.length * shape.heads(), 0);
}

Int SegmentWork::count_parts(const Int &splits) const {
  return shape.in.shape.is_batch_invariant ? count_chunks(sequence.keys.length) : splits;
}

ListedItem SegmentWork::list_item(const Int &own, const Int &splits,
                                  const Int &first_part_row) const {
  const Int split = quotient(own, items());
  const auto [tile, head_tile] = order_tiles(own - split * items());
  auto [first_key, end_key] =
      split_keys(shape.visible_keys(sequence, tile, head_tile), split, splits);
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
  const Int head = quotient(own, span.length), token = span.first + own - head * span.length;
  return {span.batch,           head, token, count_parts(splits),
          first_part_row + own, count_split_queries(splits)};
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
