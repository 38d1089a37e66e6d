#include "kernels/sparse/key_list.h"

#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {
namespace {

/// The rows of no sequence may hold anything, in their lists too.
Int count_places(const Batch &batch, const Sequence &sequence) {
  Int top = clamp(Scalar<int32_t>("key_list_length"), 0, longest_sequence);
  const Span &span = sequence.queries;
  if (!span.varies)
    return top;
  const Int token = sequence.first_token;
  return select(token < span.length && batch.is_used(Side::queries, span.first + token), top, 0);
}

} // namespace

KeyList::KeyList(const Batch &batch, const Sequence &sequence, const Int &kv_head,
                 const Int &first_head, const Mask &mask)
    : sequence_(sequence), kv_head_(kv_head), first_head_(first_head), mask_(mask),
      count_(count_places(batch, sequence)) {}

KeyList KeyList::part(const Int &split, const Int &splits, int width) const {
  const Int each = quotient(ceil_divide(count_, width) + splits - 1, splits) * width;
  KeyList own = *this;
  own.first_ = clamp(split * each, 0, count_);
  own.count_ = min(each, count_ - own.first_);
  return own;
}

Int KeyList::key(const Int &place) const {
  const Span &span = sequence_.queries;
  const Int listed =
      lists_(span.batch, kv_head_, span.first + sequence_.first_token, first_ + place);
  Bool counts = !is_outside(place, count_);
  if (!mask_.empty()) // The mask does not excuse an index past the length.
    counts = counts && (listed >= sequence_.keys.length || mask_(position(first_head_, listed)));
  return select(counts, listed, -1);
}

Sequence KeyList::sequence() const {
  Sequence listed = sequence_;
  listed.listed_key = [*this](const Int &place) { return key(place); };
  return listed;
}

Score KeyList::hiding(const Score &score) const {
  return [&](const Float &s, const Position &at) {
    // `min` ignores a NaN. This way a score takes one instruction, where a select would take three.
    return min(score(s, position(at.h, at.k)), select(is_key(at.k), Float(NAN), -INFINITY));
  };
}

} // namespace kiln::kernels
