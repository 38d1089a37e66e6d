#pragma once

#include <kiln/device.h>
#include <kiln/routine.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln::cli {

/// What to compile, run or show.
struct Problem {
  int64_t batch = 1;
  int64_t heads = 2;
  int64_t kv_heads = 0; ///< 0 means `heads`.
  int64_t q_len = 0;
  int64_t k_len = 0;
  int64_t dim = 128;
  int64_t v_dim = 0; ///< 0 means `dim`.
  std::string dtype = "bf16";
  std::string kv_dtype; ///< Empty means `dtype`.
  bool packed = false;
  int64_t page_size = 0; ///< 0 means no pages.
  int64_t top = 0;       ///< The length of each query's list of keys. 0 means no lists.
  int splits = 0;
  std::optional<float> scale;
  bool no_lse = false;
  bool max_scores = false;
  bool tf32 = false;
  std::string variant;  ///< The path of a saved one.
  std::string exported; ///< The path of an exported file, to run in place of compiling.
  std::vector<std::string> bindings;
  std::vector<std::string> masks;
  std::vector<std::string> scores;
  bool sinks = false;
  float dropout = 0;

  bool backward = false;
  bool deterministic = false;
  bool dlse = false;
  bool table_gradients = false;
  std::string backward_schedule;

  std::vector<int64_t> gemm; ///< M, N and K, for a GEMM in place of attention.
  std::string epilogue = "none";

  std::string file; ///< A routine of the user's own, in place of attention.
  SourceOptions source;

  std::string schedule;
  bool specialize = false;
  uint64_t seed = 0;
};

struct CompileOptions {
  std::string stage = "ptx";
  std::string output;
  bool list_stages = false;
  bool report = false;
  std::optional<size_t> kernel;
};

struct RunOptions {
  std::string device = "best";
  int64_t check_rows = 512;
};

struct TuningOptions {
  std::string device = "best";
  int trials = 100;
};

struct SelftestOptions {
  std::string device = "best";
  double timeout = 120; ///< Seconds for each case.
};

/// For the commands that look at one head of one sequence.
struct SliceOptions {
  int64_t b = 0;
  int64_t h = 0;
  std::string svg;
};

struct ShowOptions : SliceOptions {
  int64_t tile_q = 128;
  int64_t tile_k = 128;
};

/// The file gets every combination of the lists' values.
struct ExportOptions {
  std::string output;
  std::vector<std::string> targets;
  std::vector<std::string> dtypes = {"bf16"};
  std::vector<int64_t> dims = {128};
  std::vector<int64_t> kv_heads = {0};
  std::vector<std::string> also; ///< The serving calls that go with each problem.
  std::string rotary;            ///< The dtype of the rotary tables, or empty for none.
  bool interleaved = false;
  bool hadamard = false;
};

/// Each returns the program's exit status.
int compile(const Problem &problem, const CompileOptions &options);
int run(const Problem &problem, const RunOptions &options);
int tune(const Problem &problem, const TuningOptions &options);
int selftest(const SelftestOptions &options);
int show(const Problem &problem, const ShowOptions &options);
int explain(Problem problem, const SliceOptions &options);
int export_kernels(Problem problem, const ExportOptions &options);
int cache(const std::string &action);

/// The same, for a problem with a `file`.
int compile_routine(const Problem &problem, const CompileOptions &options);
int run_routine(const Problem &problem, const RunOptions &options);
int tune_routine(const Problem &problem, const TuningOptions &options);
int export_routine(const Problem &problem, const ExportOptions &options);

/// `name` is best, emulator, cuda or cuda:N.
Device find_device(const std::string &name);

/// The width of the label on each line of `run`'s report. Its last line sums up the others.
constexpr int label_width = 10;

/// The masks and score functions that the program knows, for its help.
std::string describe_catalog();

} // namespace kiln::cli
