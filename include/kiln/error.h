#pragma once

#include <kiln/api.h>

#include <stdexcept>
#include <string>

namespace kiln {

enum class ErrorKind {
  argument, ///< A call's tensors, scalars or options are wrong.
  trace,    ///< A mask, score function or kernel is malformed.
  schedule, ///< The schedule is unknown to the compiler or does not fit the target.
  compile,  ///< The compiler cannot generate code for a well-formed kernel.
  device,   ///< The driver is missing or reported a failure.
  fault,    ///< The emulator caught the kernel doing something illegal.
  memory,   ///< The device, or the host's allocator, has no memory left.
};

/// What every Kiln function throws. The message names the cause and, where there is one, the
/// source line and the remedy.
class KILN_API Error : public std::runtime_error {
public:
  Error(ErrorKind kind, const std::string &message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

private:
  ErrorKind kind_;
};

} // namespace kiln
