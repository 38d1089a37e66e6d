#include "emulator/machine/shared_memory.h"

#include "emulator/machine/poison.h"

#include <cstring>

namespace kiln::emulator {
namespace {

using Kind = Access::Kind;

bool overwrites(Kind kind) { return kind == Kind::write || kind == Kind::mbarrier; }

[[noreturn]] void report_race(const Access &earlier, const Access &access, const Clock &view,
                              uint32_t offset) {
  Site site = earlier.site;
  for (const int warp : Each(earlier.by_warps ? earlier.lanes : 0))
    if (!earlier.seen_by(view, ~only(warp)))
      site.warp = earlier.site.warp + warp;
  const bool between_lanes = earlier.shares_warp_with(access);
  throw Fault("shared-memory race", "this ", access.describe(), " of address ", Hex{offset},
              " is not ordered after an earlier ", earlier.describe(),
              between_lanes ? " by another lane of the warp; bar.warp.sync would order them"
                            : "; a wait, a release or a barrier is missing")
      .after(site);
}

void check_order(const Access &earlier, const Access &access, const Clock &view, uint32_t offset) {
  if (earlier.kind == Kind::mbarrier && access.kind != Kind::mbarrier)
    throw Fault("mbarrier misuse", "this ", access.describe(), " of address ", Hex{offset},
                " touches a live mbarrier")
        .after(earlier.site);

  // A thread's own accesses are in program order, but a queue's are not.
  const bool own = earlier.shares_warp_with(access) && (earlier.lanes & access.lanes) != 0;
  if (own && access.kind == Kind::read)
    return; // Any other lanes stored the same value.
  if (!earlier.seen_by(view, own ? access.lanes : 0))
    report_race(earlier, access, view, offset);

  if (access.async_proxy && !earlier.async_proxy && earlier.kind != Kind::read &&
      !earlier.fenced_in(view))
    throw Fault("missing proxy fence", "this ", access.describe(), " of shared address ",
                Hex{offset}, " follows an ordinary write with no fence.proxy.async in between")
        .after(earlier.site);
}

// This and `record_shared_use` forget the earlier accesses that a new one covers, since whatever
// follows the new one follows those too.

void record_write(std::vector<Access> &history, const Access &access, const Clock &view,
                  uint32_t offset, bool changes_nothing) {
  bool recorded = false;
  for (Access &earlier : history) {
    if (changes_nothing && earlier.joins(access)) {
      earlier.lanes |= access.lanes;
      recorded = true;
    } else if ((earlier.bytes & access.bytes) != 0) {
      check_order(earlier, access, view, offset);
      earlier.bytes &= ~access.bytes;
    }
  }
  std::erase_if(history, [](const Access &earlier) { return earlier.bytes == 0; });
  if (!recorded)
    history.push_back(access);
}

/// A read or an atomic, which conflicts with none of its own kind.
void record_shared_use(std::vector<Access> &history, const Access &access, const Clock &view,
                       uint32_t offset) {
  bool recorded = false;
  Access *spare = nullptr; // Left with no lanes, which makes a record inert.
  for (Access &earlier : history) {
    if (earlier.kind != access.kind) {
      if ((earlier.bytes & access.bytes) != 0)
        check_order(earlier, access, view, offset);
    } else if (earlier.first == access.first && earlier.bytes == access.bytes) {
      if (earlier.joins(access)) {
        earlier.lanes |= access.lanes;
        recorded = true;
      } else {
        earlier.lanes &= ~access.lanes;
        spare = earlier.lanes == 0 ? &earlier : spare;
      }
    }
  }
  if (!recorded)
    (spare ? *spare : history.emplace_back()) = access;
}

} // namespace

SharedMemory::SharedMemory(uint32_t end)
    : data_(end), history_((end + chunk_bytes - 1) / chunk_bytes) {
  poison(data_);
}

std::byte *SharedMemory::touch(uint32_t offset, uint32_t size, Access access, const Clock &view,
                               const std::byte *value) {
  if (offset < reserved_bytes || uint64_t{offset} + size > data_.size())
    throw Fault("out-of-bounds access", size, " bytes at shared address ", Hex{offset},
                " are outside the block's ", Hex{reserved_bytes}, " to ", Hex{data_.size()});
  access.bytes = Access::byte_mask(offset, size);
  std::vector<Access> &history = history_[offset / chunk_bytes];
  if (overwrites(access.kind))
    record_write(history, access, view, offset,
                 value != nullptr && std::memcmp(value, data(offset), size) == 0);
  else
    record_shared_use(history, access, view, offset);
  return data(offset);
}

std::byte *SharedMemory::land(uint32_t offset, Time time) {
  for (Access &access : history_[offset / chunk_bytes])
    if (access.time == Access::in_flight)
      access.time = time;
  return data(offset);
}

void SharedMemory::release_mbarrier(uint32_t offset) {
  for (Access &access : history_[offset / chunk_bytes])
    if (access.kind == Kind::mbarrier && (access.bytes & Access::byte_mask(offset, 1)) != 0)
      access.kind = Kind::write;
}

} // namespace kiln::emulator
