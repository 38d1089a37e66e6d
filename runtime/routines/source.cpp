// The host's side of a routine that comes from a C++ file.

#include "runtime/routines/build.h"
#include "runtime/routines/process.h"
#include "runtime/routines/request.h"
#include "runtime/routines/state.h"
#include "support/files.h"
#include "support/message.h"
#include "support/words.h"

#include <cstring>
#include <sys/stat.h>

namespace kiln::runtime {
namespace {

/// It keeps the program, so that a target that is first needed later gets the source as it was.
class BuiltSource {
public:
  BuiltSource(const std::string &path, SourceOptions options)
      : path(std::filesystem::absolute(path)), options_(std::move(options)),
        program_(build_program(this->path, options_.flags)) {}

  Exported ask_for_file(const Request &request) const {
    const ScratchFolder scratch;
    return read_routine_file(ask(request, scratch), path);
  }

  /// Returns the answer's path.
  std::string ask(Request request, const ScratchFolder &scratch) const {
    request.forbids_compiling = what_forbids_compiling() != nullptr;
    request.answer = scratch / "answer";
    request.source = path;
    request.options = options_;
    std::vector<std::string> command = request.to_words();
    command.insert(command.begin(), scratch / "program");
    {
      const NoFork no_fork; // A child would keep the file open, and then it could not be run.
      write_file(command[0], program_);
    }
    chmod(command[0].c_str(), S_IRWXU);

    const Outcome outcome =
        run_process(command, scratch, "set TMPDIR to a folder whose programs may be run");
    if (const int kind = outcome.exit_code - first_error_code;
        kind >= 0 && kind <= static_cast<int>(ErrorKind::memory) && !outcome.errors.empty())
      throw Error(static_cast<ErrorKind>(kind), outcome.errors);
    if (!outcome.succeeded() || !std::filesystem::exists(request.answer))
      throw Error(
          ErrorKind::trace,
          concat("the program built from '", path, "' ",
                 outcome.signal ? concat("crashed (", strsignal(outcome.signal), ')')
                                : concat("exited with code ", outcome.exit_code),
                 request.kind == Request::Kind::interfaces ? " while tracing" : " while compiling",
                 outcome.errors.empty() ? "" : ":\n", outcome.errors));
    if (!outcome.errors.empty())
      std::fprintf(stderr, "%s\n", outcome.errors.c_str());
    return request.answer;
  }

  const std::string path;

private:
  const SourceOptions options_;
  const std::string program_;
};

class SourceRoutine : public Routine::State {
public:
  SourceRoutine(std::shared_ptr<const BuiltSource> source, const Exported &file, size_t direction,
                std::optional<Routine> backward)
      : State(file.routines[direction], std::move(backward)), source_(std::move(source)),
        direction_(direction) {}

  Recipe recipe_for(Target target) const override {
    const Exported file = source_->ask_for_file(
        {.kind = Request::Kind::recipe, .direction = direction_, .target = target});
    if (file.routines[0].fingerprint != interface.fingerprint)
      throw Error(ErrorKind::trace,
                  concat("'", source_->path, "' traced another routine than when it was loaded; ",
                         "it may depend only on its constants"));
    return file.targets.at(target)[0];
  }

  std::vector<Stage> stages(size_t kernel, Target target) const override {
    const ScratchFolder scratch;
    const std::string answer =
        read_file(source_->ask({Request::Kind::stages, direction_, kernel, target}, scratch));
    std::vector<Stage> all;
    for (std::string_view text = answer; !text.empty();) {
      const std::vector<std::string_view> words = split(take_line(text));
      const size_t bytes = *parse_number<size_t>(words[2]);
      all.push_back(
          {std::string(words[0]), std::string(words[1]), std::string(text.substr(0, bytes))});
      text.remove_prefix(bytes);
    }
    return all;
  }

private:
  const std::shared_ptr<const BuiltSource> source_;
  const size_t direction_;
};

} // namespace

Routine load_source_routine(const std::string &path, const SourceOptions &options) {
  const auto source = std::make_shared<const BuiltSource>(path, options);
  const Exported file = source->ask_for_file({});
  std::optional<Routine> routine;
  for (size_t direction = file.routines.size(); direction-- > 0;)
    routine =
        Routine::State::wrap(std::make_shared<SourceRoutine>(source, file, direction, routine));
  return *routine;
}

} // namespace kiln::runtime
