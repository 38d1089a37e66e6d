#pragma once

// From a row of a packed batch to its sequence, for kernels that go over all rows alike.

#include <kiln/parameter.h>

namespace kiln::kernels {

/// One token of a sequence.
struct Token {
  Int b;
  Int index;
  Int count; ///< Of the sequence's tokens.

  Bool is_in_sequence() const { return index >= 0 && index < count; }
};

/// Offsets clamp to the `rows` that there are, as attention's do.
inline Token find_token(const TableOf<Int, 1> &offsets, const Int &batch, const Int &rows,
                        int steps, const Int &row) {
  Int b = 0;
  for (int step = steps - 1; step >= 0; --step) {
    const Int later = min(b + (int64_t{1} << step), batch - 1);
    b = select(offsets(later) <= row, later, b);
  }
  const Int first = clamp(offsets(b), 0, rows);
  return {b, row - first, clamp(offsets(b + 1), first, rows) - first};
}

} // namespace kiln::kernels
