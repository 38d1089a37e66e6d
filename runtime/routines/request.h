#pragma once

// What a host asks of the program that it built from a C++ file. The user's code and the compiler
// run only there, so nothing that they do can end the host. The program writes its answer to a
// file. If it fails, it writes the message to standard error, and its exit code tells the kind.

#include "support/target.h"

#include <kiln/routine.h>

namespace kiln::runtime {

struct Request {
  enum class Kind {
    interfaces, ///< An exported file with no targets.
    recipe,     ///< An exported file with one direction, for one target.
    stages,     ///< For each: "NAME EXTENSION BYTES" on a line, and then its text.
  };
  Kind kind = Kind::interfaces;
  size_t direction = 0; ///< 1 for the backward.
  size_t kernel = 0;
  compiler::Target target = {};
  bool forbids_compiling = false;
  std::string answer; ///< The file's path.
  std::string source; ///< For errors.
  SourceOptions options;

  std::vector<std::string> to_words() const;
  static Request from_words(const std::vector<std::string> &words);
};

/// The exit code of a failure is this plus its ErrorKind.
constexpr int first_error_code = 100;

} // namespace kiln::runtime
