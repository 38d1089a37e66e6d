#pragma once

// An exported file holds all that its calls need, so that nothing is traced or compiled again. Its
// first line has its version and a checksum, and json.h has the form of the rest.

#include "runtime/export/interface.h"
#include "runtime/recipes/recipe.h"

#include <map>

namespace kiln::runtime {

struct Exported {
  std::string variant; ///< As a saved variant's text.
  std::map<Target, std::vector<Recipe>> targets;
  std::string unknown_targets; ///< Those that reading passed over, each after a space.
  /// In place of a variant: a user's routine, and then any backward of it.
  std::vector<Interface> routines;
};

/// A kernel as a file holds it.
struct ExportedKernel {
  /// Compiles it if need be.
  static ExportedKernel of(const Kernel &kernel);
  /// Errors about its numbers and its parameters point at `path`.
  Kernel restore(const std::string &path, Target target) const;

  std::string name;
  std::vector<trace::Parameter> parameters;
  compiler::Compiled compiled;
};

/// Whether every number that a file gave is one that a call can safely act on. A checksum shows
/// only that a file is as it was written, and not that Kiln wrote it. Its PTX is not judged.
bool is_consistent(const ExportedKernel &kernel);
bool is_consistent(const Recipe &recipe);
bool is_consistent(const Interface &interface);

void write_export(const std::string &path, const Exported &exported);

struct ExportBody {
  int version;
  std::string text;
};
/// What follows the first line. Throws ErrorKind::argument for a file that is damaged or newer.
ExportBody read_export(const std::string &path);

/// Throws ErrorKind::argument.
[[noreturn]] void refuse_damaged(std::string_view path, std::string_view where);

} // namespace kiln::runtime
