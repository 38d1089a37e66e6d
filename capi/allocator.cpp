#include "capi/boundary.h"

#include <kiln/allocator.h>
#include <kiln/memory.h>

namespace kiln::c_api {
namespace {

class CAllocator final : public Allocator {
public:
  explicit CAllocator(const kiln_allocator &hooks) : hooks_(hooks) {
    not_null(hooks.allocate, "allocate");
    not_null(hooks.free, "free");
  }

  void *allocate(const MemoryBlock &block) override {
    kiln_memory_block request = in_c(nullptr, block);
    hooks_.allocate(hooks_.context, &request);
    return request.memory;
  }
  void free(void *memory, const MemoryBlock &block) noexcept override {
    const kiln_memory_block freed = in_c(memory, block);
    hooks_.free(hooks_.context, &freed);
  }
  void reclaim() noexcept override {
    if (hooks_.reclaim)
      hooks_.reclaim(hooks_.context);
  }
  bool follows_captures() const override { return hooks_.follows_captures != 0; }
  bool frees_on_host() const override { return hooks_.frees_on_host != 0; }

private:
  static kiln_memory_block in_c(void *memory, const MemoryBlock &block) {
    return {memory, block.bytes, block.stream, block.device, block.is_lasting};
  }

  kiln_allocator hooks_;
};

} // namespace
} // namespace kiln::c_api

using namespace kiln::c_api;

kiln_status kiln_set_allocator(const kiln_allocator *allocator) {
  return guarded([&] {
    kiln::set_allocator(allocator ? std::make_shared<CAllocator>(sized(allocator, "allocator"))
                                  : nullptr);
  });
}

kiln_status kiln_release_memory() { return guarded(kiln::release_memory); }
