#pragma once

#include "kernels/batch.h"

namespace kiln::kernels {

/// One query's list of keys, for some heads of one group. It declares "key_lists", which is
/// [batch, kv_heads, q_len, top], and "key_list_length", so a kernel has at most one.
///
/// A key that the mask hides counts as none, and so is never loaded. That is why all the heads must
/// have the same mask.
class KeyList {
public:
  /// The query is the sequence's `first_token`.
  KeyList(const Batch &batch, const Sequence &sequence, const Int &kv_head, const Int &first_head,
          const Mask &mask);

  /// One of `splits` parts of the list, each of which has as many tiles of `width`.
  KeyList part(const Int &split, const Int &splits, int width) const;

  Tiles places(int width) const { return tiles(count_, width); }
  /// The key at a place in the list. Where there is none, the result lies outside the sequence.
  Int key(const Int &place) const;
  Bool is_key(const Int &key) const { return !is_outside(key, sequence_.keys.length); }

  /// The query's sequence, in which a loop's columns are places in this list.
  Sequence sequence() const;
  /// The query's pair with a key.
  Position position(const Int &h, const Int &key) const {
    return sequence_.position(h, sequence_.first_token, key);
  }
  /// `score` at the keys, and -inf at the places that have none.
  Score hiding(const Score &score) const;

private:
  Sequence sequence_;
  Int kv_head_, first_head_;
  Mask mask_;
  Table<int32_t, 4> lists_{"key_lists"};
  Int first_ = 0, count_;
};

} // namespace kiln::kernels
