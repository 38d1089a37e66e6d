#include "runtime/device/cuda_modules.h"

#include "runtime/device/cuda_driver.h"
#include "support/message.h"

#include <kiln/error.h>

namespace kiln::runtime {

/// Graphs have had an edge for a kernel that starts early only since CUDA 12.3.
static bool can_capture_early_starts() {
  static const bool can = cuda::driver_version() >= 12030;
  return can;
}

/// A module may fit where its first launch, for which the driver allocates more, does not.
static void leave_room_for_launches() {
  constexpr size_t room = size_t{32} << 20;
  size_t free = 0, total = 0;
  KILN_CUDA(cuMemGetInfo, &free, &total);
  if (free < room)
    cuda::reclaim_from_host();
}

class CudaModules::LoadedFunction final : public Function {
public:
  LoadedFunction(CudaModules &all, std::shared_ptr<Module> module, cuda::Function function)
      : all_(all), module_(std::move(module)), function_(function) {}

  void launch(const Launch &launch) override {
    cuda::LaunchAttribute attributes[2];
    unsigned count = 0;
    if (launch.cluster > 1)
      attributes[count++] = {cuda::launch_cluster, {launch.cluster, 1, 1}};
    if (launch.starts_early && can_capture_early_starts())
      attributes[count++] = {cuda::launch_early, {1}};
    cuda::LaunchConfig config{.blocks = {launch.blocks[0], launch.blocks[1], launch.blocks[2]},
                              .threads = {launch.threads, 1, 1},
                              .shared_bytes = launch.shared_bytes,
                              .stream = launch.stream,
                              .attributes = attributes,
                              .attribute_count = count};
    cuda::ContextScope scope(all_.context_);
    all_.lanes_.keep_for_graph(launch.stream, module_);
    KILN_CUDA(cuLaunchKernelEx, &config, function_, const_cast<void **>(launch.arguments.data()),
              nullptr);
  }

private:
  CudaModules &all_;
  std::shared_ptr<Module> module_;
  cuda::Function function_;
};

class CudaModules::LoadedModule final : public Module,
                                        public std::enable_shared_from_this<LoadedModule> {
public:
  LoadedModule(CudaModules &all, cuda::Module module) : all_(all), module_(module) {}

  // This may run on a thread of the driver's, which may make no CUDA call.
  ~LoadedModule() override {
    std::lock_guard lock(all_.mutex_);
    all_.unused_.push_back(module_);
  }

  std::unique_ptr<Function> function(std::string_view name, uint32_t shared_bytes) override {
    cuda::ContextScope scope(all_.context_);
    cuda::OutsideCapture outside;
    cuda::Function function = nullptr;
    KILN_CUDA(cuModuleGetFunction, &function, module_, std::string(name).c_str());
    KILN_CUDA(cuFuncSetAttribute, function, cuda::function_shared_bytes,
              static_cast<int>(shared_bytes));
    return std::make_unique<LoadedFunction>(all_, shared_from_this(), function);
  }

private:
  CudaModules &all_;
  cuda::Module module_;
};

std::shared_ptr<Module> CudaModules::load(std::string_view image) {
  cuda::ContextScope scope(context_);
  cuda::OutsideCapture outside;
  unload_unused();
  leave_room_for_launches();
  std::string terminated(image);
  char log[4096] = {};
  int options[] = {cuda::jit_error_log, cuda::jit_error_log_bytes};
  void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
  cuda::Module module = nullptr;
  if (cuda::Result result =
          cuda::call_with_room(cuda::driver().cuModuleLoadDataEx, &module, terminated.c_str(),
                               std::size(options), options, values))
    throw Error(cuda::kind_of(result),
                concat(cuda::describe_failure("cuModuleLoadDataEx", result), '\n', log));
  return std::make_shared<LoadedModule>(*this, module);
}

void CudaModules::unload_unused() {
  std::unique_lock lock(mutex_);
  const std::vector<cuda::Module> unused = std::exchange(unused_, {});
  lock.unlock();
  for (cuda::Module module : unused)
    KILN_CUDA(cuModuleUnload, module);
}

} // namespace kiln::runtime
