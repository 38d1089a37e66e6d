#include "support/fault_record.h"

#include <new>
#include <pthread.h>
#include <sys/mman.h>

namespace kiln::runtime {
namespace {

FaultRecord &list(FaultRecord *record, bool survives_fork) {
  auto *link = new fault_list::Link{record, survives_fork, fault_list::first};
  while (!fault_list::first.compare_exchange_weak(link->next, link)) {
  }
  return *record;
}

void unlist_the_parents_pages() {
  fault_list::Link *first = fault_list::first;
  for (fault_list::Link **place = &first; *place;)
    if ((*place)->survives_fork)
      place = &(*place)->next;
    else
      *place = (*place)->next;
  fault_list::first = first;
}

[[maybe_unused]] const int on_fork = pthread_atfork(nullptr, nullptr, unlist_the_parents_pages);

} // namespace

FaultRecord &make_host_fault_record() { return list(new FaultRecord, true); }

FaultRecord &make_pinnable_fault_record() {
  void *page = mmap(nullptr, sizeof(FaultRecord), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED)
    throw std::bad_alloc();
  // After a fork, a copy on write would part the host's page from the one that the GPU writes.
  madvise(page, sizeof(FaultRecord), MADV_DONTFORK);
  return list(new (page) FaultRecord, false);
}

} // namespace kiln::runtime
