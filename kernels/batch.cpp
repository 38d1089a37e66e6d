#include "kernels/batch.h"

#include "kernels/tiling.h"

#include <kiln/faults.h>

#include <numeric>

namespace kiln::kernels {
namespace {

/// The reciprocal of a page size is a fixed-point number, in which this stands for 1.
constexpr int64_t fixed_point_one = int64_t{1} << 31;

/// The last index up to `last` that `holds` for, or 0, by a binary search of `steps` halvings.
Int last_where(const Int &last, int steps, const std::function<Bool(const Int &)> &holds) {
  Int found = 0;
  for (int step = steps - 1; step >= 0; --step) {
    const Int later = min(found + (int64_t{1} << step), last);
    found = select(holds(later), later, found);
  }
  return found;
}

/// The page table's column for `key`, and the key's row in that page.
std::pair<Int, Int> divide_into(const Pages &pages, const Int &key) {
  if (!pages.reciprocal)
    return {key / pages.size, key % pages.size};
  // The product makes the column at most one too small.
  const Int k = clamp(key, 0, fixed_point_one / 2), guess = k * *pages.reciprocal / fixed_point_one;
  const Int rest = clamp(k - guess * pages.size, 0, fixed_point_one / 2);
  const Bool is_short = rest >= pages.size;
  return {guess + Int(is_short), select(is_short, rest - pages.size, rest)};
}

} // namespace

Global Span::of(const Global &tensor, const Int &head) const {
  const Global matrix = tensor[batch][head];
  return order ? matrix.in_boxes(order->boxes) : varies ? matrix.rows(first, length) : matrix;
}

Bool Span::has(const Int &place) const {
  return has_gaps() ? order->boxes.has(order->boxes.locate(place), order->tokens) : place < length;
}

Position Sequence::position(const Int &h, const Int &q, const Int &column) const {
  const Int k = listed_key ? listed_key(column) : column;
  if (!queries.order)
    return {b, h, q, k, q + (keys.length - queries.length), queries.length, keys.length};
  const auto &[boxes, has_gaps, tokens] = *queries.order;
  const Int query = boxes.row_of(boxes.locate(q));
  return {b, h, query, boxes.row_of(boxes.locate(k)), query, tokens, tokens};
}

Token find_token(const TableOf<Int, 1> &offsets, const Int &batch, const Int &rows, int steps,
                 const Int &row) {
  const Int b = last_where(batch - 1, steps, [&](const Int &s) { return offsets(s) <= row; });
  const Int first = clamp(offsets(b), 0, rows);
  return {b, row - first, clamp(offsets(b + 1), first, rows) - first};
}

Global Pages::rows(const Global &tensor, const Int &b, const Int &head, const Int &key,
                   const Int &count, const IsNeeded &is_needed) const {
  const auto [entry, row] = divide_into(*this, key);
  Int page = table(b, entry);
  if (is_needed)
    page = checked_page(page, is_needed(is_outside(page, pool)), b, entry, pool);
  return tensor[page][head].rows(row, count);
}

Batch::Batch(const Packing &packing, const Global &queries, const Global &keys,
             const MaskTiling &tiling)
    : packing_(packing), tiling_(tiling), queries_(queries), keys_(keys),
      page_reciprocal_(
          packing.page_divisor == 0 ? Int(0) : (fixed_point_one - 1) / max(rows(Side::keys), 1)) {}

Int Batch::places(Side side) const {
  return tiling_.has_gaps ? min(tiling_.order.count_places(rows(side)), longest_sequence)
                          : rows(side);
}

Int Batch::tiles(Side side, int tokens) const {
  return packs(side) ? rows(side) / tokens + clamp(count_, 0, 1 << sequence_bits) + 2
                     : ceil_divide(places(side), tokens);
}

Int Batch::problems(Side side) const { return packs(side) ? Int(1) : tensor(side).extent(0); }

Int Batch::capacity(Side side) const {
  return side == Side::keys && packing_.page_divisor != 0
             ? clamp(rows(side) * pages_, 0, longest_sequence)
             : places(side);
}

void Batch::for_each_tile(Side side, int tokens, Traffic traffic, const Schedule &schedule,
                          const std::function<void(const Sequence &, const Int &)> &work,
                          Where where) const {
  const Side read = other(side);
  const Int typical_length = packs(read) ? rows(read) / max(count_, 1) : capacity(read);
  const Int groups = max(*schedule.get("section_kib") * 1024 / (typical_length * traffic.bytes), 1);
  const Int heads = tensor(side).extent(1);
  const Int all = heads * problems(side);
  // With only a few items for each block, a late section's longest ones would end long after the
  // rest.
  constexpr int few_items = 400;
  const Bool is_one_section = Bool(*schedule.get("section_kib") > 0 && !packs(side)) &&
                              tiles(side, tokens) * all <= few_items;
  const Int section = max(select(is_one_section, all, min(groups * traffic.heads, all)), 1);
  const auto item = [&](Int tile, Int h, Int problem) {
    work(locate(side, tokens, tile, problem), h);
  };
  work_loop({tiles(side, tokens), heads, problems(side)}, section, item, where);
}

/// The first row of segment `s`. Segment 0 holds the rows before the first sequence.
Int Batch::edge(Side side, const Int &s) const {
  const Int offset = (side == Side::queries ? q_offsets_ : k_offsets_)(s - 1);
  return select(s == 0, 0, select(s > count_ + 1, rows(side), clamp(offset, 0, rows(side))));
}

Bool Batch::is_used(Side side, const Int &row) const {
  return packs(side) ? edge(side, 1) <= row && row < edge(side, count_ + 1) : row < rows(side);
}

Span Batch::span(Side side, const Int &b) const {
  if (packs(side)) {
    const Int first = edge(side, b + 1);
    return {0, first, max(edge(side, b + 2) - first, 0), true};
  }
  if (side == Side::keys && packing_.has_key_lengths)
    return {b, 0, clamp(k_lengths_(b), 0, capacity(side)), true};
  if (tiling_.order.empty())
    return {b, 0, rows(side)};
  return {b, 0, places(side), false, Span::Order{tiling_.order, tiling_.has_gaps, rows(side)}};
}

Sequence Batch::locate(Side side, int tokens, const Int &tile, const Int &problem) const {
  if (!packs(side)) {
    Span queries = span(Side::queries, problem);
    // The check is attached to an index that only addresses use, since the mask's solver cannot see
    // through a check.
    if (packing_.has_key_lengths && !packing_.packs_queries)
      queries.batch =
          checked_length(problem, true, problem, k_lengths_(problem), capacity(Side::keys));
    return {problem, tile * tokens, queries, span(Side::keys, problem)};
  }

  const Float stored = (side == Side::queries ? q_tiles_ : k_tiles_)(tile, 0);
  const Int s = clamp(Int(stored), 0, 1 << sequence_bits);
  Sequence sequence = packed_segment(side, s);
  const Int own = tile - sequence.span(side).first / tokens - s;
  sequence.first_token = clamp(own, 0, longest_sequence / tokens) * tokens;
  return sequence;
}

Sequence Batch::packed_segment(Side side, const Int &s) const {
  const Int b = max(min(s, count_) - 1, 0);
  const Span own = span(side, s - 1);
  Span opposite = span(other(side), b);
  opposite.length = select(s >= 1 && s <= count_, opposite.length, 0);
  opposite.varies = true;
  return side == Side::queries ? Sequence{b, 0, own, opposite} : Sequence{b, 0, opposite, own};
}

Int Batch::segments() const { return packing_.packs_queries ? count_ + 2 : queries_.extent(0); }

Sequence Batch::segment(const Int &s) const {
  const Int index = clamp(s, 0, longest_sequence);
  if (packing_.packs_queries)
    return packed_segment(Side::queries, index);
  return {index, 0, span(Side::queries, index), span(Side::keys, index)};
}

Int Batch::checked_segment(const Int &value, const Int &s) const {
  if (packing_.packs_queries) // There are more segments than offsets, so each can check its own.
    return checked_sequence(value, min(s, count_));
  if (!packing_.has_key_lengths)
    return value;
  return checked_length(value, s < segments(), s, k_lengths_(s), capacity(Side::keys));
}

/// Returns `value`, having checked the offsets and length of sequence `b` of a packed batch.
Int Batch::checked_sequence(const Int &value, const Int &b) const {
  Int result = checked_offset(value, Side::queries, q_offsets_, b, rows(Side::queries));
  if (packing_.packs_keys)
    return checked_offset(result, Side::keys, k_offsets_, b, rows(Side::keys));
  if (!packing_.has_key_lengths)
    return result;
  return checked_length(result, b < count_ && span(Side::queries, b).length > 0, b, k_lengths_(b),
                        capacity(Side::keys));
}

void Batch::find_sequences(Side side, int tokens) const {
  constexpr int m = 128;
  const Global Result(side == Side::queries ? "q_slots" : "k_slots", DType::f32, {dynamic, 1});
  const auto sequence_of = [&](const Int &tile) {
    const auto has_started = [&](const Int &s) { return edge(side, s) / tokens + s <= tile; };
    // There are more tiles than sequences, so tile b can check sequence b.
    return Float(
        checked_sequence(last_where(count_ + 1, sequence_bits, has_started), min(tile, count_)));
  };
  work_loop({ceil_divide(Result.extent(0), m)}, 1,
            [&](Int i) { store(Result, i * m, 0, tabulate({i * m, m}, sequence_of)); });
}

Pages Batch::pages() const {
  return {page_table_, max(rows(Side::keys), 1), keys_.extent(0), page_reciprocal_};
}

KeyRow Batch::find_key(const Sequence &sequence, const Int &key) const {
  const Span &span = sequence.keys;
  const Bool exists = !is_outside(key, span.length);
  if (packing_.page_divisor == 0)
    return {span.batch, span.first + key, exists};
  const auto [entry, row] = divide_into(pages(), key);
  const Int page = page_table_(sequence.b, entry);
  return {page, row, exists && !is_outside(page, keys_.extent(0))};
}

Tile Batch::load_listed(const Global &tensor, const Sequence &sequence, const Int &head,
                        const Range &places, const Range &dims, bool checks) const {
  const auto find = [&](const Int &place) {
    const Int key = sequence.listed_key(place), b = sequence.b, length = sequence.keys.length;
    KeyRow found = find_key(sequence, key);
    if (checks)
      found.entry = checked_index(found.entry, key, sequence.first_token, head, b, length);
    if (checks && packing_.page_divisor != 0)
      found.entry = checked_page(found.entry, !is_outside(key, length), b,
                                 divide_into(pages(), key).first, keys_.extent(0));
    return found.of(tensor, head);
  };
  return load_runs(find, places, 1, dims);
}

/// How many rows of a tile surely lie in one page.
int Batch::run(int tile_width) const { return std::gcd(packing_.page_divisor, tile_width); }

Tiles Batch::fit_to_pages(Tiles tiles) const {
  tiles.aligned |= packing_.page_divisor != 0 && run(tiles.width) > tile_alignment;
  return tiles;
}

Tile Batch::load_keys(const Global &tensor, const Sequence &sequence, const Int &head,
                      const Range &keys, const Range &dims, const Tiles *readers) const {
  if (sequence.listed_key)
    return load_listed(tensor, sequence, head, keys, dims, readers != nullptr);
  if (packing_.page_divisor == 0)
    return load(sequence.keys.of(tensor, head), keys, dims);
  const int count = run(keys.size);
  const auto find = [&](const Int &key) {
    // Only a missing page costs a search for a visible pair that reads it.
    const auto is_read = [&](const Bool &is_missing) {
      const Int end = min(sequence.keys.length, keys.first + keys.size);
      const Int queries = clamp(readers->row_end - readers->rows.first, 0, readers->rows.size);
      const auto is_visible = [&](const Int &pair) {
        // A kernel that prefetches also looks up a tile that does not exist, whose keys are
        // negative.
        return key >= 0 && readers->visible(readers->rows.first + pair / count, key + pair % count);
      };
      return find_first(select(is_missing && key < end, queries * count, 0), is_visible) >= 0;
    };
    return pages().rows(tensor, sequence.b, head, key, sequence.keys.length - key,
                        readers ? is_read : Pages::IsNeeded());
  };
  return load_runs(find, keys, count, dims);
}

} // namespace kiln::kernels
