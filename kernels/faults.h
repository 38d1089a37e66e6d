#pragma once

// What can be wrong with a call's Sequences. Each function returns `value`, and records a fault if
// the numbers after it are in use and unsound.

#include <kiln/parameter.h>

namespace kiln::kernels {

enum class Side { queries, keys };

Bool is_outside(const Int &index, const Int &extent);

/// Offset `index` must be from the one before it up to `rows`.
Int checked_offset(const Int &value, Side side, const TableOf<Int, 1> &offsets, const Int &index,
                   const Int &rows);
/// Sequence `b` has `length` keys.
Int checked_length(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                   const Int &capacity);
/// The value is the page that is entry `index` of sequence `b`.
Int checked_page(const Int &page, const Bool &is_used, const Int &b, const Int &index,
                 const Int &pool);
/// Sequence `b` has `length` keys, of which `count` are new.
Int checked_new_tokens(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                       const Int &count);
/// A token of sequence `b` is rotated at `position`.
Int checked_rotation(const Int &value, const Bool &is_used, const Int &b, const Int &position,
                     const Int &positions);

} // namespace kiln::kernels
