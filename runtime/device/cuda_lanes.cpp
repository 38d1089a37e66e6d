#include "runtime/device/cuda_lanes.h"

#include "runtime/device/cuda_driver.h"

#include <kiln/error.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>

namespace kiln::runtime {
namespace {

/// So many modules may stay loaded for good, to spare their graphs the cost of being watched.
constexpr size_t most_lasting_modules = 64;

struct CaptureInfo {
  cuda::Graph graph = nullptr;
  uint64_t id = 0;
};

std::optional<CaptureInfo> find_capture(StreamHandle stream) {
  int status = cuda::capture_none;
  CaptureInfo info;
  if (stream) // The default stream cannot be captured.
    KILN_CUDA(cuStreamGetCaptureInfo, stream, &status, &info.id, &info.graph, nullptr, nullptr);
  if (status == cuda::capture_none)
    return std::nullopt;
  if (status != cuda::capture_active)
    throw Error(ErrorKind::device,
                "an earlier error has invalidated this stream's graph capture; end the capture");
  return info;
}

} // namespace

std::shared_ptr<Lane> CudaLanes::find(StreamHandle stream) {
  if (std::shared_ptr<Lane> lane = find_unless_captured(stream))
    return lane;
  const CaptureInfo capture = find_capture(stream).value();
  return watch(capture.graph, {capture.id, stream});
}

std::shared_ptr<Lane> CudaLanes::find_unless_captured(StreamHandle stream) {
  if (find_capture(stream))
    return nullptr;
  cuda::Id id = std::numeric_limits<cuda::Id>::max();
  if (stream)
    KILN_CUDA(cuStreamGetId, stream, &id);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Lane> &lane = streams_[id];
  if (!lane) {
    lane = std::make_shared<Lane>();
    lane->stream_id = id;
  }
  return lane;
}

void CudaLanes::keep_for_graph(StreamHandle stream, const std::shared_ptr<Module> &module) {
  const std::optional<CaptureInfo> capture = find_capture(stream);
  if (!capture)
    return;
  const CaptureKey key{capture->id, stream};
  {
    const std::scoped_lock lock(mutex_);
    if (!captures_.contains(key) && lasting_modules_.size() < most_lasting_modules)
      lasting_modules_.insert(module);
    if (lasting_modules_.contains(module))
      return;
  }
  const std::shared_ptr<Lane> lane = watch(capture->graph, key);
  const std::scoped_lock lock(lane->mutex);
  lane->modules.insert(module);
}

std::shared_ptr<Lane> CudaLanes::watch(cuda::Graph graph, CaptureKey key) {
  std::unique_lock lock(mutex_);
  auto [entry, is_new] = captures_.try_emplace(key);
  Capture &capture = entry->second;
  if (is_new) {
    capture = {this, key, std::make_shared<Lane>()};
    capture.lane->is_captured = true;
    lock.unlock();
    cuda::UserObject object = nullptr;
    KILN_CUDA(cuUserObjectCreate, &object, &capture, on_graph_destroyed, 1,
              cuda::user_object_no_sync);
    KILN_CUDA(cuGraphRetainUserObject, graph, object, 1, cuda::user_object_move);
  }
  return capture.lane;
}

// The driver calls this once the graph, its copies and its executables are destroyed and have
// finished running. Its thread may make no CUDA call, so the memory waits for a later call of Kiln.
void CudaLanes::on_graph_destroyed(void *data) {
  auto &capture = *static_cast<Capture *>(data);
  {
    const std::scoped_lock lock(capture.lane->mutex);
    capture.lane->modules.clear();
  }
  CudaLanes &self = *capture.owner;
  const std::scoped_lock lock(self.mutex_);
  self.finished_.push_back(std::move(capture.lane));
  self.captures_.erase(self.captures_.find(capture.key));
}

void CudaLanes::drop_finished() {
  Lanes finished; // Destroyed after the lock is.
  const std::scoped_lock lock(mutex_);
  finished.swap(finished_);
}

Lanes CudaLanes::take_idle() {
  const auto is_unshared = [](const auto &pointer) { return pointer.use_count() == 1; };
  const std::scoped_lock lock(mutex_);
  Lanes idle = std::exchange(idle_, {});
  for (auto &[id, lane] : streams_)
    if (is_unshared(lane) && std::ranges::all_of(lane->rooms, is_unshared))
      idle.push_back(std::move(lane));
  std::erase_if(streams_, [](const auto &entry) { return !entry.second; });
  return idle;
}

void CudaLanes::put_back(Lanes idle) {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(idle, std::back_inserter(idle_));
}

} // namespace kiln::runtime
