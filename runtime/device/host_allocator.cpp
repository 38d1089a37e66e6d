#include "runtime/device/host_allocator.h"

#include "support/fork.h"

namespace kiln {
namespace {

struct ChosenAllocator {
  Mutex mutex;
  std::shared_ptr<Allocator> allocator;
};

ChosenAllocator &chosen_allocator() {
  static auto &chosen = *new ChosenAllocator;
  return chosen;
}

} // namespace

void set_allocator(std::shared_ptr<Allocator> allocator) {
  const std::scoped_lock lock(chosen_allocator().mutex);
  chosen_allocator().allocator.swap(allocator);
}

std::shared_ptr<Allocator> runtime::host_allocator() {
  const std::scoped_lock lock(chosen_allocator().mutex);
  return chosen_allocator().allocator;
}

} // namespace kiln
