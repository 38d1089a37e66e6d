// Exported kernels hold these faults' codes, so neither their names nor their details may change.

#include "kernels/faults.h"

#include <kiln/faults.h>

namespace kiln::kernels {
namespace {

/// A fault whose message has a "{}" for each of its details, in their order.
Fault fault(std::string_view name, const std::string &message) {
  return {name, [=](std::span<const int64_t> details) {
            std::string text = message;
            for (const int64_t detail : details)
              if (const size_t at = text.find("{}"); at != std::string::npos)
                text.replace(at, 2, std::to_string(detail));
            return text;
          }};
}

Fault offset_fault(const std::string &tensor) {
  return fault(tensor, tensor + "[{}] is {}, but it must be from {} to {}; offsets are the running "
                                "sum of the lengths, and end within the packed rows");
}

const Fault wrong_q_offset = offset_fault("q_offsets"), wrong_k_offset = offset_fault("k_offsets");

const Fault wrong_length = fault(
    "k_lengths", "k_lengths[{}] is {}, but it must be from 0 to {}, the keys that the sequence has "
                 "room for; enlarge the cache or the page table");

const Fault wrong_page = fault(
    "page_table", "page_table[{}, {}] is {}, outside the pool of {} pages, and the call needs that "
                  "page; give it to the sequence");

const Fault wrong_index = fault(
    "indices", "'indices' holds {} for query {} and key head {} of sequence {}, which has only "
               "{} keys; a negative index means none");

const Fault too_many_tokens = fault(
    "new tokens", "k_lengths[{}] is {}, but the sequence has {} new tokens; count them in its "
                  "length, or give an unused sequence the length 0");

const Fault wrong_slot = fault("slots", "slots[{}] is {}, but the cache has only {} slots; enlarge "
                                        "it, or skip the token with a negative slot");

const Fault wrong_rotation =
    fault("cos",
          "sequence {} has a token at position {}, but 'cos' and 'sin' have {} rows; enlarge them");

const Fault stale_plan = fault(
    "plan", "sequence {}, or the padding beside it, has {} queries and {} keys, but the plan was "
            "made for {} and {}; renew the plan whenever the offsets or lengths change");

} // namespace

Bool is_outside(const Int &index, const Int &extent) { return index < 0 || index >= extent; }

Int checked_offset(const Int &value, Side side, const TableOf<Int, 1> &offsets, const Int &index,
                   const Int &rows) {
  const Int offset = offsets(index), least = select(index == 0, 0, offsets(index - 1));
  // If the previous offset is past the end, the fault is reported for that offset alone.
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

Int checked_index(const Int &value, const Int &key, const Int &query, const Int &kv_head,
                  const Int &b, const Int &length) {
  return checked(value, key >= length, wrong_index.code(), {key, query, kv_head, b, length});
}

Int checked_new_tokens(const Int &value, const Bool &is_used, const Int &b, const Int &length,
                       const Int &count) {
  return checked(value, is_used && length < count, too_many_tokens.code(), {b, length, count});
}

Int checked_slot(const Int &value, const Int &token, const Int &slot, const Int &slots) {
  return checked(value, slot >= slots, wrong_slot.code(), {token, slot, slots});
}

Int checked_rotation(const Int &value, const Bool &is_used, const Int &b, const Int &position,
                     const Int &positions) {
  return checked(value, is_used && position >= positions, wrong_rotation.code(),
                 {b, position, positions});
}

Int checked_plan(const Int &value, const Int &b, const Int &queries, const Int &keys,
                 const Int &planned_queries, const Int &planned_keys) {
  return checked(value, queries != planned_queries || keys != planned_keys, stale_plan.code(),
                 {b, queries, keys, planned_queries, planned_keys});
}

} // namespace kiln::kernels
