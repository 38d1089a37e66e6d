#pragma once

// The tuning file. docs/reference/schedules.md has its format, which later releases must go on
// reading, and test/host/data has one of version 1.

#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"
#include "support/target.h"

#include <functional>
#include <map>

namespace kiln::tuning {

/// A direction and its shape class, as the file spells them.
std::string name_class(const kernels::ShapeClass &shape);
std::string name_class(const kernels::BackwardShape &shape, bool has_tables, bool deterministic);

struct Key {
  compiler::Target target;
  const Variant &variant;
  std::string shape_class;
};

struct Contents {
  std::map<std::string, std::string> schedules; ///< Each line's text after the key, by the key.
  std::vector<int> bad_lines;                   ///< Their numbers.
  bool has_version = false;
};

/// Throws ErrorKind::argument for a file of another kind or version.
Contents parse(std::string_view text, const std::string &path);

/// Calls `use` with the stored schedule, if there is one, and returns whether that worked. Tuning
/// only ever saves time, so a file or a line that cannot be read, or a schedule that no longer
/// fits, is a warning.
bool try_stored(const Key &key, const std::function<void(const Schedule &)> &use);

/// Throws ErrorKind::argument unless the file can be read and added to. It is made if need be.
void expect_writable();
void store(const Key &key, const Schedule &schedule);

} // namespace kiln::tuning
