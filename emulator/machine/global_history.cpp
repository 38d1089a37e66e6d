#include "emulator/machine/global_history.h"

namespace kiln::emulator {
namespace {

bool writes(const Access &access) { return access.kind != Access::Kind::read; }

bool is_of_one_warp(const GlobalAccess &a, const GlobalAccess &b) {
  return a.reach.cluster == b.reach.cluster && a.shares_warp_with(b);
}

/// Whether both are the same use of the same bytes, by the same warp or queue.
bool is_repeated_by(const GlobalAccess &earlier, const GlobalAccess &access) {
  return earlier.first == access.first && earlier.bytes == access.bytes &&
         earlier.kind == access.kind && earlier.reach == access.reach &&
         earlier.non_coherent == access.non_coherent;
}

std::string_view missing_step(const GlobalAccess &earlier, const GlobalAccess &access) {
  if (is_of_one_warp(earlier, access))
    return " by another lane of the warp; bar.warp.sync would order them";
  if (earlier.reach.scope != Scope::none && access.reach.scope != Scope::none)
    return "; the scope of one leaves out the other";
  if (earlier.async_proxy && writes(earlier))
    return "; a cp.async.bulk.wait_group without .read, or what passes it on, is missing";
  if (earlier.reach.distance_to(access.reach) != Scope::block)
    return " by another block; a release, an acquire, or a barrier next to one, is missing";
  return "; a wait or a barrier is missing";
}

} // namespace

GlobalHistory::GlobalHistory(std::span<const runtime::MemoryRegion> regions) : regions_(regions) {
  for (const runtime::MemoryRegion &region : regions)
    if (region.writable && !region.is_discarded)
      watched_.push_back(
          {.begin = reinterpret_cast<uintptr_t>(region.begin), .bytes = region.bytes});
}

void GlobalHistory::record(uint64_t address, uint32_t size, GlobalAccess access, const Clock &view,
                           Circumstances circumstances) {
  access.bytes = Access::byte_mask(address, size);
  const uint64_t page = address / page_bytes;
  Shard &shard = shards_[page % shards_.size()];
  const std::scoped_lock lock(shard.mutex);
  std::vector<GlobalAccess> &history =
      shard.pages[page][address % page_bytes / Access::chunk_bytes];

  const bool overwrites = writes(access) && access.reach.scope == Scope::none;
  const bool may_join = !overwrites || circumstances.changes_nothing;
  bool recorded = false, forgot = false;
  for (GlobalAccess &earlier : history) {
    if ((earlier.bytes & access.bytes) == 0)
      continue;
    const bool repeats = is_repeated_by(earlier, access);
    if (repeats && may_join && earlier.joins(access)) {
      earlier.lanes |= access.lanes;
      recorded = true;
      continue;
    }
    const bool are_strong = earlier.reach.meets(access.reach);
    if ((writes(earlier) || writes(access)) && !are_strong)
      check_order(earlier, access, view, address);

    // Whatever follows this access follows these too, so they can be forgotten.
    if (overwrites || (circumstances.observes && are_strong && writes(earlier)))
      earlier.bytes &= ~access.bytes;
    else if (repeats)
      earlier.lanes &= ~access.lanes;
    forgot |= earlier.bytes == 0 || earlier.lanes == 0;
  }
  if (forgot)
    std::erase_if(history, [](const Access &old) { return old.bytes == 0 || old.lanes == 0; });
  if (!recorded)
    history.push_back(access);
}

void GlobalHistory::check_order(const GlobalAccess &earlier, const GlobalAccess &access,
                                const Clock &view, uint64_t address) const {
  if (earlier.non_coherent || access.non_coherent)
    report("stale read", earlier, access, address,
           concat("meets an earlier ", earlier.describe(),
                  ", but ld.global.nc may read only what the launch never writes"));

  // A thread's own accesses are in program order. Any other lanes of its store had the same value.
  const Lanes own = is_of_one_warp(earlier, access) ? earlier.lanes & access.lanes : 0;
  if (own == access.lanes && !writes(access))
    return;
  const Clock &far_view = view.launch().of(earlier.reach.cluster);
  const bool is_near = earlier.reach.cluster == access.reach.cluster;
  if (!earlier.seen_by(is_near ? view : far_view, writes(access) ? own : 0))
    report("global-memory race", earlier, access, address,
           concat("is not ordered after an earlier ", earlier.describe(),
                  missing_step(earlier, access)));

  const bool shares_proxy =
      earlier.async_proxy && earlier.reach.distance_to(access.reach) == Scope::block;
  if (access.async_proxy && writes(earlier) && !shares_proxy && !earlier.fenced_in(far_view))
    report("missing proxy fence", earlier, access, address,
           concat("follows ", earlier.async_proxy ? "another block's" : "an ordinary",
                  " write with no fence.proxy.async.global in between"));
}

void GlobalHistory::report(std::string_view kind, const GlobalAccess &earlier,
                           const GlobalAccess &access, uint64_t address,
                           std::string_view problem) const {
  const uint64_t first_byte =
      address - address % Access::chunk_bytes + first_of(earlier.bytes & access.bytes);
  const auto offset_in = [&](const runtime::MemoryRegion &region) {
    return first_byte - reinterpret_cast<uintptr_t>(region.begin);
  };
  const runtime::MemoryRegion &tensor =
      *std::ranges::find_if(regions_, [&](const runtime::MemoryRegion &region) {
        return region.writable && offset_in(region) < region.bytes;
      });
  throw Fault(kind, "this ", access.describe(), " of `", tensor.name, "` at offset ",
              offset_in(tensor), " ", problem)
      .after(earlier.site, earlier.reach.cluster);
}

} // namespace kiln::emulator
