#include "runtime/device/cuda_scratch.h"

#include "runtime/device/cuda_driver.h"

#include <kiln/error.h>

#include <bit>

namespace kiln::runtime {

Scratch CudaScratch::take(size_t bytes, StreamHandle stream) {
  return take_from(lane_of(stream), bytes, stream);
}

Scratch CudaScratch::take_from(Lane &lane, size_t bytes, StreamHandle stream) {
  std::unique_lock turn(lane.turn);
  if (lane.blocks.empty() || lane.blocks.back().bytes < bytes) {
    Block block = spare_or_new(std::bit_ceil(bytes));
    if (lane.is_captured)
      zero_at_once(block);
    else
      device_.zero(block.memory, Scratch::zeroed_bytes, stream);
    lane.blocks.push_back(block);
  }
  return {.memory = lane.blocks.back().memory, .turn = std::move(turn)};
}

// Kernels leave their counters at zero. Captured, the zeroing would delay every replay.
void CudaScratch::zero_at_once(const Block &block) {
  cuda::OutsideCapture outside;
  std::call_once(has_own_stream_,
                 [&] { KILN_CUDA(cuStreamCreate, &own_stream_, cuda::stream_non_blocking); });
  device_.zero(block.memory, Scratch::zeroed_bytes, own_stream_);
  KILN_CUDA(cuStreamSynchronize, own_stream_);
}

std::byte *CudaScratch::lend_to_capture(size_t bytes, StreamHandle stream) {
  Capture *capture = capture_of(stream);
  if (!capture)
    return nullptr;
  std::unique_lock lock(mutex_);
  for (Block &block : capture->lendable)
    if (block.bytes >= bytes && !std::exchange(block.is_lent, true))
      return block.memory;
  lock.unlock();
  Block block = spare_or_new(std::bit_ceil(bytes));
  block.is_lent = true;
  lock.lock();
  return capture->lendable.emplace_back(block).memory;
}

void CudaScratch::take_back(std::byte *memory) noexcept {
  std::lock_guard lock(mutex_);
  for (auto &[key, capture] : captures_)
    for (Block &block : capture.lendable)
      if (block.memory == memory)
        block.is_lent = false;
}

void CudaScratch::share_with_capture(const std::shared_ptr<Module> &module, StreamHandle stream) {
  if (Capture *capture = capture_of(stream)) {
    std::lock_guard lock(mutex_);
    capture->modules.insert(module);
  }
}

CudaScratch::Lane &CudaScratch::lane_of(StreamHandle stream) {
  if (Capture *capture = capture_of(stream))
    return capture->lane;
  // Handles are reused and ids are not. A capturing stream may not be asked for its id.
  cuda::Id id = 0;
  KILN_CUDA(cuStreamGetId, stream, &id);
  return streams_.get(id, [] { return std::make_unique<Lane>(); });
}

CudaScratch::Capture *CudaScratch::capture_of(StreamHandle stream) {
  int status = cuda::capture_none;
  uint64_t capture_id = 0;
  cuda::Graph graph = nullptr;
  KILN_CUDA(cuStreamGetCaptureInfo, stream, &status, &capture_id, &graph, nullptr, nullptr);
  if (status == cuda::capture_none)
    return nullptr;
  if (status != cuda::capture_active)
    throw Error(ErrorKind::device,
                "an earlier error has invalidated this stream's graph capture; end the capture");

  const CaptureKey key{capture_id, stream};
  std::unique_lock lock(mutex_);
  auto [entry, is_new] = captures_.try_emplace(key);
  Capture &capture = entry->second;
  if (is_new) {
    capture.owner = this;
    capture.key = key;
    capture.lane.is_captured = true;
    lock.unlock();
    cuda::UserObject object = nullptr;
    KILN_CUDA(cuUserObjectCreate, &object, &capture, on_graph_destroyed, 1,
              cuda::user_object_no_sync);
    KILN_CUDA(cuGraphRetainUserObject, graph, object, 1, cuda::user_object_move);
  }
  return &capture;
}

// The driver calls this, on a thread that may make no CUDA call, once the graph, its copies and
// its executables are destroyed and have finished running.
void CudaScratch::on_graph_destroyed(void *data) {
  auto &capture = *static_cast<Capture *>(data);
  CudaScratch &self = *capture.owner;
  std::lock_guard lock(self.mutex_);
  for (const std::vector<Block> *blocks : {&capture.lane.blocks, &capture.lendable})
    for (const Block &block : *blocks)
      self.spare_.emplace(block.bytes, block.memory);
  self.captures_.erase(self.captures_.find(capture.key));
}

CudaScratch::Block CudaScratch::spare_or_new(size_t bytes) {
  std::unique_lock lock(mutex_);
  if (auto spare = spare_.extract(bytes))
    return {spare.mapped(), bytes};
  lock.unlock();
  return {static_cast<std::byte *>(device_.allocate(bytes)), bytes};
}

} // namespace kiln::runtime
