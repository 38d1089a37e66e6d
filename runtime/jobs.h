#pragma once

// A compile cannot be stopped halfway, so whoever may not want to wait for one starts it as a job:
// work on a thread of its own, which owns all that it uses. A job that is left alone runs to its
// end and fills the caches. No job is ever looked up, so a forked child misses none.

#include <chrono>
#include <functional>
#include <future>
#include <memory>

namespace kiln::runtime {

/// While the main thread waits for a compile, it calls `check` now and then, and stops waiting if
/// that returns other than 0. It may be null.
void set_interrupt_check(int (*check)());
/// Whether this thread may call that check now.
bool can_be_interrupted();
/// Calls it if so. Throws ErrorKind::compile if it says to stop.
void throw_if_interrupted();
constexpr std::chrono::milliseconds time_between_interrupt_checks{10};

/// Whether this is a job's thread.
bool is_in_job();
/// Exit waits for the jobs, so from then on they should skip what can be left undone.
bool is_exiting();

/// If no thread can be started, the caller does the work. It must not throw.
void run_detached(const std::function<void()> &work);

/// The result may be dropped, and any exception with it.
template <class Work>
auto start_job(Work work) {
  const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
  auto result = task->get_future();
  run_detached([task] { (*task)(); });
  return result;
}

template <class Result>
Result wait_for(std::future<Result> job) {
  while (job.wait_for(time_between_interrupt_checks) == std::future_status::timeout)
    throw_if_interrupted();
  return job.get();
}

/// Returns what `work` does. It may go on after an interrupt, so it must own all that it uses.
template <class Work>
auto interruptibly(Work work) {
  return can_be_interrupted() ? wait_for(start_job(std::move(work))) : work();
}

} // namespace kiln::runtime
