#include "commands.h"
#include "workload.h"

#include "support/message.h"
#include "support/words.h"

#include <kiln/cache.h>
#include <kiln/device.h>
#include <kiln/explain.h>
#include <kiln/stats.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>

namespace kiln::cli {

void write(const std::string &path, const std::string &text) {
  std::ofstream file;
  if (!path.empty())
    file.open(path);
  if (!((path.empty() ? std::cout : file) << text << std::flush))
    fail_argument("cannot write ", path.empty() ? "the output" : path);
}

std::ostream &line(std::string_view label) {
  return std::cout << std::flush << std::left << std::setw(label_width) << label
                   << std::setprecision(3);
}

void print_invented(const Values &values) {
  if (!values.invented.empty())
    line("invented") << values.invented.substr(1) << '\n';
}

/// Nothing if `path` is empty.
static void write_svg(const std::string &path, const Picture &picture, const Problem &problem) {
  std::string title = problem.variant;
  for (const std::string &name : problem.masks)
    title += (title.empty() ? "" : " and ") + name;
  if (!path.empty())
    write(path, picture.svg(title.empty() ? "no mask" : title));
}

static double host_seconds(const std::function<void()> &work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double seconds_per_launch(const Device &device, const std::function<void()> &launch) {
  auto mean_over = [&](double seconds, double estimate) {
    int count = static_cast<int>(std::clamp(seconds / std::max(estimate, 1e-9), 1.0, 1000.0));
    return device.time([&] {
      for (int i = 0; i < count; ++i)
        launch();
    }) / count;
  };
  return mean_over(0.06, mean_over(0.01, device.time(launch)));
}

void print_counters(double needed_flops) {
  EmulatorCounters counters = emulator_counters();
  line("work") << counters.launches << (counters.launches == 1 ? " launch, " : " launches, ")
               << counters.instructions << " warp instructions, " << counters.mma_flops
               << " MMA FLOPs";
  if (needed_flops > 0)
    std::cout << " (" << counters.mma_flops / needed_flops << "x those needed)";
  std::cout << '\n';
  auto print = [](std::string_view label, std::string_view name, EmulatorCounters::Traffic bytes) {
    line(label) << std::setw(24) << name << std::right << std::setw(12) << bytes.bytes_read
                << " bytes read" << std::setw(12) << bytes.bytes_written << " written\n";
  };
  print("memory", "in all", counters.total);
  for (const auto &[name, bytes] : counters.tensors)
    if (bytes.bytes_read + bytes.bytes_written > 0)
      print("", name, bytes);
}

Device find_device(const std::string &name) {
  if (name == "best")
    return Device::best();
  if (name == "emulator")
    return Device::emulator();
  if (name == "cuda")
    return Device::cuda();
  if (std::string_view prefix = "cuda:"; name.starts_with(prefix))
    if (const std::optional<int> ordinal = parse_number<int>(name.substr(prefix.size())))
      return Device::cuda(*ordinal);
  fail_argument("there is no device '", name, "'; choose from best, emulator, cuda and cuda:N");
}

int compile(const Problem &problem, const CompileOptions &options) {
  Values values(problem.seed);
  std::unique_ptr<Workload> workload = make_workload(problem, values);
  std::vector<Kernel> kernels = workload->kernels(values.shapes_only());
  if (options.report) {
    std::string text;
    for (const Kernel &kernel : kernels)
      text += Routine(kernel).report();
    write(options.output, text);
    return 0;
  }
  if (options.kernel && !problem.backward)
    fail_argument("--kernel requires --backward, or a file");
  // A backward's main kernel is the one that says how the gradients are split among kernels. With
  // lists of keys, it follows the two that prepare.
  const auto main = std::ranges::find_if(
      kernels, [](const Kernel &kernel) { return kernel.schedule().get("split").has_value(); });
  const size_t usual = main != kernels.end() ? main - kernels.begin() : problem.backward ? 2 : 0;
  size_t chosen = options.kernel.value_or(usual);
  if (chosen >= kernels.size())
    fail_argument("there is no kernel ", chosen, "; this backward pass has ", kernels.size(),
                  ", and --kernel counts from 0");
  write_stage(kernels[chosen].stages(), options);
  return 0;
}

void write_stage(const std::vector<Stage> &stages, const CompileOptions &options) {
  std::string names;
  for (const Stage &stage : stages)
    names += stage.name + '\n';
  if (options.list_stages)
    return write(options.output, names);
  auto stage = std::ranges::find(stages, options.stage, &Stage::name);
  if (stage == stages.end())
    fail_argument("there is no stage '", options.stage, "'; --list-stages shows them");
  write(options.output, stage->text);
}

int run(const Problem &problem, const RunOptions &options) {
  Values values(problem.seed);
  std::unique_ptr<Workload> workload = make_workload(problem, values);
  Device device = find_device(options.device);
  line("problem") << workload->description() << '\n';
  print_invented(values);
  line("device") << device.name() << (problem.exported.empty() ? ", target " + device.target() : "")
                 << '\n';

  Placed placed = values.on_host().to(device);
  double compile_seconds = host_seconds([&] {
    for (const Kernel &kernel : workload->kernels(placed))
      kernel.compile();
  });
  line("compile") << compile_seconds << " s to PTX"
                  << (stats().compiles    ? "\n"
                      : stats().disk_hits ? ", from the disk cache\n"
                                          : ", from the exported file\n");

  workload->prepare(placed);
  device.synchronize();
  reset_emulator_counters();
  auto launch = [&] { workload->launch(placed); };
  double first_seconds = host_seconds([&] {
    launch();
    device.synchronize();
  });
  line("first run") << first_seconds << " s, with loading\n";

  Placed host = placed.to(Device::emulator());
  Verdict verdict = workload->check(host, {.rows = options.check_rows});
  for (std::string_view text : split(verdict.text, "\n"))
    line("check") << text << '\n';

  double flops = workload->flops(host);
  double tflops = 0;
  if (device.is_emulator()) {
    print_counters(flops);
  } else if (flops > 0) {
    double seconds = seconds_per_launch(device, launch);
    tflops = flops / seconds / 1e12;
    line("speed") << seconds * 1e3 << " ms, " << tflops << " TFLOP/s\n";
  }
  line("result") << (verdict.passed ? "passed" : "FAILED") << ", error " << std::fixed
                 << std::setprecision(2) << verdict.worst << " of the limit";
  if (tflops > 0)
    std::cout << ", " << std::setprecision(1) << tflops << " TFLOP/s";
  std::cout << '\n';
  return verdict.passed ? 0 : 1;
}

int tune(const Problem &problem, const TuningOptions &options) {
  const Device device = find_device(options.device);
  line("device") << device.name() << ", target " << device.target() << '\n';
  int count = 0;
  double first_seconds = 0;
  const auto report = [&](const Trial &trial) {
    first_seconds = count == 0 ? trial.seconds : first_seconds;
    line("trial " + std::to_string(++count)) << trial.schedule.to_string() << '\n';
    if (trial.failure.empty())
      line("") << trial.seconds * 1e3 << " ms, " << first_seconds / trial.seconds
               << "x the first\n";
    else
      line("") << trial.failure << '\n';
    std::cout << std::flush;
  };
  const Trial best = tune_workload(problem, {.device = device,
                                             .deterministic = problem.deterministic,
                                             .most_trials = options.trials,
                                             .on_trial = report});
  line("best") << best.schedule.to_string() << '\n';
  line("result") << first_seconds / best.seconds << "x the first, "
                 << (device.is_emulator()
                         ? "but not kept, since the emulator's times mean nothing\n"
                         : "and kept in the tuning file\n");
  return 0;
}

int show(const Problem &problem, const ShowOptions &options) {
  Problem large_enough = problem;
  large_enough.batch = options.b + 1;
  large_enough.heads = options.h + 1;
  Values values(problem.seed);
  Mask mask = make_variant(large_enough, values).mask;
  Picture picture(mask,
                  {.q_len = problem.q_len,
                   .k_len = problem.k_len,
                   .tile_q = options.tile_q,
                   .tile_k = options.tile_k,
                   .b = options.b,
                   .h = options.h},
                  values.on_host().bindings);
  write("", picture.text());
  print_invented(values);
  write_svg(options.svg, picture, problem);
  return 0;
}

int explain(Problem problem, const SliceOptions &options) {
  problem.kv_heads = problem.kv_heads ? problem.kv_heads : problem.heads;
  problem.v_dim = problem.v_dim ? problem.v_dim : problem.dim;
  Values values(problem.seed);
  const Attention attention(make_variant(problem, values),
                            {.schedule = Schedule::parse(problem.schedule)});
  const Placed tables = values.on_host();
  add_attention_tensors(problem, values);
  const Explanation found =
      kiln::explain(attention, attention_arguments(problem, values.shapes_only()), tables.bindings,
                    options.b, options.h);
  write("", found.text());
  print_invented(values);
  write_svg(options.svg, found.picture, problem);
  return 0;
}

int cache(const std::string &action) {
  const CacheContents contents = list_cache();
  if (contents.folder.empty())
    fail_argument("there is no cache; set KILN_CACHE_DIR");
  const bool clears = action == "clear";
  if (clears)
    clear_cache();
  uint64_t bytes = 0;
  for (const CacheEntry &entry : contents.entries) {
    bytes += entry.bytes;
    const std::time_t used = std::chrono::system_clock::to_time_t(entry.last_used);
    if (!clears)
      std::cout << std::put_time(std::localtime(&used), "%F %T") << std::setw(10) << entry.bytes
                << "  " << entry.file << '\n';
  }
  std::cout << (clears ? "removed " : "") << contents.entries.size()
            << (contents.entries.size() == 1 ? " entry, " : " entries, ") << std::fixed
            << std::setprecision(1) << bytes / 0x1p20 << " of " << (contents.max_bytes >> 20)
            << " MiB, in " << contents.folder << '\n';
  return 0;
}

} // namespace kiln::cli
