#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace kiln::reference {

/// Calls `work(task)` for each task from 0 to `tasks`, on all cores. Each thread has its own copy
/// of `work`, so its captures by value are scratch space.
template <class Work>
void parallel_for(int64_t tasks, const Work &work) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    Work own = work;
    for (int64_t task = next++; task < tasks; task = next++)
      own(task);
  };
  std::vector<std::future<void>> others;
  for (int64_t thread = 1; thread < std::min<int64_t>(cores, tasks); ++thread)
    others.push_back(std::async(std::launch::async, drain));
  drain();
  for (std::future<void> &other : others)
    other.get();
}

} // namespace kiln::reference
