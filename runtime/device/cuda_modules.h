#pragma once

#include "runtime/device/cuda_lanes.h"

namespace kiln::runtime {

/// The code that one context has loaded. A module stays while any of its functions does, or any
/// graph that launches one. The next load then unloads it: both wait for the GPU, so this adds no
/// wait, and the context is known to be alive.
class CudaModules {
public:
  CudaModules(cuda::Context context, CudaLanes &lanes) : context_(context), lanes_(lanes) {}

  std::shared_ptr<Module> load(std::string_view image);

private:
  class LoadedModule;
  class LoadedFunction;

  void unload_unused();

  cuda::Context context_;
  CudaLanes &lanes_;
  std::mutex mutex_; ///< Guards `unused_`, and is never held over a call to the driver.
  std::vector<cuda::Module> unused_;
};

} // namespace kiln::runtime
