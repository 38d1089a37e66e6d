#include "kernels/batch.h"

#include "kernels/tiling.h"

#include <kiln/faults.h>

#include <numeric>

namespace kiln::kernels {
namespace {

/// Every tile of columns starts at a multiple of this.
constexpr int tile_alignment = 16;
constexpr int64_t longest_sequence = (int64_t{1} << 30) - 1024;

constexpr int64_t reciprocal_unit = int64_t{1} << 31;

} // namespace

Batch::Batch(const Packing &packing, const Global &queries, const Global &keys)
    : packing_(packing), queries_(queries), keys_(keys),
      page_reciprocal_(packing.page_divisor == 0 ? Int(0)
                                             : (reciprocal_unit - 1) / max(rows(Side::keys), 1)) {}

Int Batch::tiles(Side side, int tokens) const {
  return packs(side) ? rows(side) / tokens + clamp(count_, 0, 1 << sequence_bits) + 2
                     : ceil_divide(rows(side), tokens);
}

Int Batch::problems(Side side) const {
  if (packs(side))
    return 1;
  return (side == Side::queries ? queries_ : keys_).extent(0);
}

Int Batch::capacity(Side side) const {
  return side == Side::keys && packing_.page_divisor != 0
             ? clamp(rows(side) * pages_, 0, longest_sequence)
             : rows(side);
}

Int Batch::typical_length(Side side) const {
  return packs(side) ? rows(side) / max(count_, 1) : capacity(side);
}

/// The first row of sequence `s`, counting the two extra ones.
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
  return {b, 0, rows(side)};
}

Sequence Batch::locate(Side side, int tokens, const Int &tile, const Int &problem) const {
  if (!packs(side)) {
    Span queries = span(Side::queries, problem);
    // This index reaches only addresses, where a check hides nothing from the mask's solver.
    if (packing_.has_key_lengths && !packing_.packs_queries)
      queries.batch =
          checked_length(problem, true, problem, k_lengths_(problem), capacity(Side::keys));
    return {problem, tile * tokens, queries, span(Side::keys, problem)};
  }

  const Float slot = (side == Side::queries ? q_slots_ : k_slots_)(tile, 0);
  const Int s = clamp(Int(slot), 0, 1 << sequence_bits);
  const Int b = max(min(s, count_) - 1, 0);
  const Span own = span(side, s - 1);
  Span opposite = span(other(side), b);
  opposite.length = select(s >= 1 && s <= count_, opposite.length, 0);
  opposite.varies = true;
  const Int first = clamp(tile - own.first / tokens - s, 0, longest_sequence / tokens) * tokens;
  return side == Side::queries ? Sequence{b, first, own, opposite}
                               : Sequence{b, first, opposite, own};
}

/// `value`, after a check of offset `b` and of that sequence's length. The queries are packed.
Int Batch::checked_sequence(const Int &value, const Int &b) const {
  const Int result = checked_offset(value, Side::queries, q_offsets_, b, rows(Side::queries));
  if (packing_.packs_keys)
    return checked_offset(result, Side::keys, k_offsets_, b, rows(Side::keys));
  if (!packing_.has_key_lengths)
    return result;
  return checked_length(result, b < count_ && span(Side::queries, b).length > 0, b, k_lengths_(b),
                        capacity(Side::keys));
}

void Batch::find_sequences(Side side, int tokens) const {
  constexpr int m = 128;
  const Global slots(side == Side::queries ? "q_slots" : "k_slots", DType::f32, {dynamic, 1});
  const auto search = [&](Float, Int slot, Int) {
    Int s = 0;
    for (int step = 1 << (sequence_bits - 1); step > 0; step /= 2) {
      const Int next = s + step;
      s = select(next <= count_ + 1 && edge(side, next) / tokens + next <= slot, next, s);
    }
    return Float(checked_sequence(s, min(slot, count_))); // There are more slots than offsets.
  };
  work_loop({ceil_divide(slots.extent(0), m)}, 1,
            [&](Int tile) { store(slots, tile * m, 0, map_at(tile * m, 0, zeros(m, 1), search)); });
}

/// How many rows of a tile surely lie in one page.
int Batch::run(int tile_width) const { return std::gcd(packing_.page_divisor, tile_width); }

Tiles Batch::fit_to_pages(Tiles tiles) const {
  tiles.aligned |= packing_.page_divisor != 0 && run(tiles.width) > tile_alignment;
  return tiles;
}

/// The page table's column for `key`, and the key's row in that page. Dividing would delay each
/// tile's copies, so this multiplies by a reciprocal, which makes the column at most one too small.
std::pair<Int, Int> Batch::divide_into_pages(const Int &key) const {
  const Int page_size = max(rows(Side::keys), 1), k = clamp(key, 0, reciprocal_unit / 2);
  const Int guess = k * page_reciprocal_ / reciprocal_unit;
  const Int rest = clamp(k - guess * page_size, 0, reciprocal_unit / 2);
  const Bool is_short = rest >= page_size;
  return {guess + Int(is_short), select(is_short, rest - page_size, rest)};
}

Tile Batch::load_keys(const Global &tensor, const Sequence &sequence, const Int &head,
                      const Range &keys, const Range &dims, const Tiles *readers) const {
  if (packing_.page_divisor == 0)
    return load(sequence.keys.of(tensor, head), keys, dims);
  const int count = run(keys.size);
  const auto checked = [&](const Int &page, const Int &entry, const Int &key) {
    const Int pool = keys_.extent(0), end = min(sequence.keys.length, keys.first + keys.size);
    const Int queries = clamp(readers->row_end - readers->rows.first, 0, readers->rows.size);
    const Int pairs = select(is_outside(page, pool) && key < end, queries * count, 0);
    const Int reader = find_first(pairs, [&](const Int &pair) {
      return readers->visible(readers->rows.first + pair / count, key + pair % count);
    });
    return checked_page(page, reader >= 0, sequence.b, entry, pool);
  };
  const auto find = [&](const Int &key) {
    const auto [entry, row] = divide_into_pages(key);
    const Int page = page_table_(sequence.b, entry);
    return tensor[readers ? checked(page, entry, key) : page][head].rows(row, sequence.keys.length -
                                                                                  key);
  };
  return load_runs(find, keys, count, dims);
}

} // namespace kiln::kernels
