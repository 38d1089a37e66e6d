#include "support/fork.h"

#include <atomic>
#include <chrono>
#include <pthread.h>
#include <thread>

namespace kiln {
namespace {

constexpr int forking = -1;
std::atomic<int> holding_threads = 0; ///< How many threads hold off forks, or `forking`.
std::atomic<int> waiting_forks = 0;
thread_local int own_holds = 0;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

void join_holders() {
  // Busy threads must not starve a fork. But a thread that holds off forks may be waiting for this
  // thread, which therefore gives way only for a while.
  constexpr int most_pauses = 1000;
  for (int pauses = 0; waiting_forks > 0 && pauses < most_pauses; ++pauses)
    pause_briefly();
  for (int count = holding_threads;;)
    if (count == forking) {
      pause_briefly();
      count = holding_threads;
    } else if (holding_threads.compare_exchange_weak(count, count + 1)) {
      return;
    }
}

/// A function that is being traced may itself fork.
int own_share() { return own_holds > 0 ? 1 : 0; }

void before_fork() {
  ++waiting_forks;
  for (int count = own_share(); !holding_threads.compare_exchange_strong(count, forking);
       count = own_share())
    pause_briefly();
  --waiting_forks;
}

void after_fork() { holding_threads = own_share(); }

void after_fork_in_child() {
  waiting_forks = 0;
  after_fork();
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(before_fork, after_fork, after_fork_in_child);

} // namespace

void hold_off_forks() noexcept {
  if (own_holds++ == 0)
    join_holders();
}

void allow_forks() noexcept {
  if (--own_holds == 0)
    --holding_threads;
}

bool is_holding_off_forks() noexcept { return own_holds > 0; }

} // namespace kiln
