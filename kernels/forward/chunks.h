#pragma once

// A batch-invariant call starts a new softmax for each *chunk* of keys, and merges the chunks in
// order. The chunks' edges are the same in every call, so a row gets the same bits whether one
// block visits all of them or several blocks share them.
//
// The first 16 chunks have 2,048 keys. After those, eight make up each doubling of the length, so
// that a million keys are only 56 chunks.

#include "kernels/batch.h"

namespace kiln::kernels {

constexpr int least_chunk = 2048;

inline Int chunk_of(const Int &key) {
  const Int small_chunks = clamp(key, 0, longest_sequence) / least_chunk;
  const Int doublings = sum(15, [&](int i) { return Int(small_chunks >= (16 << i)); });
  return (small_chunks >> doublings) + 8 * doublings;
}

inline Int first_key_of(const Int &chunk) {
  const Int own = clamp(chunk, 0, 136), doublings = max(own / 8 - 1, 0);
  return clamp(((own - 8 * doublings) << doublings) * least_chunk, 0, longest_sequence);
}

/// How many chunks have a key below `end`.
inline Int count_chunks(const Int &end) { return select(end > 0, chunk_of(end - 1) + 1, 0); }

} // namespace kiln::kernels
