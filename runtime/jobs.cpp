#include "runtime/jobs.h"

#include "support/fork.h"

#include <kiln/error.h>

#include <atomic>
#include <pthread.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace kiln::runtime {
namespace {

std::atomic<int (*)()> interrupt_check = nullptr;
thread_local bool is_checking = false; ///< A check runs the host's code, which may call Kiln.

std::atomic<int> running_jobs = 0;
std::atomic<bool> exit_has_begun = false;
thread_local bool is_job_thread = false;

bool is_main_thread() { return gettid() == getpid(); }

/// A job would crash once the statics of LLVM or of the driver's compiler were destroyed.
struct WaitAtExit {
  ~WaitAtExit() {
    exit_has_begun = true;
    // There is a limit, since a job may be waiting for the very thread that exits.
    for (int waited_ms = 0; running_jobs > 0 && waited_ms < 60'000; ++waited_ms)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
};

/// `exit` destroys its thread's variables before any static, even one that a job makes later.
void make_main_thread_wait_at_exit() {
  if (is_main_thread())
    thread_local const WaitAtExit wait;
}

[[maybe_unused]] const int set_up_at_load =
    (make_main_thread_wait_at_exit(), pthread_atfork(nullptr, nullptr, [] { running_jobs = 0; }));

} // namespace

void set_interrupt_check(int (*check)()) { interrupt_check = check; }

bool can_be_interrupted() {
  // The check may wait for Python's lock, which another thread holds while it forks.
  return interrupt_check && !is_checking && !is_holding_off_forks() && is_main_thread();
}

void throw_if_interrupted() {
  int (*const check)() = interrupt_check;
  if (!check || !can_be_interrupted())
    return;
  is_checking = true;
  const bool is_interrupted = check() != 0;
  is_checking = false;
  if (is_interrupted)
    throw Error(ErrorKind::compile, "the call was interrupted while it waited for a compile");
}

bool is_in_job() { return is_job_thread; }

bool is_exiting() { return exit_has_begun; }

void run_detached(const std::function<void()> &work) {
  if (is_exiting())
    return work();
  make_main_thread_wait_at_exit(); // Another thread may have loaded the library.
  {
    const NoFork no_fork;
    static const WaitAtExit if_another_thread_exits;
  }
  ++running_jobs;
  try {
    std::thread([own = work]() mutable {
      is_job_thread = true;
      std::exchange(own, nullptr)(); // What it owns is freed before exit may go on.
      --running_jobs;
    }).detach();
  } catch (const std::exception &) {
    --running_jobs;
    work();
  }
}

} // namespace kiln::runtime
