#pragma once

#include "runtime/device/cuda_api.h"
#include "runtime/device/device.h"
#include "runtime/support/once_map.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

namespace kiln::runtime {

/// The scratch memory of one context.
///
/// Launches on a stream run in order, so they share one block, which only grows. A graph may be
/// replayed on any stream, so launches that are being captured get blocks of their own, and those
/// become spare when the graph is gone. No block goes back to the driver: that would synchronize.
class CudaScratch {
public:
  explicit CudaScratch(Device &device) : device_(device) {}

  /// The context must be current.
  Scratch take(size_t bytes, StreamHandle stream);
  /// A context has one default stream, which cannot be captured, so this asks the driver nothing.
  Scratch take_for_default_stream(size_t bytes) { return take_from(default_lane_, bytes, nullptr); }

  /// A block of the graph that `stream` is capturing, or null if it is not. Once it is taken back,
  /// later work in that capture may get it.
  std::byte *lend_to_capture(size_t bytes, StreamHandle stream);
  void take_back(std::byte *memory) noexcept;

  /// If `stream` is capturing a graph, that becomes an owner of `module`.
  void share_with_capture(const std::shared_ptr<Module> &module, StreamHandle stream);

private:
  struct Block {
    std::byte *memory = nullptr;
    size_t bytes = 0;
    bool is_lent = false;
  };
  /// Work that runs in order.
  struct Lane {
    std::mutex turn;
    /// The last is in use. Queued work may still use the others, which add up to less.
    std::vector<Block> blocks;
    bool is_captured = false;
  };
  /// A capture may fork into several streams, whose work is not ordered.
  using CaptureKey = std::pair<uint64_t, StreamHandle>;
  struct Capture {
    CudaScratch *owner;
    CaptureKey key;
    Lane lane;
    std::vector<Block> lendable;               ///< Guarded by `mutex_`.
    std::set<std::shared_ptr<Module>> modules; ///< Likewise.
  };

  Scratch take_from(Lane &lane, size_t bytes, StreamHandle stream);
  void zero_at_once(const Block &block);
  Lane &lane_of(StreamHandle stream);
  /// Null if the stream is not capturing.
  Capture *capture_of(StreamHandle stream);
  static void on_graph_destroyed(void *capture);
  Block spare_or_new(size_t bytes);

  Device &device_;
  Lane default_lane_;
  std::once_flag has_own_stream_;
  cuda::Stream own_stream_ = nullptr;
  OnceMap<cuda::Id, Lane> streams_;
  std::mutex mutex_; ///< Guards the next two, and is never held over a call to the driver.
  std::map<CaptureKey, Capture> captures_;
  std::multimap<size_t, std::byte *> spare_;
};

} // namespace kiln::runtime
