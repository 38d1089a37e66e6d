// Writes the work list, in one launch whose blocks never communicate. Each block works out every
// segment's splits and numbers all items by prefix sums, with a row of a tile for each segment.
// Then, of B blocks, block b writes the items b, b + B, b + 2B and so on of each segment.
//
// Blocks end together if the longest items start first. So each item has a *kind*, by its cost, and
// the list has one kind after another. A batch of more segments than a tile has rows is sorted a
// tile at a time.

#include "kernels/forward/segment_work.h"
#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {
namespace {

constexpr int m = segments_per_step;

/// The columns of a tile of counts. The items of kind k take about 2^-k to 2^-(k + 1) of a share,
/// which segment_work.h defines.
constexpr int kinds = 6, part_rows_column = 6, queries_column = 7;
/// Among prefills, all but the longest items are of three light kinds, from long to short, or else
/// heavy. The heavy ones are then interleaved with the light.
constexpr int light_kind = 2, heavy_kind = 5;

Int column_of(const WorkListRow &row, const Int &column) {
  Int value = 0;
  for (int i = 0; i < work_list_columns; ++i)
    value = select(column == i, row[i], value);
  return value;
}

Tile column_numbers() {
  return tabulate({0, 1}, {0, work_list_columns}, [](Int, Int column) { return column; });
}

/// The element of each row that is in its column of `columns`.
Tile pick(const Tile &matrix, const TileOrScalar &columns) {
  return row_sums(select(column_numbers() == columns, matrix, 0));
}

/// One tile of segments: a column each for their first rows, lengths and estimated keys.
class Segments {
public:
  Segments(const WorkShape &shape, const Range &places)
      : shape_(shape), first_(places.first),
        first_queries_(read([](const Sequence &own) { return own.queries.first; })),
        q_lengths_(read([](const Sequence &own) { return own.queries.length; })),
        k_lengths_(read([](const Sequence &own) { return own.keys.length; })),
        keys_(tabulate(places, [&](Int place) {
          const Int s = segment_at(place);
          return shape.in.batch.checked_segment(shape.estimate_keys(shape.in.batch.segment(s)), s);
        })) {}

  /// The tile of `f(SegmentWork, elements of more...)`, all of which are Ints.
  template <class F, class... More>
  Tile map(const F &f, const More &...more) const {
    const auto element = [&](Int place, Int first, Int q_length, Int k_length, Int keys,
                             std::conditional_t<true, Int, More>... others) {
      // This changes no value, but lets the compiler keep sums of them in 32 bits.
      const auto narrow = [](const Int &index) { return clamp(index, 0, longest_sequence); };
      Sequence sequence = shape_.in.batch.segment(segment_at(place));
      sequence.queries.first = narrow(first);
      sequence.queries.length = select(place < shape_.in.batch.segments(), narrow(q_length), 0);
      sequence.keys.length = narrow(k_length);
      return f(SegmentWork{shape_, segment_at(place), sequence, narrow(keys)}, narrow(others)...);
    };
    return kiln::map(element, tabulate({first_, m}, [](Int place) { return place; }),
                     first_queries_, q_lengths_, k_lengths_, keys_, more...);
  }

  Float cost() const { return scalar_of<Float>(column_sums(map(std::mem_fn(&SegmentWork::cost)))); }

private:
  /// The two segments around a packed batch's sequences come last.
  Int segment_at(const Int &place) const {
    const Batch &batch = shape_.in.batch;
    return shape_.in.shape.packing.packs_queries
               ? select(place + 1 < batch.segments(), place + 1, 0)
               : place;
  }
  Tile read(const std::function<Int(const Sequence &)> &field) const {
    return tabulate({first_, m},
                    [&](Int place) { return field(shape_.in.batch.segment(segment_at(place))); });
  }

