#include "runtime/device/cuda_kept.h"

#include <algorithm>
#include <optional>

namespace kiln::runtime {
namespace {

bool has_passed(const cuda::OwnedEvent &event) {
  return cuda::loaded_driver()->cuEventQuery(event.get()) == cuda::success;
}

} // namespace

class CudaKept::Memory final : public KeptMemory, public std::enable_shared_from_this<Memory> {
public:
  /// `home` is the stream that it will be freed on, if that is one of the host's.
  Memory(CudaKept &all, Loan loan, std::optional<cuda::Id> home) : all_(all), home_(home) {
    block_.emplace_back(std::move(loan));
  }
  ~Memory() override { all_.retire(block_); }

  std::byte *data() const override { return block_.front().loan.get(); }

  void before_use(StreamHandle stream, Access access) override {
    cuda::ContextScope scope(all_.context_);
    const std::shared_ptr<Lane> lane = all_.lanes_.find(stream);
    if (lane->is_captured)
      return give_to_graph(*lane, access);
    const std::scoped_lock lock(mutex_);
    const auto own = uses().find(lane->stream_id);
    if (access == Access::read && own != uses().end() && own->second.follows_write)
      return;
    for (const auto &[id, use] : uses())
      if (id != lane->stream_id && (access == Access::write || id == writer_))
        KILN_CUDA(cuStreamWaitEvent, stream, use.event.get(), 0);
  }

  void after_use(StreamHandle stream, Access access) override {
    cuda::ContextScope scope(all_.context_);
    const std::shared_ptr<Lane> lane = all_.lanes_.find(stream);
    if (lane->is_captured)
      return;
    const cuda::Id id = lane->stream_id;
    const std::scoped_lock lock(mutex_);
    if (access == Access::write) {
      writer_ = id;
      for (auto &[other, use] : uses())
        use.follows_write = false;
    }
    if (!uses().contains(id))
      uses().emplace(id, Use{cuda::make_event(cuda::event_untimed), false, id == home_});
    Use &use = uses().at(id);
    use.follows_write = true;
    KILN_CUDA(cuEventRecord, use.event.get(), stream);
  }

private:
  std::map<cuda::Id, Use> &uses() { return block_.front().uses; }

  /// A graph cannot depend on work outside it, so the host waits for that, once.
  void give_to_graph(Lane &lane, Access access) {
    {
      const std::scoped_lock lock(lane.mutex);
      lane.kept.insert(shared_from_this());
    }
    cuda::OutsideCapture outside;
    const std::scoped_lock lock(mutex_);
    for (const auto &[id, use] : uses())
      if (access == Access::write || id == writer_)
        KILN_CUDA(cuEventSynchronize, use.event.get());
  }

  CudaKept &all_;
  std::optional<cuda::Id> home_;
  std::mutex mutex_;       ///< Guards the uses, and the writer.
  std::list<Block> block_; ///< One, in a list so that retiring it allocates nothing.
  std::optional<cuda::Id> writer_;
};

std::shared_ptr<KeptMemory> CudaKept::keep(CudaSupplier &supplier, size_t bytes,
                                           StreamHandle stream) {
  const std::shared_ptr<Lane> lane = lanes_.find(stream);
  // It may outlive the graph, and so cannot come from the graph's pool.
  if (lane->is_captured)
    return std::make_shared<Memory>(*this, supplier.lend_lasting(bytes), std::nullopt);
  Loan loan = supplier.lend(bytes, stream);
  if (supplier.allocator().frees_on_host())
    return std::make_shared<Memory>(*this, std::move(loan), lane->stream_id);
  loan.get_deleter().terms.stream = context_.own_stream();
  return std::make_shared<Memory>(*this, std::move(loan), std::nullopt);
}

void CudaKept::retire(std::list<Block> &block) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    retired_.splice(retired_.end(), block);
  }
  if (!context_.exists())
    return;
  cuda::ContextScope scope(context_);
  collect();
}

void CudaKept::collect() noexcept {
  const auto allows_freeing = [](const auto &entry) {
    return entry.second.precedes_freeing || has_passed(entry.second.event);
  };
  cuda::OutsideCapture outside;
  std::list<Block> unused; // Freed after the lock is.
  const std::scoped_lock lock(mutex_);
  for (auto next = retired_.begin(); next != retired_.end();)
    if (const auto block = next++; std::ranges::all_of(block->uses, allows_freeing))
      unused.splice(unused.end(), retired_, block);
}

} // namespace kiln::runtime
