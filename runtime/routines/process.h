#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::runtime {

/// A private folder under TMPDIR, which is removed with this object.
class ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ~ScratchFolder();

  std::string operator/(std::string_view name) const { return path_ / name; }

private:
  std::filesystem::path path_;
};

struct Outcome {
  int exit_code = 0;
  int signal = 0;     ///< The one that ended the process, or 0.
  std::string errors; ///< The start of what it wrote to standard error.

  bool succeeded() const { return exit_code == 0 && signal == 0; }
};

/// Runs a program, with no shell, and waits for it. If it cannot start, this throws
/// ErrorKind::compile with the `remedy`.
Outcome run_process(const std::vector<std::string> &command, const ScratchFolder &scratch,
                    std::string_view remedy);

} // namespace kiln::runtime
