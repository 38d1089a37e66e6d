#include "runtime/device/cuda_driver.h"

#include "support/message.h"

#include <atomic>
#include <dlfcn.h>

namespace kiln::runtime::cuda {
namespace {

constexpr const char *library_name = "libcuda.so.1";

Driver look_up_functions(void *library) {
  Driver driver;
#define KILN_LOOK_UP(name, suffix, version, parameters)                                            \
  driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(library, #name #suffix));            \
  if (!driver.name)                                                                                \
    driver.missing = #name #suffix;
  KILN_CUDA_FUNCTIONS(KILN_LOOK_UP)
#undef KILN_LOOK_UP
  return driver;
}

const Driver *open(int flags) {
  static std::atomic<const Driver *> opened = nullptr;
  if (const Driver *driver = opened.load(std::memory_order_acquire))
    return driver;
  void *library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL | flags);
  if (!library)
    return nullptr;
  static const Driver driver = look_up_functions(library);
  opened.store(&driver, std::memory_order_release);
  return &driver;
}

const Driver &initialize() {
  const Driver *driver = open(0);
  if (!driver)
    throw Error(ErrorKind::device,
                concat("the NVIDIA driver is missing (", dlerror(),
                       "); install it, or pass host memory to run on the emulator"));
  if (driver->missing)
    throw Error(ErrorKind::device, concat("the NVIDIA driver is too old: it has no ",
                                          driver->missing, "; install one for CUDA 12 or later"));
  if (Result result = driver->cuInit(0); result != success)
    fail("cuInit", result);
  return *driver;
}

} // namespace

const Driver &driver() {
  static const Driver &driver = initialize();
  return driver;
}

const Driver *loaded_driver() { return open(RTLD_NOLOAD); }

std::string describe_failure(const char *call, Result result) {
  const char *name = nullptr;
  const char *text = nullptr;
  loaded_driver()->cuGetErrorName(result, &name);
  loaded_driver()->cuGetErrorString(result, &text);
  if (!name || !text)
    return concat(call, " failed with CUDA error ", result);
  return concat(call, " failed: ", text, " (", name, ")");
}

ErrorKind kind_of(Result result) {
  return result == error_out_of_memory ? ErrorKind::memory : ErrorKind::device;
}

void fail(const char *call, Result result) {
  bool may_be_the_stream = result == error_invalid_handle || result == error_invalid_context;
  throw Error(
      kind_of(result),
      concat(describe_failure(call, result),
             may_be_the_stream ? "; the stream must belong to the tensors' GPU and context" : ""));
}

int driver_version() {
  int version = 0;
  KILN_CUDA(cuDriverGetVersion, &version);
  return version;
}

// Destructors use these scopes too, so they report nothing: a failure shows in the call they guard.
ContextScope::ContextScope(Context context) noexcept {
  Context current = nullptr;
  loaded_driver()->cuCtxGetCurrent(&current);
  pushed_ = current != context && loaded_driver()->cuCtxPushCurrent(context) == success;
}

ContextScope::~ContextScope() {
  Context popped = nullptr;
  if (pushed_)
    loaded_driver()->cuCtxPopCurrent(&popped);
}

OutsideCapture::OutsideCapture() noexcept {
  loaded_driver()->cuThreadExchangeStreamCaptureMode(&mode_);
}

OutsideCapture::~OutsideCapture() { loaded_driver()->cuThreadExchangeStreamCaptureMode(&mode_); }

} // namespace kiln::runtime::cuda
