#include "runtime/routines/process.h"

#include "runtime/jobs.h"
#include "support/files.h"
#include "support/message.h"

#include <csignal>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace kiln::runtime {
namespace {

/// Returns 0 or an errno.
int spawn(pid_t &child, const std::vector<std::string> &command, const std::string &log) {
  std::vector<char *> arguments;
  for (const std::string &argument : command)
    arguments.push_back(const_cast<char *>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   S_IRUSR | S_IWUSR);
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

/// Returns its status.
int wait_for_process(pid_t child) {
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      std::this_thread::sleep_for(time_between_interrupt_checks);
      throw_if_interrupted();
    }
  } catch (const Error &) {
    kill(child, SIGTERM);
    waitpid(child, &status, 0);
    throw;
  }
  return status;
}

} // namespace

ScratchFolder::ScratchFolder() {
  const std::string_view chosen = environment("TMPDIR");
  const std::filesystem::path parent = std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
  std::string name = parent / "kiln-XXXXXX";
  if (!mkdtemp(name.data()))
    throw Error(ErrorKind::compile,
                concat("cannot make a folder in ", parent, ": ",
                       std::generic_category().message(errno), "; set TMPDIR to a writable one"));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code only_costs_room;
  std::filesystem::remove_all(path_, only_costs_room);
}

Outcome run_process(const std::vector<std::string> &command, const ScratchFolder &scratch,
                    std::string_view remedy) {
  constexpr size_t most_shown = 8000;
  const std::string log = scratch / "errors";
  pid_t child = 0;
  int error = spawn(child, command, log);
  // A process that another thread is starting holds our new program open, until it has started.
  for (int tries = 0; error == ETXTBSY && tries < 100; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    error = spawn(child, command, log);
  }
  if (error)
    throw Error(ErrorKind::compile, concat("cannot run '", command[0], "': ",
                                           std::generic_category().message(error), "; ", remedy));
  const int status = wait_for_process(child);
  std::string errors = read_file(log).substr(0, most_shown);
  errors.erase(errors.find_last_not_of('\n') + 1);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          std::move(errors)};
}

} // namespace kiln::runtime
