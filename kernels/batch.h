#pragma once

// Where a kernel finds its sequences' tokens: see kiln::Sequences. Whatever the offsets, lengths
// and page table hold, every span that comes from here lies within its tensor, and a wrong value
// that a result depends on is recorded as a fault.

#include "kernels/faults.h"
#include "kernels/mask_tiling.h"

#include <kiln/loops.h>
#include <kiln/schedule.h>
#include <kiln/variant.h>

#include <compare>

namespace kiln::kernels {

/// How a batch is stored. Nothing else about a call's Sequences is compiled into a kernel.
struct Packing {
  bool packs_queries = false;
  bool packs_keys = false;
  bool has_key_lengths = false;
  /// With pages, the largest power of two up to 128 that divides their size. Otherwise 0.
  int page_divisor = 0;

  auto operator<=>(const Packing &) const = default;
};

constexpr int64_t longest_sequence = (int64_t{1} << 30) - 1024;

constexpr Side other(Side side) { return side == Side::queries ? Side::keys : Side::queries; }

/// One sequence's queries or keys.
struct Span {
  Int batch; ///< Its index in the tensors' first dimension.
  Int first; ///< Its first row there.
  Int length;
  bool varies = false; ///< Whether the length comes from the device.

  /// Set where tokens are reordered into boxes. The rows of tiles and `length` then count places in
  /// that order: see <kiln/boxes.h>.
  struct Order {
    Boxes boxes;
    bool has_gaps;
    Int tokens;
  };
  std::optional<Order> order = {};

  /// One head's rows of a tensor that is not paged.
  Global of(const Global &tensor, const Int &head) const;
  bool has_gaps() const { return order && order->has_gaps; }
  /// Whether there is a token at a place.
  Bool has(const Int &place) const;
};

/// The sequence of one work item.
struct Sequence {
  Int b;
  Int first_token; ///< Where the item's tile starts, within the sequence.
  Span queries;
  Span keys;
  /// If this is set, a loop's columns are places in a list, and it gives the key at each.
  std::function<Int(const Int &place)> listed_key = {};

  const Span &span(Side side) const { return side == Side::queries ? queries : keys; }
  /// The pair of the tokens at this row and column.
  Position position(const Int &h, const Int &q, const Int &column) const;
};

/// Where one key is, in a tensor of the keys' or the values' shape.
struct KeyRow {
  Int entry; ///< Its index in the first dimension.
  Int row;
  Bool exists;

  Global of(const Global &tensor, const Int &head) const {
    return tensor[entry][head].rows(row, Int(exists));
  }
};

/// A row of a packed batch, as a token of sequence `b`.
struct Token {
  Int b;
  Int index;
  Int count; ///< How many tokens the sequence has.

  Bool is_in_sequence() const { return index >= 0 && index < count; }
};

/// Finds the sequence of `row` among `batch`, in `steps` halvings. Offsets clamp to `rows`.
Token find_token(const TableOf<Int, 1> &offsets, const Int &batch, const Int &rows, int steps,
                 const Int &row);

/// A paged cache, whose tensors are [pool, heads, size, dim].
struct Pages {
  /// Says whether a result depends on a page, given whether that page is outside the pool.
  using IsNeeded = std::function<Bool(const Bool &is_missing)>;

  /// At most `count` rows of a page, from `key` of sequence `b`. A missing page is a fault if it
  /// `is_needed`, and goes unchecked if that function is empty.
  Global rows(const Global &tensor, const Int &b, const Int &head, const Int &key, const Int &count,
              const IsNeeded &is_needed) const;

