#pragma once

// libcuda, opened at run time.

#include "runtime/device/cuda_api.h"

#include <kiln/error.h>

#include <memory>
#include <string>
#include <type_traits>

namespace kiln::runtime::cuda {

struct Driver {
#define KILN_DECLARE(name, suffix, version, parameters) Result(*name) parameters = nullptr;
  KILN_CUDA_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE

  /// A function that this driver is too old to have, if there is one.
  const char *missing = nullptr;
};

/// The driver, opened and initialized. Throws ErrorKind::device where that fails.
const Driver &driver();

/// The driver if something in this process has loaded it, and else null. Initializes nothing.
const Driver *loaded_driver();

/// 12030 for CUDA 12.3.
int driver_version();

/// "cuMemAlloc failed: out of memory (CUDA_ERROR_OUT_OF_MEMORY)"
std::string describe_failure(const char *call, Result result);
ErrorKind kind_of(Result result);
[[noreturn]] void fail(const char *call, Result result);

/// Has the host's allocator give unused memory back. Returns whether there is one.
bool reclaim_from_host();

/// Code, streams and a kernel's stack take memory too, all of which the host may be caching. A
/// launch that finds none may fail with an unknown error.
template <class... Parameters>
Result call_with_room(Result (*function)(Parameters...),
                      std::type_identity_t<Parameters>... arguments) {
  const Result result = function(arguments...);
  const bool may_lack_room = result == error_out_of_memory || result == error_unknown;
  return may_lack_room && reclaim_from_host() ? function(arguments...) : result;
}

#define KILN_CUDA(function, ...)                                                                   \
  do {                                                                                             \
    if (cuda::Result result_ = cuda::call_with_room(cuda::driver().function, __VA_ARGS__))         \
      cuda::fail(#function, result_);                                                              \
  } while (false)

inline Address address_of(const void *pointer) { return reinterpret_cast<Address>(pointer); }

/// Makes a context current, and then restores the caller's.
class ContextScope {
public:
  explicit ContextScope(Context context) noexcept;
  ContextScope(const ContextScope &) = delete;
  ~ContextScope();

private:
  bool pushed_ = false;
};

/// Permits allocating and loading while this thread, or any other, is capturing a graph.
class OutsideCapture {
public:
  OutsideCapture() noexcept;
  OutsideCapture(const OutsideCapture &) = delete;
  ~OutsideCapture();

private:
  int mode_ = capture_mode_relaxed;
};

struct DestroyEvent {
  void operator()(Event event) const noexcept { loaded_driver()->cuEventDestroy(event); }
};

/// A point in a stream's work.
using OwnedEvent = std::unique_ptr<OpaqueEvent, DestroyEvent>;

inline OwnedEvent make_event(unsigned flags = 0) {
  Event event = nullptr;
  KILN_CUDA(cuEventCreate, &event, flags);
  return OwnedEvent(event);
}

} // namespace kiln::runtime::cuda
