#include "support/stack.h"

#include "support/message.h"

#include <kiln/error.h>

#include <exception>
#include <pthread.h>
#include <system_error>

namespace kiln {

void on_large_stack(const std::function<void()> &work) {
  struct Job {
    const std::function<void()> &work;
    std::exception_ptr failure;
  } job{work};
  const auto run = [](void *data) -> void * {
    auto &job = *static_cast<Job *>(data);
    try {
      job.work();
    } catch (...) {
      job.failure = std::current_exception();
    }
    return nullptr;
  };

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{64} << 20);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run, &job);
  pthread_attr_destroy(&attributes);
  if (error)
    throw Error(ErrorKind::memory, concat("cannot start a thread to compile on: ",
                                          std::generic_category().message(error)));
  pthread_join(thread, nullptr);
  if (job.failure)
    std::rethrow_exception(job.failure);
}

} // namespace kiln
