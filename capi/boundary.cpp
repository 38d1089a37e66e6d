#include "capi/boundary.h"

#include "runtime/jobs.h"

#include <kiln/cache.h>
#include <kiln/stats.h>

namespace kiln::c_api {
namespace {

thread_local std::string last_message;
thread_local const char *last_error = "";

kiln_status status_of(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::argument:
    return KILN_ERROR_ARGUMENT;
  case ErrorKind::trace:
    return KILN_ERROR_TRACE;
  case ErrorKind::schedule:
    return KILN_ERROR_SCHEDULE;
  case ErrorKind::compile:
    return KILN_ERROR_COMPILE;
  case ErrorKind::device:
    return KILN_ERROR_DEVICE;
  case ErrorKind::fault:
    return KILN_ERROR_FAULT;
  case ErrorKind::memory:
    return KILN_ERROR_MEMORY;
  }
  return KILN_ERROR_INTERNAL;
}

kiln_status report(kiln_status status, const char *message) noexcept {
  try {
    last_error = last_message.assign(message).c_str();
  } catch (const std::bad_alloc &) {
    last_error = "the host is out of memory";
  }
  return status;
}

} // namespace

kiln_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    return report(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc &) {
    return report(KILN_ERROR_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return report(KILN_ERROR_INTERNAL, error.what());
  } catch (...) {
    return report(KILN_ERROR_INTERNAL, "an exception of unknown type");
  }
}

} // namespace kiln::c_api

using namespace kiln::c_api;

const char *kiln_last_error() { return last_error; }

const char *kiln_version() { return KILN_VERSION; }

void kiln_forbid_compiling(int forbidden) { kiln::forbid_compiling(forbidden != 0); }

void kiln_set_interrupt_check(int (*check)()) { kiln::runtime::set_interrupt_check(check); }

kiln_status kiln_stats(kiln_counters *result) {
  return guarded([&] {
    const kiln::Stats now = kiln::stats();
    const size_t size = sized(result, "result", {offsetof(kiln_counters, emulated_launches)}).size;
    const kiln_counters all{size, now.compiles, now.disk_hits, now.memory_hits,
                            now.emulated_launches};
    std::memcpy(result, &all, std::min(size, sizeof all));
  });
}
