#pragma once

// A forked child has only the thread that forked. What another thread was in the middle of would
// stay locked or half made there for good, so a fork waits until no thread is in such a section.

#include <mutex>

namespace kiln {

/// Each `hold_off_forks` needs an `allow_forks` on the same thread. They nest.
void hold_off_forks() noexcept;
void allow_forks() noexcept;
/// Whether this thread does, as it does while it holds a Mutex.
bool is_holding_off_forks() noexcept;

class NoFork {
public:
  NoFork() { hold_off_forks(); }
  NoFork(const NoFork &) = delete;
  ~NoFork() { allow_forks(); }
};

/// A mutex that a child always finds unlocked. Its holder must not wait for the host, as for
/// Python's lock, which a thread holds while it forks.
class Mutex {
public:
  void lock() {
    hold_off_forks();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    allow_forks();
  }

private:
  std::mutex mutex_;
};

} // namespace kiln
