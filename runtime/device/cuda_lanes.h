#pragma once

#include "runtime/device/blocks.h"
#include "runtime/device/cuda_api.h"
#include "support/device.h"

#include <map>
#include <set>
#include <utility>
#include <vector>

namespace kiln::runtime {

/// Work that runs in order, and the memory that it shares. It is a stream's, or else the part of a
/// graph that was captured on one stream, since a graph may be replayed on any.
struct Lane {
  cuda::Id stream_id = 0; ///< Unless it is captured. Handles are reused, and ids are not.
  bool is_captured = false;

  std::mutex turn; ///< Held while launching. Guards `scratch`.
  Loan scratch;

  std::mutex mutex; ///< Guards the rest.
  std::vector<std::shared_ptr<Room>> rooms;
  std::set<std::shared_ptr<Module>> modules;
  std::set<std::shared_ptr<KeptMemory>> kept;
};

using Lanes = std::vector<std::shared_ptr<Lane>>;

/// The lanes of one context.
class CudaLanes {
public:
  /// The context must be current, unless it is the default stream, which asks the driver nothing.
  std::shared_ptr<Lane> find(StreamHandle stream);
  /// Null if the stream is capturing. A graph that has a lane must be watched for its end, which
  /// costs each replay 2 us, so it gets one only when it needs one.
  std::shared_ptr<Lane> find_unless_captured(StreamHandle stream);
  /// If the stream is capturing, keeps the module loaded for at least as long as the graph exists.
  void keep_for_graph(StreamHandle stream, const std::shared_ptr<Module> &module);

  /// Destroys the lanes whose graphs are gone.
  void drop_finished();
  /// Takes the lanes of streams that no thread is using. Their work may still be queued, so they
  /// are put back if that cannot be waited for.
  Lanes take_idle();
  void put_back(Lanes idle);

private:
  using CaptureKey = std::pair<uint64_t, StreamHandle>;
  struct Capture {
    CudaLanes *owner;
    CaptureKey key;
    std::shared_ptr<Lane> lane;
  };

  std::shared_ptr<Lane> watch(cuda::Graph graph, CaptureKey key);
  static void on_graph_destroyed(void *capture);

  std::mutex mutex_; ///< Guards the rest, and is never held over a call to the driver.
  std::map<cuda::Id, std::shared_ptr<Lane>> streams_;
  std::map<CaptureKey, Capture> captures_;
  std::set<std::shared_ptr<Module>> lasting_modules_; ///< Those of graphs that have no lane.
  Lanes finished_;
  Lanes idle_; ///< Those that were put back.
};

} // namespace kiln::runtime
