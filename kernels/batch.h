#pragma once

// Where a kernel finds its sequences' tokens: see kiln::Sequences. Whatever the device's tensors
// hold, every span that comes from here lies within its tensor, and a wrong value that a result
// depends on is recorded as a fault.

#include "kernels/faults.h"

#include <kiln/loops.h>
#include <kiln/variant.h>

#include <compare>

namespace kiln::kernels {

/// What a kernel fixes of a call's Sequences.
struct Packing {
  bool packs_queries = false;
  bool packs_keys = false;
  bool has_key_lengths = false;
  /// With pages, the largest power of two up to 128 that divides their size. Otherwise 0.
  int page_divisor = 0;

  auto operator<=>(const Packing &) const = default;
};

constexpr Side other(Side side) { return side == Side::queries ? Side::keys : Side::queries; }

/// One sequence's queries or keys.
struct Span {
  Int batch; ///< Its index in the tensors' first dimension.
  Int first; ///< Its first row there.
  Int length;
  bool varies = false; ///< Whether the length comes from the device.

  /// One head's rows of a tensor that is not paged.
  Global of(const Global &tensor, const Int &head) const {
    return varies ? tensor[batch][head].rows(first, length) : tensor[batch][head];
  }
};

/// The sequence of one work item.
struct Sequence {
  Int b;
  Int first_token; ///< That of the item's tile.
  Span queries;
  Span keys;

  const Span &span(Side side) const { return side == Side::queries ? queries : keys; }
  Position position(const Int &h, const Int &q, const Int &k) const {
    return {b, h, q, k, q + (keys.length - queries.length), queries.length, keys.length};
  }
};

/// A kernel makes one. It binds the names that `bind_sequences` gives.
///
/// The tiles of a packed side are numbered in *slots*. Counting the rows before the first sequence
/// and after the last as two more, sequence s has the slots from `its first row / tokens + s`. That
/// wastes at most one for each, and needs no sum over those before it.
class Batch {
public:
  /// The tensors are [batch, heads, length, dim].
  Batch(const Packing &packing, const Global &queries, const Global &keys);

  /// The first and the last count of a work loop over tiles of `tokens`.
  Int tiles(Side side, int tokens) const;
  Int problems(Side side) const;
  Sequence locate(Side side, int tokens, const Int &tile, const Int &problem) const;

  /// No sequence is longer than this.
  Int capacity(Side side) const;
  /// What to expect of a sequence, for sharing the L2 cache.
  Int typical_length(Side side) const;
  /// Whether a row of a packed side is in any sequence.
  Bool is_used(Side side, const Int &row) const;

  /// `Tiles` of keys that `load_keys` can take.
  Tiles fit_to_pages(Tiles tiles) const;
  /// With `readers`, a page outside the pool is a fault if one of their visible pairs reads it.
  Tile load_keys(const Global &tensor, const Sequence &sequence, const Int &head, const Range &keys,
                 const Range &dims, const Tiles *readers) const;

  /// Traces the kernel that finds each slot's sequence, for `locate`, and checks the offsets.
  void find_sequences(Side side, int tokens) const;

private:
  bool packs(Side side) const {
    return side == Side::queries ? packing_.packs_queries : packing_.packs_keys;
  }
  Int rows(Side side) const { return (side == Side::queries ? queries_ : keys_).extent(2); }
  Int edge(Side side, const Int &s) const;
  Span span(Side side, const Int &b) const;
  Int checked_sequence(const Int &value, const Int &b) const;
  int run(int tile_width) const;
  std::pair<Int, Int> divide_into_pages(const Int &key) const;

  Packing packing_;
  Global queries_, keys_;
  Int page_reciprocal_;
  Table<int32_t, 1> q_offsets_{"q_offsets"}, k_offsets_{"k_offsets"}, k_lengths_{"k_lengths"};
  Table<int32_t, 2> page_table_{"page_table"};
  Table<float, 2> q_slots_{"q_slots"}, k_slots_{"k_slots"};
  Scalar<int32_t> count_{"sequence_count"}, pages_{"page_count"};
};

/// Slots hold their sequences' numbers as f32.
constexpr int sequence_bits = 22;

} // namespace kiln::kernels
