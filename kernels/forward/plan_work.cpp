// Divides a batch's work from its real lengths, in two small kernels. The first decides how many
// ways each segment's visible keys are split, and numbers everything by prefix sums. The second
// turns those numbers into the rows of the work list. A poor division only costs time: whatever the
// estimates say, a tile's splits cover each of its keys once.
//
// Costs are counted in keys, since a tile of queries takes as long for each key however few of its
// rows exist. A *share* is what each block would get of the whole cost if all got the same.

#include "kernels/forward/chunks.h"
#include "kernels/knob.h"
#include "kernels/forward/inputs.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

/// Work items with at most this many rows are light.
constexpr int most_light_rows = 64;
/// Those that take more than this fraction of a share are long.
#define long_fraction (knob("K_LONG", 33) / 100.0F)
/// Merging the splits of one row takes about as long as visiting this many keys.
#define merge_cost float(knob("K_MERGE", 28))
/// Splits are shorter than this only where some blocks would otherwise have no work.
#define usual_least_split float(knob("K_LEAST", 1024))

/// The work of one segment, before its keys are split.
struct SegmentWork {
  Sequence sequence;
  Int tiles; ///< Of one head's queries.
  Int items;
  Int rows; ///< The most that exist in one item.
  Int keys; ///< About the most that one item visits.

  Bool is_light() const { return tiles == 1 && rows <= most_light_rows; }
};

class WorkPlanner {
public:
  WorkPlanner(const Mask &mask, const ShapeClass &shape, TileRows rows, const Schedule &schedule)
      : in(shape), mask_(mask), rows_(rows), width_(*schedule.get("tile_n")),
        section_bytes_(int64_t{*schedule.get("section_kib")} * 1024) {}

  SegmentWork work_of(const Int &s) const {
    const Sequence sequence = in.batch.segment(s);
    const Int length = select(s < in.batch.segments(), sequence.queries.length, 0);
    const Int tiles = ceil_divide(length, rows_.tokens);
    // The usual masks show the most keys to the first tile or to the last.
    const Int keys = max(visible_count(visible_keys(sequence, 0, head_tiles() - 1)),
                         visible_count(visible_keys(sequence, max(tiles - 1, 0), 0)));
    return {sequence, tiles, tiles * head_tiles(), min(length, rows_.tokens) * rows_.heads,
            ceil_divide(keys, width_) * width_};
  }

  /// It also checks the segment's offsets and length.
  Float cost(const Int &s) const {
    const SegmentWork work = work_of(s);
    return Float(work.items) * Float(in.batch.checked_segment(work.keys, s)) *
           static_cast<float>(rows_.pieces);
  }

  SegmentCounts count(const SegmentWork &work, const Float &total_cost) const {
    const Float share = total_cost / Float(blocks_);
    const Int splits = choose_splits(work, share), items = work.items * splits;
    const Int queries = select(splits > 1, work.sequence.queries.length * heads(), 0);
    const Bool is_long = Float(work.keys) > share * long_fraction * Float(splits);
    const Int others = select(is_long, 0, items), light = select(work.is_light(), others, 0);
    return {light, others - light, queries * count_parts(work.sequence, splits), queries, splits, items - others};
  }

  /// Item `own` of segment `s`.
  ListedItem list_item(const WorkList &list, const Int &s, const Int &own) const {
    const SegmentWork work = work_of(s);
    const Sequence &sequence = work.sequence;
    const Int splits = splits_of(list, s), split = quotient(own, work.items);
    const auto [tile, head_tile] = order_tiles(work, own - split * work.items);
    auto [first_key, end_key] = split_keys(visible_keys(sequence, tile, head_tile), split, splits);
    Int part = list.before(s).part_rows;
    if (in.shape.is_batch_invariant) {
      first_key = first_key_of(chunk_of(first_key));
      end_key = select(split + 1 < splits, first_key_of(chunk_of(end_key)), end_key);
    } else {
      part += split * sequence.queries.length * heads();
    }
    return {s,
            sequence.queries.length,
            sequence.keys.length,
            tile * rows_.tokens,
            head_tile * rows_.heads,
            first_key,
            end_key,
            select(splits > 1, part, -1)};
  }

