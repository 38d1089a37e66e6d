#pragma once

// What every function of the C API does at its edge.

#include "support/message.h"

#include <kiln/kiln.h>

#include <algorithm>
#include <cstring>

namespace kiln::c_api {

/// Keeps the message of the exception that is being handled, and returns its status.
kiln_status report_exception() noexcept;

template <class Body>
kiln_status guarded(const Body &body) noexcept {
  try {
    body();
    return KILN_OK;
  } catch (...) {
    return report_exception();
  }
}

template <class T>
T *not_null(T *pointer, const char *name) {
  if (!pointer)
    fail_argument("'", name, "' is null");
  return pointer;
}

/// Runs `make` only if its result has somewhere to go.
template <class T, class Make>
kiln_status produce(T *result, const Make &make) noexcept {
  return guarded([&] {
    not_null(result, "result");
    *result = make();
  });
}

/// Copies a struct that begins with its size. Fields from a later release must be zero. One that
/// has grown may also have one of its `earlier_sizes`, and its missing fields are then zero.
template <class Struct>
Struct sized(const Struct *given, const char *name,
             std::initializer_list<size_t> earlier_sizes = {}) {
  constexpr size_t most_bytes = 4096;
  size_t size = 0;
  std::memcpy(&size, not_null(given, name), sizeof size);
  if ((size < sizeof(Struct) && std::ranges::count(earlier_sizes, size) == 0) || size > most_bytes)
    fail_argument("'", name, "' has the size ", size, "; set it to the struct's, ", sizeof(Struct));
  const auto *bytes = reinterpret_cast<const char *>(given);
  const size_t known = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
    fail_argument("'", name, "' sets a field that this Kiln does not have; update Kiln");
  Struct copy{};
  std::memcpy(&copy, bytes, known);
  return copy;
}

} // namespace kiln::c_api
