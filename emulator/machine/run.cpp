#include "emulator/machine/run.h"

#include "emulator/machine/cluster.h"

#include <kiln/error.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <list>
#include <thread>

namespace kiln::emulator {
namespace {

void check(const Kernel &kernel, const runtime::Launch &launch) {
  const auto require = [&](bool holds, const auto &...problem) {
    if (!holds)
      throw Error(ErrorKind::device, concat("cannot launch ", kernel.name, ": ", problem...));
  };
  const auto [x, y, z] = launch.blocks;
  require(x >= 1 && x < 1U << 31 && y >= 1 && y <= 65535 && z >= 1 && z <= 65535, "no grid has ", x,
          " x ", y, " x ", z, " blocks");

  const uint32_t max_threads = kernel.max_threads != 0 ? kernel.max_threads : max_block_threads;
  require(launch.threads >= 1 && launch.threads <= std::min(max_threads, max_block_threads),
          launch.threads, " threads are not between 1 and ", max_threads);
  const auto &shape = kernel.required_threads;
  const uint32_t required_threads = shape[0] * shape[1] * shape[2];
  require(required_threads == 0 || launch.threads == required_threads, "it needs ",
          required_threads, " threads, not ", launch.threads);

  require(launch.cluster >= 1 && launch.cluster <= max_cluster_blocks && x % launch.cluster == 0,
          "the cluster size ", launch.cluster, " must be at most 8 and divide ", x);
  require(kernel.required_cluster == 0 || launch.cluster == kernel.required_cluster,
          "it needs clusters of ", kernel.required_cluster, ", not ", launch.cluster);

  const uint64_t shared_bytes =
      uint64_t{kernel.dynamic_shared_begin} - SharedMemory::reserved_bytes + launch.shared_bytes;
  require(shared_bytes <= max_shared_bytes, shared_bytes, " bytes of shared memory exceed ",
          max_shared_bytes);
  require(launch.arguments.size() == kernel.parameters.size(), "it takes ",
          kernel.parameters.size(), " arguments, not ", launch.arguments.size());
}

/// Hands out a grid's clusters, in order, to host threads.
class Dispatcher {
public:
  explicit Dispatcher(const Grid &grid) : grid_(grid) {}

  /// Keeps `resident` clusters going in turns, as multiprocessors would side by side.
  void work(Meter &meter, size_t resident) noexcept {
    try {
      std::list<Cluster> running;
      do {
        while (running.size() < resident && start_next(running, meter)) {
        }
        running.remove_if([](Cluster &cluster) { return !cluster.run_round(); });
      } while (!failed_ && (!running.empty() || next_ < grid_.clusters()));
    } catch (...) {
      if (!failed_.exchange(true))
        failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_)
      std::rethrow_exception(failure_);
  }

private:
  bool start_next(std::list<Cluster> &running, Meter &meter) {
    const uint64_t index = next_++;
    if (index < grid_.clusters())
      running.emplace_back(grid_, index, meter);
    return index < grid_.clusters();
  }

  const Grid &grid_;
  std::atomic<uint64_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

} // namespace

Counters run(const Kernel &kernel, const runtime::Launch &launch, const Options &options) {
  check(kernel, launch);
  std::vector<std::byte> parameters(kernel.parameter_bytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    std::memcpy(&parameters[kernel.parameters[i].offset], launch.arguments[i],
                kernel.parameters[i].bytes);
  GlobalHistory history(launch.regions);
  Flags flags;
  const Grid grid{.kernel = kernel,
                  .options = options,
                  .blocks = launch.blocks,
                  .threads = launch.threads,
                  .cluster_blocks = launch.cluster,
                  .dynamic_shared_bytes = launch.shared_bytes,
                  .parameters = parameters,
                  .history = history,
                  .flags = flags};

  const uint64_t cores =
      options.threads > 0 ? options.threads : std::thread::hardware_concurrency();
  const uint64_t workers = std::clamp<uint64_t>(cores, 1, grid.clusters());
  const uint64_t resident = std::max<uint64_t>(options.multiprocessors / launch.cluster, workers);
  std::vector<Meter> meters(workers, Meter{.global = GlobalMemory(launch.regions)});
  Dispatcher dispatcher(grid);
  const auto work = [&](uint64_t i) { dispatcher.work(meters[i], (resident + i) / workers); };
  {
    std::vector<std::jthread> others;
    for (uint64_t i = 1; i < workers; ++i)
      others.emplace_back(work, i);
    work(0);
  }
  dispatcher.rethrow_failure();

  Counters counters{.launches = 1};
  for (const Meter &meter : meters) {
    meter.global.add_traffic_to(counters);
    counters.mma_flops += meter.mma_flops;
    counters.instructions += meter.instructions;
  }
  return counters;
}

} // namespace kiln::emulator
