#pragma once

// Inputs that are wrong in ways that only the device can see, such as a page outside its pool. A
// kernel records the first such fault and carries on, within bounds. No launch waits for that: the
// next call of Kiln that finds the record throws it, as an Error of kind `argument`.

#include <kiln/function.h>
#include <kiln/scalar.h>

#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// Waits for every device that Kiln has used, and throws the first fault that is still unreported.
KILN_API void check();

/// One way in which a kernel's inputs can be wrong.
class KILN_API Fault {
public:
  static constexpr size_t most_details = 7;
  /// Turns the numbers that the kernel recorded into the error's message.
  using Describe = std::function<std::string(std::span<const int64_t> details)>;

  /// Faults of one name are the same, in every process, so that compiled kernels can be stored.
  Fault(std::string_view name, const Describe &describe);

  int64_t code() const { return code_; }

private:
  int64_t code_;
};

/// Returns `value`, and records the Fault with that `code` if `is_wrong`. Like any value, the
/// result may be computed ahead of a loop that uses it, and the check is dropped if nothing uses
/// it.
KILN_API Int checked(const Int &value, const Bool &is_wrong, const Int &code,
                     std::initializer_list<Int> details, Where where = Where::current());

/// The first of 0 to `count` - 1 for which `holds`, or -1. It tries them one at a time, and so
/// suits a `count` that is nearly always 0. Only a kernel's own code may use it.
KILN_API Int find_first(const Int &count, const std::function<Bool(Int)> &holds,
                        Where where = Where::current());

} // namespace kiln
