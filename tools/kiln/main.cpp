#include "options.h"

#include <CLI/CLI.hpp>

#include <cstdlib>
#include <iostream>
#include <set>

using namespace kiln::cli;

namespace {

const CLI::Validator extent = CLI::Range(0, 1 << 30).description("");
const CLI::Validator positive = CLI::Range(1, 1 << 30).description("");
const CLI::Validator dtype = CLI::IsMember({"f16", "bf16", "f32", "e4m3"});
const CLI::Validator target = CLI::IsMember({"sm80", "sm86", "sm90", "sm100"});

/// Adds an option that is checked, and whose default the help shows.
CLI::Option *add_setting(CLI::App &command, const char *name, auto &value, const char *help,
                         const CLI::Validator &check) {
  return command.add_option(name, value, help)->check(check)->capture_default_str();
}

void add_target_option(CLI::App &command) {
  const auto choose = [](const std::string &name) { setenv("KILN_TARGET", name.c_str(), 1); };
  command.add_option_function<std::string>("--target", choose, "In place of KILN_TARGET")
      ->check(target);
}

void add_device_option(CLI::App &command, std::string &device) {
  command.add_option("--device", device, "best, emulator, cuda or cuda:N")->capture_default_str();
}

/// The options that say which pairs are visible.
void add_mask_options(CLI::App &command, Problem &problem, int64_t &length) {
  command.add_option("--variant", problem.variant, "A file saved from C++, C or Python")
      ->check(CLI::ExistingFile.description(""));
  command.add_option("--bind", problem.bindings,
                     "NAME=NUMBER or NAME=SHAPE:CONTENTS, for a saved variant");
  command.add_option("-m,--mask", problem.masks, "NAME[:PARAMETER=VALUE,...]; several intersect");
  add_setting(command, "-l,--length", length, "Queries and keys", extent);
  command.add_option("--q-len", problem.q_len, "Queries, if not --length")->check(extent);
  command.add_option("--k-len", problem.k_len, "Keys, if not --length")->check(extent);
  command.add_option("--seed", problem.seed, "For the random inputs and tables")
      ->capture_default_str();
  command.footer(describe_catalog());
}

void add_backward_options(CLI::App &command, Problem &problem) {
  CLI::Option *backward =
      command.add_flag("--backward", problem.backward, "The backward pass")->excludes("--no-lse");
  command.add_flag("--deterministic", problem.deterministic, "Equal bits from run to run")
      ->needs(backward);
  command.add_flag("--dlse", problem.dlse, "Give the LSE a gradient")->needs(backward);
  command
      .add_flag("--table-gradients", problem.table_gradients,
                "Also those of the score functions' tables")
      ->needs(backward);
  command
      .add_option("--backward-schedule", problem.backward_schedule,
                  "The same as --schedule, for the backward's main kernel")
      ->needs(backward);
}

void add_serving_options(CLI::App &command, Problem &problem) {
  command.add_option("--kv-dtype", problem.kv_dtype, "Of the keys and values, if not --dtype")
      ->check(CLI::IsMember({"e4m3"}));
  command.add_flag("--packed", problem.packed, "Pack the sequences, and pass their offsets");
  command.add_option("--page-size", problem.page_size, "Keep keys and values in shuffled pages")
      ->check(positive);
  command.add_option("--top", problem.top, "Give each query a list of this many random keys")
      ->check(positive);
  command
      .add_option("--splits", problem.splits, "Parts of the keys of few queries; 0 fills the GPU")
      ->check(extent);
}

/// The options that decide a plain call's tiles, but for those that `export` takes lists of.
void add_tiling_options(CLI::App &command, Problem &problem, int64_t &length) {
  add_mask_options(command, problem, length);
  command.add_option("-s,--score", problem.scores, "NAME[:PARAMETER=VALUE,...]; several chain");
  add_setting(command, "-b,--batch", problem.batch, "Sequences", extent);
  add_setting(command, "--heads", problem.heads, "Query heads", positive);
  command.add_option("--v-dim", problem.v_dim, "V's head dim, if not --dim")->check(positive);
  command.add_option("--schedule", problem.schedule, "OPTION=VALUE,...: changes to the default");
}

void add_class_options(CLI::App &command, Problem &problem) {
  command.add_option("--kv-heads", problem.kv_heads, "Key and value heads, if fewer")
      ->check(positive);
  add_setting(command, "-d,--dim", problem.dim, "Head dim", positive);
  add_setting(command, "--dtype", problem.dtype, "Of the inputs and the output; e4m3 gives bf16",
              dtype);
  add_target_option(command);
}

void add_slice_options(CLI::App &command, SliceOptions &options) {
  command.add_option("--sequence", options.b, "Which of the batch")->check(extent);
  command.add_option("--head", options.h, "Which head")->check(extent);
  command.add_option("--svg", options.svg, "Also write the picture to this file");
}

void add_attention_options(CLI::App &command, Problem &problem, int64_t &length) {
  add_tiling_options(command, problem, length);
  command.add_option("--scale", problem.scale, "The scores' scale, if not 1/sqrt(dim)");
  command.add_flag("--sinks", problem.sinks, "Add a random sink logit for each head");
  command.add_option("--dropout", problem.dropout, "The probability of dropping a weight");
  command.add_flag("--no-lse", problem.no_lse, "Do not write the LSE");
  command.add_flag("--max-scores", problem.max_scores, "Also write each row's largest score");
  command.add_flag("--tf32", problem.tf32, "Multiply only 11 bits of f32 inputs");
  add_serving_options(command, problem);
  add_backward_options(command, problem);
}

/// For the commands that take one shape class.
void add_kernel_options(CLI::App &command, Problem &problem, int64_t &length) {
  add_attention_options(command, problem, length);
  add_class_options(command, problem);
  command.add_flag("--specialize", problem.specialize, "Compile the shapes and scalars in");

  CLI::Option *gemm = command.add_option("--gemm", problem.gemm, "M,N,K: a GEMM, not attention")
                          ->delimiter(',')
                          ->expected(3)
                          ->check(extent);
  // Not with `excludes`, which would repeat itself on each line of the help.
  command.callback([&command, gemm] {
    for (const char *name :
         {"--variant",   "--bind",       "--mask",       "--score",    "--length",
          "--q-len",     "--k-len",      "--batch",      "--heads",    "--kv-heads",
          "--dim",       "--v-dim",      "--scale",      "--sinks",    "--dropout",
          "--no-lse",    "--specialize", "--backward",   "--kv-dtype", "--packed",
          "--page-size", "--splits",     "--max-scores", "--top",      "--tf32"})
      if (*gemm && command.count(name) > 0)
        throw CLI::ExcludesError("--gemm", name);
  });
  command.add_option("--epilogue", problem.epilogue, "What the GEMM applies to its sums")
      ->check(CLI::IsMember({"none", "bias_relu", "bias_gelu"}))
      ->needs(gemm);
}

void add_export_options(CLI::App &command, ExportOptions &options) {
  command.add_option("-o,--output", options.output, "The file to write")->required();
  command.add_option("--target", options.targets, "One or more of sm80, sm86, sm90 and sm100")
      ->delimiter(',');
  add_setting(command, "--dtype", options.dtypes, "One or more", dtype)->delimiter(',');
  add_setting(command, "-d,--dim", options.dims, "Head dims", positive)->delimiter(',');
  command.add_option("--kv-heads", options.kv_heads, "Counts of key and value heads, if fewer")
      ->delimiter(',')
      ->check(positive);
  command.add_option("--also", options.also, "Serving calls to export for the same tensors")
      ->delimiter(',')
      ->check(CLI::IsMember({"append", "merge", "quantize", "cascade"}));
  CLI::Option *rotary =
      command
          .add_option("--rotary", options.rotary, "Rotate keys and queries by tables of this dtype")
          ->check(CLI::IsMember({"f16", "bf16", "f32"}));
  command.add_flag("--interleaved", options.interleaved, "Rotate neighbouring columns")
      ->needs(rotary);
  command.add_flag("--hadamard", options.hadamard, "Also quantize with the Hadamard rotation");
}

void add_file_options(CLI::App &command, Problem &problem) {
  CLI::Option *file =
      command.add_option("file", problem.file, "Your own kernels, as C++ or exported");
  command.add_option("--routine", problem.source.name, "Which of the file's")->needs(file);
  command.add_option("--constant", problem.source.constants, "NAME=VALUE; to tune, several values")
      ->needs(file);
  command
      .add_option("--flag", problem.source.flags, "For the C++ compiler, as in --flag=-Iinclude")
      ->needs(file);
}

void refuse_attention_options(const CLI::App &command) {
  const std::set<std::string> general{
      "file",       "--routine", "--constant", "--flag",   "--bind",       "--length",
      "--seed",     "--device",  "--target",   "--trials", "--output",     "--backward",
      "--schedule", "--stage",   "--kernel",   "--report", "--list-stages"};
  for (const CLI::Option *option : command.parse_order())
    if (!general.contains(option->get_name()))
      throw CLI::ExcludesError("a file", option->get_name());
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Compiles, runs and draws attention variants.", "kiln");
  app.set_version_flag("--version", KILN_VERSION);
  app.require_subcommand(1);
  Problem problem;
  int64_t length = 1024;

  CompileOptions compile_options;
  CLI::App &compile_command = *app.add_subcommand("compile", "Write out one stage of a kernel");
  compile_command.add_option("--stage", compile_options.stage, "The stage to write")
      ->capture_default_str();
  compile_command.add_flag("--list-stages", compile_options.list_stages, "List the stages instead");
  compile_command.add_option("-o,--output", compile_options.output,
                             "A file, if not standard output");
  add_kernel_options(compile_command, problem, length);
  compile_command
      .add_option("--kernel", compile_options.kernel, "Which of a backward's or a file's, from 0")
      ->check(extent);
  compile_command
      .add_flag("--report", compile_options.report, "Each kernel's resources and remarks instead")
      ->excludes("--stage", "--list-stages", "--kernel");

  RunOptions run_options;
  CLI::App &run_command = *app.add_subcommand("run", "Compile, run, check and time a kernel");
  add_device_option(run_command, run_options.device);
  run_command
      .add_option("--check-rows", run_options.check_rows, "How many rows to check; 0 is all")
      ->check(extent)
      ->capture_default_str();
  add_kernel_options(run_command, problem, length);
  run_command.add_option("--load", problem.exported, "Run the kernels of an exported file")
      ->excludes("--variant", "--mask", "--score", "--gemm", "--schedule", "--specialize",
                 "--deterministic", "--backward-schedule");

  TuningOptions tuning_options;
  CLI::App &tune_command = *app.add_subcommand("tune", "Find the fastest schedule, and keep it");
  add_device_option(tune_command, tuning_options.device);
  add_setting(tune_command, "--trials", tuning_options.trials, "The most schedules to try",
              positive);
  add_kernel_options(tune_command, problem, length);
  for (const char *name :
       {"--epilogue", "--gemm", "--schedule", "--backward-schedule", "--specialize", "--splits"})
    tune_command.remove_option(tune_command.get_option(name));
  tune_command.callback({});

  SelftestOptions selftest_options;
  CLI::App &selftest_command =
      *app.add_subcommand("selftest", "Check and time each kind of kernel on this GPU");
  add_device_option(selftest_command, selftest_options.device);
  add_target_option(selftest_command);
  add_setting(selftest_command, "--timeout", selftest_options.timeout,
              "Seconds after which a case has failed", CLI::Range(1e-3, 1e6).description(""));

  ExportOptions export_options;
  CLI::App &export_command =
      *app.add_subcommand("export", "Write a variant's kernels to a file that needs no compiler");
  add_export_options(export_command, export_options);
  add_attention_options(export_command, problem, length);

  for (CLI::App *command : {&compile_command, &run_command, &tune_command, &export_command})
    add_file_options(*command, problem);

  std::string cache_action = "list";
  CLI::App &cache_command = *app.add_subcommand("cache", "List or clear the disk cache");
  cache_command.add_option("action", cache_action)
      ->check(CLI::IsMember({"list", "clear"}))
      ->capture_default_str();

  ShowOptions show_options;
  CLI::App &show_command =
      *app.add_subcommand("show", "Draw a mask's skipped, partial and full tiles");
  add_mask_options(show_command, problem, length);
  add_setting(show_command, "--tile-q", show_options.tile_q, "Queries in a tile", positive);
  add_setting(show_command, "--tile-k", show_options.tile_k, "Keys in a tile", positive);
  add_slice_options(show_command, show_options);

  SliceOptions explain_options;
  CLI::App &explain_command =
      *app.add_subcommand("explain", "Say what work a mask leaves, and what of it is useful");
  add_tiling_options(explain_command, problem, length);
  add_class_options(explain_command, problem);
  add_slice_options(explain_command, explain_options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 1;
  }

  try {
    if (cache_command)
      return cache(cache_action);
    if (selftest_command)
      return selftest(selftest_options);
    const CLI::App &command = *app.get_subcommands().front();
    if (command.count("--q-len") == 0)
      problem.q_len = length;
    if (command.count("--k-len") == 0)
      problem.k_len = length;
    if (!problem.file.empty()) {
      refuse_attention_options(command);
      problem.source.schedule = problem.schedule;
      return compile_command ? compile_routine(problem, compile_options)
             : tune_command  ? tune_routine(problem, tuning_options)
             : run_command   ? run_routine(problem, run_options)
                             : export_routine(problem, export_options);
    }
    if (compile_command)
      return compile(problem, compile_options);
    if (tune_command)
      return tune(problem, tuning_options);
    if (explain_command)
      return explain(problem, explain_options);
    if (export_command)
      return export_kernels(problem, export_options);
    return run_command ? run(problem, run_options) : show(problem, show_options);
  } catch (const std::bad_alloc &) {
    std::cerr << "kiln: error: out of memory; try smaller shapes\n";
  } catch (const std::exception &error) {
    std::cerr << "kiln: error: " << error.what() << '\n';
  }
  return 1;
}
