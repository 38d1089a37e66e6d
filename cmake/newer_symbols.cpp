// LLVM's static libraries call two functions that Ubuntu 22.04 or RHEL 9 lacks in the version that
// a newer system links. Kiln's libraries carry their own, and exports.map hides them.

#include <condition_variable>
#include <cstdint>
#include <random>

#include <pthread.h>

// This came with glibc 2.36.
extern "C" uint32_t arc4random() noexcept { return std::random_device()(); }

// GCC 12 gave this function a new symbol version, GLIBCXX_3.4.30.
void std::condition_variable::wait(std::unique_lock<std::mutex> &lock) {
  pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}
