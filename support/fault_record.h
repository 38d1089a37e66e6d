#pragma once

// Where kernels report what only a device can see.

#include <array>
#include <atomic>
#include <cstdint>

namespace kiln::runtime {

/// Host memory that one device's kernels may write. It is zero at first, and lasts as long as the
/// process, even once its device is gone.
struct alignas(64) FaultRecord {
  std::array<uint64_t, 8> words{};
  /// What kernels take for `words`. It is their own address, except under some hypervisors.
  void *device_address = words.data();
};

/// A record in plain memory.
FaultRecord &make_host_fault_record();
/// A record at the start of a page of its own, for a driver to pin. A forked child has none of
/// these.
FaultRecord &make_pinnable_fault_record();

namespace fault_list {
struct Link {
  FaultRecord *record;
  bool survives_fork;
  Link *next;
};
inline std::atomic<Link *> first = nullptr;
} // namespace fault_list

/// Visits every record made so far. It takes no lock, allocates nothing and calls no driver.
template <class Visit>
void for_each_fault_record(const Visit &visit) {
  for (auto *link = fault_list::first.load(std::memory_order_acquire); link; link = link->next)
    visit(*link->record);
}

} // namespace kiln::runtime
