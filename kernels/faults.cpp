// Exported kernels hold these faults' codes, so neither their names nor their details may change.

#include "kernels/faults.h"

#include "compiler/dsl/fail.h"

#include <kiln/faults.h>

namespace kiln::kernels {
namespace {

using trace::concat;
using Details = std::span<const int64_t>;

Fault offset_fault(const char *tensor) {
  return {tensor, [=](Details x) {
            return concat(
                tensor, '[', x[0], "] is ", x[1], ", but it must be from ", x[2], " to ", x[3],
                "; offsets are the running sum of the lengths, and end within the packed rows");
          }};
}

const Fault wrong_q_offset = offset_fault("q_offsets"), wrong_k_offset = offset_fault("k_offsets");

const Fault wrong_length("k_lengths", [](Details x) {
  return concat("k_lengths[", x[0], "] is ", x[1], ", but it must be from 0 to ", x[2],
                ", the keys that the sequence has room for; enlarge the cache or the page table");
});

const Fault wrong_page("page_table", [](Details x) {
  return concat("page_table[", x[0], ", ", x[1], "] is ", x[2], ", outside the pool of ", x[3],
                " pages, and the call needs that page; give it to the sequence");
});

const Fault too_many_tokens("new tokens", [](Details x) {
  return concat("k_lengths[", x[0], "] is ", x[1], ", but the sequence has ", x[2],
                " new tokens; count them in its length, or give an unused sequence the length 0");
});

const Fault wrong_rotation("cos", [](Details x) {
  return concat("sequence ", x[0], " has a token at position ", x[1], ", but 'cos' and 'sin' have ",
                x[2], " rows; enlarge them");
});

} // namespace

Bool is_outside(const Int &index, const Int &extent) { return index < 0 || index >= extent; }

Int checked_offset(const Int &value, Side side, const TableOf<Int, 1> &offsets, const Int &index,
                   const Int &rows) {
  const Int offset = offsets(index), least = select(index == 0, 0, offsets(index - 1));
  // If the one before is past the end, that is the fault.
  return checked(value, least <= rows && (offset < max(least, 0) || offset > rows),
                 (side == Side::queries ? wrong_q_offset : wrong_k_offset).code(),
                 {index, offset, max(least, 0), rows});
}

Int checked_length(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                   const Int &capacity) {
  return checked(value, is_used && (length < 0 || length > capacity), wrong_length.code(),
                 {b, length, capacity});
}

Int checked_page(const Int &page, const Bool &is_used, const Int &b, const Int &index,
                 const Int &pool) {
  return checked(page, is_used && is_outside(page, pool), wrong_page.code(),
                 {b, index, page, pool});
}

Int checked_new_tokens(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                       const Int &count) {
  return checked(value, is_used && length < count, too_many_tokens.code(), {b, length, count});
}

Int checked_rotation(const Int &value, const Bool &is_used, const Int &b, const Int &position,
                     const Int &positions) {
  return checked(value, is_used && position >= positions, wrong_rotation.code(),
                 {b, position, positions});
}

} // namespace kiln::kernels