  const WorkShape &shape_;
  Int first_;
  Tile first_queries_, q_lengths_, k_lengths_, keys_;
};

/// Spreads the heavy items evenly among the first `span` light ones, so that memory and the tensor
/// cores are busy at once. The other light ones even out the end.
struct Interleaving {
  /// Where an item goes whose place would be `place` if one kind followed the other.
  Int move(const Int &place) const {
    const Int sixteenths = quotient(16 * span, heavy), l = place - first, h = l - light;
    const Int heavy_before = select(sixteenths == 0, heavy, quotient(16 * l + 15, sixteenths) + 1);
    return select(l < 0, place,
                  select(h < 0, place + min(heavy_before, heavy), first + h + h * sixteenths / 16));
  }

  Int first, light, heavy, span;
};

class WorkPlanner {
public:
  explicit WorkPlanner(const WorkShape &shape) : shape_(shape) {}

  /// Lists the block's items and queries of some segments, after those that are counted `before`.
  WorkTotals list(const Segments &segments, const Float &share, const WorkTotals &before,
                  const Int &block) const {
    const Tile piece =
        segments.map([&](const SegmentWork &work) { return work.choose_piece(share); });
    const Tile splits = segments.map(std::mem_fn(&SegmentWork::count_splits), piece);
    // A segment's last split is its remainder, and the others are whole pieces.
    const Tile whole_kind =
        segments.map([&](const SegmentWork &work,
                         Int piece) { return kind_of(work, piece * shape_.width, share); },
                     piece);
    const Tile last_kind = segments.map(
        [&](const SegmentWork &work, Int piece, Int splits) {
          return kind_of(work, work.keys - (splits - 1) * piece * shape_.width, share);
        },
        piece, splits);
    const auto count = [](const SegmentWork &work, Int splits, Int whole_kind, Int last_kind,
                          Int column) {
      const Int own = select(column == whole_kind, splits - 1, 0) + Int(column == last_kind);
      return select(column == queries_column, work.count_runs(splits),
                    select(column == part_rows_column,
                           work.count_split_queries(splits) * work.count_parts(splits),
                           work.items() * own));
    };
    const Tile counts = segments.map(count, splits, whole_kind, last_kind, column_numbers());
    const Tile earlier = column_prefix_sums(counts) - counts, totals = column_sums(counts);
    const Tile is_kind = column_numbers() < kinds;
    const auto total = [&](int column) { return scalar_of<Int>(pick(totals, column)); };
    const Int items = scalar_of<Int>(row_sums(select(is_kind, totals, 0)));

    const Int longer = total(light_kind), middling = total(light_kind + 1);
    const Int light = longer + middling + total(light_kind + 2), heavy = total(heavy_kind);
    // The span has about four fifths of the light items' cost.
    const Interleaving order{items - light - heavy, light, heavy,
                             (light + 3 * longer + 2 * middling) / 5};
    const Tile first_parts = pick(earlier, part_rows_column) + before.part_rows;
    const auto write = [&](const Global &table, const Tile &own_counts, const auto &find_places,
                           const auto &describe) {
      const Int most = scalar_of<Int>(column_maxima(own_counts));
      const auto round = [&](const Columns &number) {
        const Int own = clamp(block + number.first * shape_.blocks, 0, longest_sequence);
        const auto element = [&](const SegmentWork &work, Int piece, Int splits, Int part,
                                 Int column) {
          return column_of(describe(work, own, piece, splits, part).row(), column);
        };
        store_rows(
            select(own_counts > own, find_places(own), -1),
            [&](const Int &row) { return table.rows(row, 1); }, 0,
            segments.map(element, piece, splits, first_parts, column_numbers()));
        return std::tuple();
      };
      loop(tiles(quotient(most - block + shape_.blocks - 1, shape_.blocks), 1), std::tuple(),
           round);
    };

    const Tile starts = earlier + (row_prefix_sums(totals) - totals);
    const Tile unsplit = segments.map(std::mem_fn(&SegmentWork::items)),
               own_items = unsplit * splits;
    const Tile first_whole = pick(starts, whole_kind),
               end_of_last = pick(starts + counts, last_kind);
    const auto find_items = [&](const Int &own) {
      const auto place = [&](Int first_whole, Int end_of_last, Int all, Int unsplit) {
        const Int sorted = own + select(own < all - unsplit, first_whole, end_of_last - all);
        return before.items + (is_mixed() ? order.move(sorted) : sorted);
      };
      return map(place, first_whole, end_of_last, own_items, unsplit);
    };
    write(items_, own_items, find_items, std::mem_fn(&SegmentWork::list_item));
    write(
        queries_, pick(counts, queries_column),
        [&](const Int &own) {
          return pick(earlier, queries_column) + (before.split_queries + own);
        },
        [](const SegmentWork &work, Int own, Int, Int splits, Int part) {
          return work.list_query(own, splits, part);
        });
    return {before.items + items, before.split_queries + total(queries_column),
            before.part_rows + total(part_rows_column)};
  }

