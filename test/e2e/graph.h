#pragma once

#include "harness.h"

#include <dlfcn.h>

namespace kiln::test {

/// Launches that are captured in a CUDA graph. The emulator has none, and runs them again instead.
class Graph {
public:
  explicit Graph(const std::function<void(Stream)> &launches) : launches_(launches) {
    if (device().is_emulator())
      return;
    constexpr unsigned non_blocking = 1;
    constexpr int global_mode = 0;
    void *context = nullptr, *graph = nullptr;
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxPushCurrent_v2", context);
    cuda("cuStreamCreate", &stream_, non_blocking);
    cuda("cuStreamBeginCapture_v2", stream_, global_mode);
    launches(stream_);
    cuda("cuStreamEndCapture", stream_, &graph);
    cuda("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
    cuda("cuGraphDestroy", graph);
  }
  Graph(const Graph &) = delete;
  ~Graph() {
    if (!executable_)
      return;
    void *context = nullptr;
    cuda("cuGraphExecDestroy", executable_);
    cuda("cuStreamDestroy_v2", stream_);
    cuda("cuCtxPopCurrent_v2", &context);
  }

  /// Runs after the work of the default stream, and waits.
  void replay() const {
    if (!executable_)
      return launches_(nullptr);
    device().synchronize();
    cuda("cuGraphLaunch", executable_, stream_);
    device().synchronize(stream_);
  }

private:
  /// Calls a function of the CUDA driver, which must succeed.
  template <class... Arguments>
  static void cuda(const char *name, Arguments... arguments) {
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    auto *function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    EXPECT_EQ(function ? function(arguments...) : -1, 0) << name;
  }

  std::function<void(Stream)> launches_;
  void *stream_ = nullptr, *executable_ = nullptr;
};

} // namespace kiln::test
