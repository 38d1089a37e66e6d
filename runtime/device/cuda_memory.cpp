#include "runtime/device/cuda_memory.h"

#include "runtime/device/cuda_driver.h"
#include "support/fork.h"

#include <bit>
#include <optional>

namespace kiln::runtime {
namespace {

/// A call that needs more than this takes the GPU longer than an allocator takes the host.
constexpr size_t room_bytes = size_t{1} << 20;
/// The most streams that keep a Room. The default stream gets one even past this.
constexpr size_t most_stream_rooms = 4;

struct ChosenAllocator {
  Mutex mutex;
  std::shared_ptr<Allocator> allocator;
};

ChosenAllocator &chosen_allocator() {
  static auto &chosen = *new ChosenAllocator;
  return chosen;
}

/// What `set_allocator` was last given.
std::shared_ptr<Allocator> host_allocator() {
  const std::scoped_lock lock(chosen_allocator().mutex);
  return chosen_allocator().allocator;
}

Loan borrow_from_rooms(Lane &lane, size_t bytes) {
  const std::scoped_lock lock(lane.mutex);
  for (const std::shared_ptr<Room> &room : lane.rooms)
    if (Loan loan = room->lend(bytes))
      return loan;
  return {};
}

} // namespace

bool cuda::reclaim_from_host() {
  const std::shared_ptr<Allocator> allocator = host_allocator();
  if (allocator)
    allocator->reclaim();
  return allocator != nullptr;
}

Scratch CudaMemory::scratch(StreamHandle stream) {
  std::shared_ptr<Lane> lane = lane_of(stream);
  Loan fresh; // Outlives the lock, in case another thread was quicker.
  std::unique_lock turn(lane->turn);
  if (!lane->scratch) {
    turn.unlock();
    fresh = take_scratch();
    turn.lock();
    if (!lane->scratch)
      lane->scratch = std::move(fresh);
  }
  return {lane->scratch.get(), std::move(lane), std::move(turn)};
}

// A graph's counters too are zeroed only here. Captured, the zeroing would delay every replay.
Loan CudaMemory::take_scratch() {
  cuda::ContextScope scope(context_);
  const std::shared_ptr<CudaSupplier> from = supplier();
  std::unique_lock lock(mutex_);
  for (const std::shared_ptr<ScratchSlab> &slab : slabs_)
    if (Loan loan = slab->lend())
      return loan;
  lock.unlock();
  auto slab = std::make_shared<ScratchSlab>(from->lend_lasting(ScratchSlab::bytes, true));
  lock.lock();
  return slabs_.emplace_back(std::move(slab))->lend();
}

Loan CudaMemory::borrow(size_t bytes, StreamHandle stream) {
  std::optional<cuda::ContextScope> scope;
  if (stream)
    scope.emplace(context_);
  std::shared_ptr<Lane> lane = lanes_.find_unless_captured(stream);
  if (!lane) {
    if (const std::shared_ptr<CudaSupplier> from = supplier(); from->allocator().follows_captures())
      return from->lend(bytes, stream);
    lane = lanes_.find(stream);
  }
  if (Loan loan = borrow_from_rooms(*lane, bytes))
    return loan;
  if (!scope)
    scope.emplace(context_);
  const std::shared_ptr<CudaSupplier> from = supplier();
  const bool gets_room = lane->is_captured || (bytes <= room_bytes && may_have_room(*lane, stream));
  if (!gets_room)
    return from->lend(bytes, stream);

  auto room = std::make_shared<Room>(
      from->lend_lasting(lane->is_captured ? std::bit_ceil(bytes) : room_bytes));
  Loan loan = room->lend(bytes);
  const std::scoped_lock lock(mutex_, lane->mutex);
  if (!lane->is_captured)
    stream_rooms_.push_back(room);
  lane->rooms.push_back(std::move(room));
  return loan;
}

bool CudaMemory::may_have_room(Lane &lane, StreamHandle stream) {
  const std::scoped_lock lock(mutex_, lane.mutex);
  std::erase_if(stream_rooms_, [](const std::weak_ptr<Room> &room) { return room.expired(); });
  return lane.rooms.empty() && (!stream || stream_rooms_.size() < most_stream_rooms);
}

std::shared_ptr<KeptMemory> CudaMemory::keep(size_t bytes, StreamHandle stream) {
  cuda::ContextScope scope(context_);
  return kept_.keep(*supplier(), bytes, stream);
}

void CudaMemory::release() {
  cuda::ContextScope scope(context_);
  Lanes idle = lanes_.take_idle();
  try {
    context_.synchronize();
  } catch (...) {
    lanes_.put_back(std::move(idle));
    throw;
  }
  idle.clear();
  collect();

  std::vector<std::shared_ptr<ScratchSlab>> unused;
  std::unique_lock lock(mutex_);
  for (std::shared_ptr<ScratchSlab> &slab : slabs_)
    if (slab.use_count() == 1)
      unused.push_back(std::move(slab));
  std::erase(slabs_, nullptr);
  lock.unlock();
  unused.clear();

  context_.synchronize(); // A pool gives back only what the host has seen to be free.
  pool_->reclaim();
}

std::shared_ptr<Lane> CudaMemory::lane_of(StreamHandle stream) {
  if (!stream)
    return lanes_.find(stream);
  cuda::ContextScope scope(context_);
  return lanes_.find(stream);
}

void CudaMemory::collect() {
  lanes_.drop_finished();
  kept_.collect();
}

std::shared_ptr<CudaSupplier> CudaMemory::supplier() {
  collect();
  std::shared_ptr<Allocator> allocator = host_allocator();
  if (!allocator)
    allocator = pool_;
  std::shared_ptr<CudaSupplier> replaced; // May own the host's allocator, so it outlives the lock.
  const std::scoped_lock lock(mutex_);
  if (!supplier_ || &supplier_->allocator() != allocator.get())
    replaced = std::exchange(supplier_, std::make_shared<CudaSupplier>(context_, allocator));
  return supplier_;
}

} // namespace kiln::runtime

void kiln::set_allocator(std::shared_ptr<Allocator> allocator) {
  const std::scoped_lock lock(runtime::chosen_allocator().mutex);
  runtime::chosen_allocator().allocator.swap(allocator);
}