  /// Wrong offsets may make the totals larger than the tables, so they are clamped.
  void store_totals(const WorkTotals &all, const Int &block) const {
    const WorkTotals listed{clamp(all.items, 0, items_.extent(0)),
                            clamp(all.split_queries, 0, queries_.extent(0)), all.part_rows};
    store(totals_.rows(0, Int(block == 0)), 0, 0,
          map([&](Int column) { return column_of(listed.row(), column); }, column_numbers()));
  }

private:
  bool is_mixed() const { return !shape_.in.shape.has_few_queries; }

  Int kind_of(const SegmentWork &work, const Int &keys, const Float &share) const {
    // How many of `most` fractions of a share, each half of the one before, hold the keys.
    const auto halvings = [&](float first, int most) {
      return sum(most, [&](int i) { return Int(Float(keys) <= share * std::ldexp(first, -i)); });
    };
    if (!is_mixed())
      return halvings(1.0F / 2, kinds - 1);
    return select(3 * Float(keys) > share, 0,
                  select(work.is_light(), light_kind + halvings(1.0F / 16, 2), heavy_kind));
  }

  const WorkShape &shape_;
  Global totals_{"listed_totals", DType::i32, {dynamic, work_list_columns}};
  Global items_{"listed_items", DType::i32, {dynamic, work_list_columns}};
  Global queries_{"listed_queries", DType::i32, {dynamic, work_list_columns}};
};

} // namespace

void plan_work(const Mask &mask, const ShapeClass &call, TileRows rows, const Schedule &schedule) {
  const ForwardInputs in(call);
  const Scalar<int32_t> blocks("resident_blocks"), run_bits("merged_run_bits");
  const WorkShape shape{in,
                        mask,
                        rows,
                        *schedule.get("tile_n"),
                        int64_t{*schedule.get("section_kib")} * 1024,
                        clamp(blocks, 1, 1 << 16),
                        clamp(run_bits, 0, merged_run_bits)};
  const WorkPlanner planner(shape);
  const Int count = in.batch.segments(), sequences = count - (call.packing.packs_queries ? 2 : 0);

  work_loop({shape.blocks}, 1, [&](Int block) {
    // If one tile holds all the sequences, its own cost is the whole.
    const auto [whole_cost] = loop(tiles(select(sequences > m, count, 0), m), std::tuple{Float(0)},
                                   [&](const Columns &places, Float sum) {
                                     return std::tuple{sum + Segments(shape, places).cost()};
                                   });
    const auto step = [&](const Columns &places, Int items, Int queries, Int part_rows) {
      const Segments segments(shape, places);
      const Float cost = segments.cost(), share = max(cost, whole_cost) / Float(shape.blocks);
      return when(cost > 0, std::tuple{items, queries, part_rows}, [&](Int, Int, Int) {
        const WorkTotals next = planner.list(segments, share, {items, queries, part_rows}, block);
        return std::tuple{next.items, next.split_queries, next.part_rows};
      });
    };
    const auto [items, queries, part_rows] =
        loop(tiles(count, m), std::tuple{Int(0), Int(0), Int(0)}, step);
    planner.store_totals({items, queries, part_rows}, block);
  });
}

} // namespace kiln::kernels