  ListedQuery list_query(const WorkList &list, const Int &s, const Int &own) const {
    const Sequence sequence = in.batch.segment(s);
    const Span &span = sequence.queries;
    const Int head = quotient(own, span.length), token = span.first + own - head * span.length;
    return {span.batch,           head, token, count_parts(sequence, splits_of(list, s)), list.before(s).part_rows + own,
            span.length * heads()};
  }

  /// The kind of the item at `place`, as its column of "segment_starts", and its number among
  /// those. Long items come first. Then heavy ones come in bursts that fill half of the blocks, so
  /// that memory and the tensor cores are both busy while a burst still finds its keys in the L2
  /// cache. A quarter of the light ones even out the end.
  std::pair<Int, Int> interleave_kinds(const SegmentCounts &totals, const Int &place) const {
    const Int burst = max(blocks_ * knob("K_BURST", 4) / 8, 1), bursts = quotient(totals.heavy_items + burst - 1, burst);
    const Int period = burst + quotient(totals.light_items - totals.light_items * knob("K_TAIL", 2) / 8, bursts);
    const Int later = place - totals.long_items;
    const Int periods = quotient(later, period), rest = later - periods * period;
    const Int heavy = min(periods * burst + min(rest, burst), totals.heavy_items);
    const Bool is_heavy = rest < burst && heavy < totals.heavy_items;
    const Int kind = select(is_heavy, SegmentCounts::heavy_column, SegmentCounts::light_column);
    return {select(later < 0, SegmentCounts::long_column, kind),
            select(later < 0, place, select(is_heavy, heavy, later - heavy))};
  }

  const ForwardInputs in;

private:
  Int heads() const { return in.O.extent(1); }
  Int head_tiles() const { return heads() / rows_.heads; }
  static Int splits_of(const WorkList &list, const Int &s) {
    return list.before(s + 1).splits - list.before(s).splits;
  }

  Int count_parts(const Sequence &sequence, const Int &splits) const {
    return in.shape.is_batch_invariant ? count_chunks(sequence.keys.length) : splits;
  }

  Tiles visible_keys(Sequence sequence, const Int &tile, const Int &head_tile) const {
    sequence.first_token = tile * rows_.tokens;
    return Queries{in, sequence, head_tile * rows_.heads, rows_}.visible_keys(mask_, width_);
  }

  Int choose_splits(const SegmentWork &work, const Float &share) const {
    const Float keys = work.keys, rows = work.rows;
    // These two fractions of a share are what bound the work list and the partial results.
    const Float fraction = max(rows / most_part_rows_per_block, 1.0F / knob("K_PER", most_splits_per_block));
    const Float least = max(max(share * fraction, min(share, usual_least_split)), width_);
    // An item longer than a share keeps every other block waiting. Light items run last, where
    // even a shorter one leaves blocks idle for a part of its length.
    const Float gain = max(keys - share, select(work.is_light(), keys / 4, 0));
    // If all items were like this one, each block would merge `share / keys` of them.
    const Bool is_worth_merging = gain * keys > merge_cost * rows * share;
    // Two items for each block even out as well as more would.
    const Int most = quotient(knob("K_MOST", 2) * blocks_, max(work.items * rows_.pieces, 2));
    const Int splits = select(is_worth_merging, max(min(Int(keys / least), most), 1), 1);
    if (!in.shape.is_batch_invariant)
      return splits;
    // Every chunk becomes a part, so there must be room for them all, and most should show keys.
    const Int length = work.sequence.keys.length, chunks = count_chunks(length);
    const Bool has_room = Float(chunks) * rows * share <= keys * most_part_rows_per_block;
    return select(has_room && 2 * work.keys >= length, max(min(splits, chunks), 1), 1);
  }

  /// The tile of queries and of heads for item `i` of a split. The heads whose keys fit a section
  /// of the L2 cache run together, from the last tile, which is usually the longest, to the first.
  std::pair<Int, Int> order_tiles(const SegmentWork &work, const Int &i) const {
    const ShapeClass &shape = in.shape;
    const Int key_heads = quotient(section_bytes_ / (int64_t{2} * (shape.dim + shape.v_dim)),
                                   work.sequence.keys.length);
    const Int section = clamp(key_heads, 1, heads()) * (shape.group / rows_.heads);
    const Int first = quotient(i, section * work.tiles) * section, rest = i - first * work.tiles;
    const Int size = min(section, head_tiles() - first), tile = quotient(rest, size);
    return {work.tiles - 1 - tile, first + rest - tile * size};
  }

