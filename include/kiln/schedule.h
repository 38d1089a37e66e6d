#pragma once

#include <kiln/api.h>

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace kiln {

/// How a kernel is mapped to the hardware, as named integer options. A schedule changes speed and
/// never meaning. docs/reference/schedules.md lists the options; one left unset takes the
/// kernel's default.
class KILN_API Schedule {
public:
  Schedule() = default;
  Schedule(std::initializer_list<std::pair<std::string_view, int>> options);

  /// Reads "name=value,name=value".
  static Schedule parse(std::string_view text);

  /// Throws ErrorKind::schedule for an unknown name or a value outside the option's range.
  Schedule &set(std::string_view name, int value);
  std::optional<int> get(std::string_view name) const;

  /// These options, and those of `defaults` that are unset here. For Kiln's own use.
  Schedule with_defaults(const Schedule &defaults) const;

  /// The form that `parse` reads, sorted by name.
  std::string to_string() const;

private:
  std::map<std::string, int, std::less<>> options_;
};

} // namespace kiln