  TableOf<Int, 2> table;
  Int size;
  Int pool;
  /// (2^31 - 1) / `size`, for a kernel whose copies a division would delay. It serves 2^30 keys.
  std::optional<Int> reciprocal = {};
};

/// The sequences of an attention call. It declares parameters, so a kernel has at most one Batch.
///
/// The *segments* of a side are its sequences and, if it is packed, also the rows before the first
/// and the rows after the last, which see nothing. The tiles of a packed side are numbered without
/// a sum over the segments: those of segment s start at `its first row / tokens + s`. That leaves
/// at most one empty tile for each.
class Batch {
public:
  /// The tensors are [batch, heads, length, dim].
  Batch(const Packing &packing, const Global &queries, const Global &keys,
        const MaskTiling &tiling = {});

  /// A work loop over tiles of `tokens` has these as its first and its last count.
  Int tiles(Side side, int tokens) const;
  Int problems(Side side) const;
  Sequence locate(Side side, int tokens, const Int &tile, const Int &problem) const;

  /// The queries' segments. `checked_segment` returns `value`, and calling it for every `s` checks
  /// all offsets and lengths.
  Int segments() const;
  Sequence segment(const Int &s) const;
  Int checked_segment(const Int &value, const Int &s) const;

  /// What a work item reads of the other side: `bytes` for each token, which `heads` heads share.
  struct Traffic {
    int bytes;
    int64_t heads;
  };
  /// Runs `work(sequence, head)` for each tile of `tokens` of each head. The heads run in sections,
  /// whose traffic fits the schedule's `section_kib` of the L2 cache.
  void for_each_tile(Side side, int tokens, Traffic traffic, const Schedule &schedule,
                     const std::function<void(const Sequence &, const Int &)> &work,
                     Where where = Where::current()) const;

  /// No sequence is longer than this.
  Int capacity(Side side) const;
  /// Whether a row of a packed side is in any sequence.
  Bool is_used(Side side, const Int &row) const;

  /// A key outside the sequence does not exist. Nor does one whose page is outside the pool.
  KeyRow find_key(const Sequence &sequence, const Int &key) const;
  /// Aligns tiles of keys as `load_keys` needs them.
  Tiles fit_to_pages(Tiles tiles) const;
  /// Loads a tile of keys or values. With `readers`, a page outside the pool is a fault if a
  /// visible pair of those tiles reads it. So is a listed key past the sequence's length.
  Tile load_keys(const Global &tensor, const Sequence &sequence, const Int &head, const Range &keys,
                 const Range &dims, const Tiles *readers) const;

  /// Traces the kernel that finds the sequence of each tile of a packed side, for `locate`. It also
  /// checks the offsets and lengths.
  void find_sequences(Side side, int tokens) const;

private:
  bool packs(Side side) const {
    return side == Side::queries ? packing_.packs_queries : packing_.packs_keys;
  }
  const Global &tensor(Side side) const { return side == Side::queries ? queries_ : keys_; }
  Int rows(Side side) const { return tensor(side).extent(2); }
  Int places(Side side) const;
  Int edge(Side side, const Int &s) const;
  Span span(Side side, const Int &b) const;
  Sequence packed_segment(Side side, const Int &s) const;
  Int checked_sequence(const Int &value, const Int &b) const;
  Tile load_listed(const Global &tensor, const Sequence &sequence, const Int &head,
                   const Range &places, const Range &dims, bool checks) const;
  Pages pages() const;
  int run(int tile_width) const;

  Packing packing_;
  MaskTiling tiling_;
  Global queries_, keys_;
  Int page_reciprocal_;
  Table<int32_t, 1> q_offsets_{"q_offsets"}, k_offsets_{"k_offsets"}, k_lengths_{"k_lengths"};
  Table<int32_t, 2> page_table_{"page_table"};
  /// The sequence of each tile. Exported kernels hold these names.
  Table<float, 2> q_tiles_{"q_slots"}, k_tiles_{"k_slots"};
  Scalar<int32_t> count_{"sequence_count"}, pages_{"page_count"};
};

/// A tile's sequence is stored as an f32, which holds a number of this many bits exactly.
constexpr int sequence_bits = 22;

} // namespace kiln::kernels
