#pragma once

// What can be wrong with a call's Sequences and indices. A check is kept only if a store depends on
// it, so each returns `value` for the caller to use. It records a fault if the numbers that it
// checks are wrong and `is_used`.

#include <kiln/parameter.h>

namespace kiln::kernels {

enum class Side { queries, keys };

Bool is_outside(const Int &index, const Int &extent);

/// Offset `index` must lie between the offset before it and `rows`.
Int checked_offset(const Int &value, Side side, const TableOf<Int, 1> &offsets, const Int &index,
                   const Int &rows);
/// The `length` of sequence `b` must lie between 0 and `capacity`.
Int checked_length(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                   const Int &capacity);
/// `page`, which is entry `index` in the table of sequence `b`, must lie in the pool.
Int checked_page(const Int &page, const Bool &is_used, const Int &b, const Int &index,
                 const Int &pool);
/// `key`, which a `query` of sequence `b` lists for a key head, must be below `length`.
Int checked_index(const Int &value, const Int &key, const Int &query, const Int &kv_head,
                  const Int &b, const Int &length);
/// The `length` of sequence `b` must include its `count` new tokens.
Int checked_new_tokens(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                       const Int &count);
/// The `slot` of a new `token` must not be past the cache's `slots`.
Int checked_slot(const Int &value, const Int &token, const Int &slot, const Int &slots);
/// The `position` of a token of sequence `b` must be among those of the rotary tables.
Int checked_rotation(const Int &value, const Bool &is_used, const Int &b, const Int &position,
                     const Int &positions);
/// The queries and keys of sequence `b` must be as many as they were when its work was planned.
Int checked_plan(const Int &value, const Int &b, const Int &queries, const Int &keys,
                 const Int &planned_queries, const Int &planned_keys);

} // namespace kiln::kernels
