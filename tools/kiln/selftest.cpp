// Each case is a `kiln run` in a process of its own, so that a hang can be ended, a fault spoils no
// later case, and the command that failed can be repeated.

#include "options.h"

#include <kiln/error.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <sstream>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kiln::cli {
namespace {

/// On a GPU, enough to fill it. No length is a multiple of a tile.
struct Size {
  std::string_view on_gpu, on_emulator;
};

constexpr Size prefill{"-b 2 --heads 16 -l 8100", "--heads 1 -l 300"};
constexpr Size training{"-b 8 --heads 16 -l 2000", "--heads 1 -l 150"};
constexpr Size decode{"-b 16 --heads 32 --kv-heads 8 --q-len 1 --k-len 8100",
                      "-b 2 --heads 4 --kv-heads 1 --q-len 1 --k-len 300"};

struct Case {
  std::string_view options;
  Size size;
  std::string_view only_target = {};
};

constexpr Case cases[] = {
    {"-d 128", prefill},
    {"-d 64 -m causal --dtype f16", prefill},
    {"-d 256 -m causal -s softcap", prefill},
    {"-m documents", prefill},
    {"-m causal --packed", prefill},
    {"-m causal --page-size 16", prefill},
    {"--dtype e4m3", prefill},
    {"--page-size 16", decode},
    {"--splits 3", decode},
    {"--kv-dtype e4m3", decode},
    {"--backward -m causal", training},
    {"--backward -d 64 --packed", training},
    {"--backward -d 256 -s softcap", training},
    {"--backward --deterministic", training},
    {"--schedule lazy_rescale=0", prefill},
    {"--schedule polynomial_exp=2", prefill},
    {"--schedule correction=0", prefill, "sm100"},
    {"--schedule correction=1", prefill, "sm100"},
    {"--schedule tile_m=512,pair=1", prefill, "sm100"},
};

struct Outcome {
  int status = 0; ///< As `waitpid` gives it.
  std::vector<std::string> lines;
};

/// Runs this program again. It gets SIGALRM after `seconds`.
Outcome run_command(const std::string &command, double seconds) {
  std::istringstream text(command);
  std::vector<std::string> words{std::istream_iterator<std::string>(text), {}};
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  const auto microseconds = static_cast<int64_t>(seconds * 1e6);
  const itimerval limit{.it_value = {microseconds / 1'000'000, microseconds % 1'000'000}};

  int ends[2];
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0)
    throw Error(ErrorKind::device, std::string("cannot start a process: ") + std::strerror(errno));
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    std::signal(SIGALRM, SIG_DFL);
    setenv("KILN_VERBOSE", "1", 0);
    setitimer(ITIMER_REAL, &limit, nullptr);
    execv("/proc/self/exe", arguments.data());
    _exit(1);
  }
  close(ends[1]);
  std::stringstream output;
  for (char byte = 0; read(ends[0], &byte, 1) == 1;)
    output << byte;
  close(ends[0]);
  Outcome outcome;
  waitpid(child, &outcome.status, 0);
  for (std::string line; std::getline(output, line);)
    outcome.lines.push_back(line);
  return outcome;
}

bool check(const Case &each, const std::string &target, const Device &device,
           const SelftestOptions &options) {
  std::cout << std::left << std::setw(7) << target << std::setw(32) << each.options << std::flush;
  std::ostringstream command;
  command << "kiln run --device " << options.device << " --target " << target << ' ' << each.options
          << ' ' << (device.is_emulator() ? each.size.on_emulator : each.size.on_gpu);
  const auto [status, lines] = run_command(command.str(), options.timeout);

  const bool passed = status == 0 && !lines.empty();
  if (passed)
    std::cout << lines.back().substr(label_width) << '\n';
  else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    std::cout << "FAILED: not finished after " << options.timeout << " s\n";
  else
    std::cout << "FAILED" << (WIFSIGNALED(status) ? ": crashed\n" : "\n");
  if (!passed)
    std::cout << "    $ " << command.str() << '\n';
  // On a GPU, such a line is the driver's note of a spill or the like.
  for (const std::string &line : lines)
    if (!passed || (!device.is_emulator() && line.starts_with("kiln: ")))
      std::cout << "    " << line << '\n';
  return passed;
}

} // namespace

int selftest(const SelftestOptions &options) {
  const Device device = find_device(options.device);
  std::vector<std::string> targets{device.target()};
  const char *chosen = std::getenv("KILN_TARGET");
  if (!(chosen && *chosen) && !device.is_emulator() &&
      std::ranges::count(device.targets(), "sm100") > 0)
    targets.emplace_back("sm100");

  std::cout << "device " << device.name() << '\n';
  int passed = 0, failed = 0;
  for (const std::string &target : targets)
    for (const Case &each : cases)
      if (each.only_target.empty() || each.only_target == target)
        ++(check(each, target, device, options) ? passed : failed);
  std::cout << passed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

} // namespace kiln::cli