  const Mask &mask_;
  TileRows rows_;
  int width_;
  int64_t section_bytes_;
  Scalar<int32_t> blocks_{"resident_blocks"};
};

Int column_of(const WorkListRow &row, const Int &column) {
  Int value = 0;
  for (int i = 0; i < work_list_columns; ++i)
    value = select(column == i, row[i], value);
  return value;
}

Tile column_numbers() {
  return tabulate({0, 1}, {0, work_list_columns}, [](Int, Int column) { return column; });
}

/// The segment that holds each of `numbers`, in the numbering of that column of "segment_starts"
/// which `kinds` names.
Tile find_segments(const WorkList &list, const Tile &kinds, const Tile &numbers) {
  // The logarithm is inexact, and a spare step does no harm.
  const Int last = list.segments() - 1, steps = clamp(Int(log2(Float(last + 1))) + 2, 0, 30);
  const auto halve = [&](const Columns &step, const Tile &found) {
    const auto advance = [&](Int s, Int kind, Int number) {
      const Int later = min(s + (Int(1) << (steps - 1 - step.first)), last);
      return select(list.before(later, kind) <= number, later, s);
    };
    return map(advance, found, kinds, numbers);
  };
  return loop(tiles(steps, 1), zeros(numbers.rows(), 1, DType::i32), halve);
}

/// The rows of a list for `numbers`. `describe` takes a segment, and a number within it.
template <class Describe>
Tile list_rows(const WorkList &list, const Tile &kinds, const Tile &numbers,
               const Describe &describe) {
  const auto element = [&](Int s, Int kind, Int number, Int column) {
    return column_of(describe(s, number - list.before(s, kind)).row(), column);
  };
  return map(element, find_segments(list, kinds, numbers), kinds, numbers, column_numbers());
}

} // namespace

void split_segments(const Mask &mask, const ShapeClass &shape, TileRows rows,
                    const Schedule &schedule) {
  const WorkPlanner planner(mask, shape, rows, schedule);
  const Global Starts("segment_starts", DType::i32, {dynamic, work_list_columns});
  const Tiles all = tiles(Starts.extent(0), segments_per_step);

  const auto add_costs = [&](const Columns &segments, const Tile &sum) {
    return sum + column_sums(tabulate(segments, [&](Int s) { return planner.cost(s); }));
  };
  work_loop({1}, 1, [&](Int) {
    const Tile total_cost = loop(all, zeros(1, 1), add_costs);
    const auto number = [&](const Columns &segments, const Tile &before) {
      const auto count = [&](Int s, Int column, Float total) {
        return column_of(planner.count(planner.work_of(s), total).row(), column);
      };
      const Tile counts =
          map(count, tabulate(segments, [](Int s) { return s; }), column_numbers(), total_cost);
      store(Starts, segments.first, 0, before + column_prefix_sums(counts) - counts);
      return before + column_sums(counts);
    };
    loop(all, zeros(1, work_list_columns, DType::i32), number);
  });
}

void list_work(const Mask &mask, const ShapeClass &shape, TileRows rows, const Schedule &schedule) {
  constexpr int m = 128;
  const WorkPlanner planner(mask, shape, rows, schedule);
  const WorkList list;
  const Global Items("listed_items", DType::i32, {dynamic, work_list_columns});
  const Global Queries("listed_queries", DType::i32, {dynamic, work_list_columns});
  const Int items = list.item_count(), queries = list.query_count();
  work_loop({ceil_divide(max(items, queries), m)}, 1, [&](Int tile) {
    const Range rows{tile * m, m};
    const auto kind_at = [&](const Int &i) { return planner.interleave_kinds(list.totals(), i); };
    const Tile kinds = tabulate(rows, [&](Int i) { return kind_at(i).first; });
    store(Items.rows(0, items), rows.first, 0,
          list_rows(list, kinds, tabulate(rows, [&](Int i) { return kind_at(i).second; }),
                    [&](Int s, Int own) { return planner.list_item(list, s, own); }));
    store(Queries.rows(0, queries), rows.first, 0,
          list_rows(list, tabulate(rows, [](Int) { return Int(SegmentCounts::query_column); }),
                    tabulate(rows, [](Int i) { return i; }),
                    [&](Int s, Int own) { return planner.list_query(list, s, own); }));
  });
}

} // namespace kiln::kernels
