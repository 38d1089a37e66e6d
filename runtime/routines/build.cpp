#include "runtime/routines/build.h"

#include "runtime/cache/disk_cache.h"
#include "runtime/jit.h"
#include "runtime/routines/process.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/message.h"
#include "support/words.h"

#include <dlfcn.h>
#include <sys/stat.h>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Wrapping `main` lets the user's file have one of its own.
constexpr std::string_view wrapped_main =
    "namespace kiln::detail { int answer_host(int, char **); }\n"
    "extern \"C\" int __wrap_main(int n, char **words) { return kiln::detail::answer_host(n, "
    "words); }\n";

fs::path own_library() {
  Dl_info found{};
  dladdr(reinterpret_cast<const void *>(&own_library), &found);
  return fs::weakly_canonical(found.dli_fname);
}

/// The compiler, with the options for both compiling and linking.
Words compiler_command(const fs::path &library) {
  const std::vector<std::string_view> chosen = split(environment("CXX"));
  Words command = chosen.empty() ? Words{"c++"} : Words(chosen.begin(), chosen.end());
  // A wheel has the headers beside the library, and any other tree has them beside its folder.
  command.insert(command.end(),
                 {"-std=c++20", "-Werror=return-type", "-I", library.parent_path() / "include",
                  "-I", library.parent_path().parent_path() / "include"});
  return command;
}

/// The prerequisites of the one rule in a Makefile that a compiler wrote.
Words parse_dependencies(std::string_view rule) {
  Words files(1);
  for (size_t i = rule.find(':') + 1; i < rule.size(); ++i) {
    const std::string_view pair = rule.substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$")
      files.back() += rule[++i];
    else if (pair == "\\\n" || rule[i] == ' ' || rule[i] == '\n')
      files.emplace_back();
    else
      files.back() += rule[i];
  }
  std::erase(files, "");
  return files;
}

/// Empty if one of them cannot be read.
std::string digest_of_files(const Words &files) try {
  std::string all;
  for (const std::string &file : files)
    all += digest({read_file(file)});
  return digest({all});
} catch (const Error &) {
  return {};
}

/// An entry has the digest of the files, their names on a line each, an empty line and the program.
std::optional<std::string> read_current(const std::string &entry_name) {
  const std::optional<std::string> entry = disk_cache::read(entry_name);
  if (!entry)
    return std::nullopt;
  std::string_view text = *entry;
  const std::string_view recorded = take_line(text);
  Words files;
  while (!text.starts_with('\n') && !text.empty())
    files.emplace_back(take_line(text));
  take_line(text);
  return digest_of_files(files) == recorded ? std::optional(std::string(text)) : std::nullopt;
}

/// Unlike the time of the last write, no copy or move can set this back. It is 0 for a missing
/// file.
std::pair<int64_t, int64_t> time_of_change(const std::string &file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return {status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

/// A file that was saved since `marker` was may not be the one that the compiler read.
void write_unless_changed(const std::string &entry_name, const Words &files,
                          const std::string &marker, const std::string &program) {
  std::string entry = digest_of_files(files);
  if (entry.empty())
    return note("cannot read all that a kernel's source includes, so its build is not cached");
  for (const std::string &file : files) {
    if (time_of_change(file) > time_of_change(marker))
      return;
    entry += '\n' + file;
  }
  disk_cache::write(entry_name, entry + "\n\n" + program);
}

} // namespace

std::string build_program(const std::string &source, const Words &flags) {
  const fs::path library = own_library();
  const Words compiler = compiler_command(library);
  std::string key = digest({source, library.native(), build_id(), environment("CPATH"),
                            environment("CPLUS_INCLUDE_PATH")});
  for (const Words *words : {&compiler, &flags})
    for (const std::string &word : *words)
      key = digest({key, word});
  const std::string entry_name = key + ".source";
  if (std::optional<std::string> program = read_current(entry_name))
    return std::move(*program);

  read_file(source); // This names a missing file better than a compiler does.
  if (const char *forbidder = what_forbids_compiling())
    throw Error(ErrorKind::compile,
                concat("'", source, "' needs building, which ", forbidder,
                       " forbids; load an exported file, or fill the disk cache first"));
  const ScratchFolder scratch;
  const auto run = [&](const Words &arguments) {
    Words command = compiler;
    command.insert(command.end(), arguments.begin(), arguments.end());
    command.insert(command.end(), flags.begin(), flags.end());
    const Outcome outcome = run_process(
        command, scratch, "install g++ 12 or later, or name another C++20 compiler in CXX");
    if (!outcome.succeeded())
      throw Error(ErrorKind::trace,
                  concat(compiler[0], " cannot build '", source, "':\n", outcome.errors));
    if (!outcome.errors.empty())
      note(outcome.errors);
  };
  const std::string main = scratch / "main.cpp", object = scratch / "source.o",
                    rule = scratch / "source.d", built = scratch / "program";
  write_file(main, wrapped_main);
  run({"-c", "-MD", "-MT", "source", "-MF", rule, "-o", object, "-x", "c++", source});
  // An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may hold another Kiln.
  run({"-o", built, main, object, library, "-Wl,--wrap=main,--disable-new-dtags", "-Xlinker",
       "-rpath", "-Xlinker", library.parent_path()});

  std::string program = read_file(built);
  // The compiler lists only headers, and these flags may bring in any other file.
  const auto may_name_file = [](const std::string &flag) {
    std::error_code is_no_file;
    return flag.starts_with("-l") || flag.starts_with('@') || fs::is_regular_file(flag, is_no_file);
  };
  if (std::ranges::none_of(flags, may_name_file))
    write_unless_changed(entry_name, parse_dependencies(read_file(rule)), main, program);
  return program;
}

} // namespace kiln::runtime
