// Breaks the synchronization of freshly compiled kernels, one instruction at a time. The
// emulator must report a fault each time, whenever it lets the copies land.

#include "test/emulator/attention_run.h"
#include "test/emulator/protocol_runs.h"

#include <kiln/error.h>
#include <kiln/masks.h>
#include <kiln/scores.h>

#include <gtest/gtest.h>

#include <algorithm>
#include <regex>
#include <sstream>
#include <utility>

namespace kiln::emulator::test {
namespace {

struct Mutation {
  const char *name;
  std::string_view targets; ///< Those whose every kernel has such an instruction that it needs.
  const char *pattern;      ///< For the instruction, without its guard.
  const char *replacement = "";
  bool only_weakens = true; ///< Whether it is harmless where the instruction is redundant.
};

// clang-format off
constexpr Mutation mutations[] = {
    {"skip an mbarrier wait",  "sm90 sm100", R"(mbarrier\.try_wait\S*\s+([^,]+),.*)", "mov.pred $1, 1;"},
    {"flip a phase",           "sm90 sm100", R"((mbarrier\.try_wait\.parity[^\]]*\]),\s*([^,;]+)(.*))",
                               "{ .reg .b32 flipped; xor.b32 flipped, $2, 1; $1, flipped$3 }", false},
    {"delete a release",       "sm90 sm100", R"((mbarrier|bar|barrier)\.arrive.*)"},
    {"delete a barrier",  "sm80 sm90 sm100", R"((bar|barrier)\.(sync|cluster).*)"},
    {"delete a warp barrier",  "sm90 sm100", R"(bar\.warp\.sync.*)"},
    {"delete a proxy fence",   "sm90 sm100", R"(fence\..*)"},
    {"delete a commit",        "sm90 sm100", R"(\S*\.commit_group.*)"},
    {"delete a group wait",    "sm90 sm100", R"(\S*\.wait_group.*)"},
    {"wait for a group less",  "sm90 sm100", R"((\S*\.wait_group\S*\s+\d+);)", "$1+1;"},
    {"delete a wait for copies",     "sm80", R"(cp\.async\.wait_all.*)"},
    {"delete a wgmma fence",         "sm90", R"(wgmma\.fence.*)"},
    {"delete an MMA's commit",      "sm100", R"(tcgen05\.commit.*)"},
    {"delete a wait for loads",     "sm100", R"(tcgen05\.wait::ld.*)"},
    {"delete a wait for stores",    "sm100", R"(tcgen05\.wait::st.*)"},
    {"delete a fence before sync",  "sm100", R"(tcgen05\.fence::before.*)"},
    {"delete a fence after sync",   "sm100", R"(tcgen05\.fence::after.*)"},
    {"delete a deallocation",       "sm100", R"(tcgen05\.dealloc.*)"},
};
// clang-format on

class Listing {
public:
  explicit Listing(const std::string &ptx) {
    std::istringstream text(ptx);
    for (std::string line; std::getline(text, line);) {
      line.erase(0, line.find_first_not_of(" \t"));
      // The halves of a cluster's barrier go together, since either alone is plain misuse.
      if (line.starts_with("barrier.cluster.wait") && lines_.back().starts_with("barrier.cluster"))
        lines_.back() += std::exchange(line, {});
      lines_.push_back(line);
    }
  }

  int size() const { return static_cast<int>(lines_.size()); }

  /// The line without its guard.
  std::string instruction(int line) const {
    const std::string &text = lines_[line];
    return text.starts_with('@') ? text.substr(text.find(' ') + 1) : text;
  }

  Listing with(int line, std::string instruction) const {
    Listing changed = *this;
    changed.lines_[line] = std::move(instruction);
    return changed;
  }

  std::string ptx() const {
    std::string text;
    for (const std::string &line : lines_)
      text += line + "\n";
    return text;
  }

  /// The nearest instruction, going from `line` by `step`, that starts with one of `opcodes`.
  std::string nearest(int line, int step, const std::string &opcodes) const {
    const std::regex wanted("^(" + opcodes + ")");
    for (line += step; line >= 0 && line < size(); line += step)
      if (std::regex_search(instruction(line), wanted))
        return instruction(line);
    return {};
  }

  /// Whether one of `opcodes` comes after `line` before any of `others`.
  bool meets_first(int line, const std::string &opcodes, const std::string &others) const {
    return std::regex_search(nearest(line, 1, opcodes + "|" + others),
                             std::regex("^(" + opcodes + ")"));
  }

private:
  std::vector<std::string> lines_;
};

/// The compiler emits some synchronization that other instructions make redundant. Only there may a
/// mutant go unreported, since it is as correct as the original.
bool may_be_redundant(Target target, const Listing &listing, int line) {
  const std::string instruction = listing.instruction(line);
  const std::string shared_access = R"((ld|st)\.shared|stmatrix|ldmatrix)";
  const std::string copy = R"(|cp\.async\.(c[ag]|bulk\.tensor))";
  const bool is_barrier =
      instruction.starts_with("bar.sync") || instruction.starts_with("barrier.cluster");

  // Nothing touches wgmma's registers between two fences that no wait separates.
  if (instruction.starts_with("wgmma.fence"))
    return listing.nearest(line, -1, R"(wgmma\.(fence|wait))").starts_with("wgmma.fence");

  // Copies are waited for at every barrier, and one that lies before the next read also serves.
  if (instruction.starts_with("cp.async.wait_all"))
    return true;

  // These stand at every handover of tensor memory. Often nothing has to pass there that a later
  // handover between the same warps does not pass as well. The last barrier is such a handover.
  if (instruction.starts_with("tcgen05.fence") || instruction.starts_with("tcgen05.wait") ||
      (is_barrier && listing.instruction(line - 1).starts_with("tcgen05.fence")))
    return true;

  // So some waits are implied by others: the MMA warp's, and a producer's on the way out. One that
  // guards the warp's own access never is.
  if (instruction.starts_with("mbarrier.try_wait")) {
    const std::string indirect = R"(mbarrier\.try_wait|bar(rier)?\.[sc]|tcgen05\.(mma|commit))";
    const std::string own = shared_access + copy + R"(|tcgen05\.(ld|st)|mbarrier\.arrive)";
    return target == Target::sm100 && listing.meets_first(line, indirect, own);
  }

  // On sm80, lanes pass data to each other only across the block's barriers.
  if (instruction.starts_with("bar.warp.sync") && target == Target::sm80)
    return true;

  // A warp barrier is needed after the lanes' stores, and between one lane's wait and their stores.
  // After loads, the warp's next barrier also serves, if the producer waits on another ring first.
  if (instruction.starts_with("bar.warp.sync")) {
    const std::string events = shared_access + R"(|bar|mbarrier|cp\.async|ret)";
    const std::string before = listing.nearest(line, -1, events);
    const bool hands_over = before.find(".wait_group") != std::string::npos &&
                            listing.nearest(line, 1, events).starts_with("st");
    return !before.starts_with("st") && !hands_over;
  }

  // The emulator asks for a proxy fence after stores only. The compiler also puts one after loads.
  if (instruction.starts_with("fence"))
    return listing.nearest(line, -1, shared_access + R"(|mbarrier\.init)").starts_with("ld");

  // The last turn of ping-pong, on the way out, only leaves the barrier as it was found. And of two
  // barriers for all with no access in between, one is enough.
  if (is_barrier)
    return listing.meets_first(line, R"(ret|bar\.sync\s+0;|barrier\.cluster)",
                               shared_access + copy + R"(|wgmma|mbarrier|tcgen05\.dealloc)" +
                                   (target == Target::sm90 ? R"(|bra\.uni)" : ""));
  return false;
}

/// One block or pair, so that it takes every work item and all its rings wrap.
constexpr Options schedules[] = {
    {.seed = 1, .multiprocessors = 1, .completion = Completion::early},
    {.seed = 2, .multiprocessors = 1, .completion = Completion::late},
    {.seed = 3, .multiprocessors = 1, .completion = Completion::random},
};

/// The message of the run's fault, or nothing if it has none.
std::string fault_of(const KernelRun &run, const std::string &ptx, const Options &options) {
  try {
    run.launch(ptx, options);
    return {};
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::fault)
      throw;
    return error.what();
  }
}

void expect_right(const KernelRun &run, const std::string &ptx) {
  for (const Options &options : schedules) {
    ASSERT_NO_THROW(run.launch(ptx, options));
    ASSERT_TRUE(run.is_accurate());
  }
}

void expect_mutants_caught(const KernelRun &run, const Mutation &mutation) {
  SCOPED_TRACE(mutation.name);
  const Listing original(run.ptx());
  const std::regex pattern(mutation.pattern);
  // What proves redundant goes first and stays out, so that it cannot stand in for another.
  Listing listing = original;
  int caught = 0, redundant = 0;
  for (const bool excusable : {true, false}) {
    for (int line = 0; line < original.size(); ++line) {
      const std::string instruction = original.instruction(line);
      if (!std::regex_match(instruction, pattern) ||
          (mutation.only_weakens && may_be_redundant(run.target(), original, line)) != excusable)
        continue;
      const Listing mutant =
          listing.with(line, std::regex_replace(instruction, pattern, mutation.replacement));
      const auto reports = std::ranges::count_if(schedules, [&](const Options &options) {
        return !fault_of(run, mutant.ptx(), options).empty();
      });
      if (reports == std::ssize(schedules)) {
        ++caught;
      } else if (reports == 0 && excusable) {
        ++redundant;
        listing = mutant;
      } else {
        ADD_FAILURE() << "PTX line " << line + 1 << " is caught in only " << reports
                      << " runs: " << instruction;
      }
    }
  }
  if (redundant > 0)
    expect_right(run, listing.ptx());
  if (mutation.targets.find(compiler::facts_of(run.target()).name) != std::string_view::npos)
    EXPECT_GT(caught, 0);
  if (caught + redundant > 0)
    std::cout << mutation.name << ": " << caught << " caught, " << redundant << " redundant\n";
}

void expect_mutants_caught(const KernelRun &run) {
  ASSERT_NO_FATAL_FAILURE(expect_right(run, run.ptx()));
  for (const Mutation &mutation : mutations)
    expect_mutants_caught(run, mutation);
}

/// With a causal mask, the first row tiles see no key and the last sees five tiles of them.
constexpr AttentionShape shape{.heads = 2, .q_len = 700, .k_len = 150, .dim = 64};

TEST(Sm90Mutants, OfTheOverlappedScheduleAreCaught) {
  expect_mutants_caught(
      ForwardRun(Target::sm90, {.mask = masks::causal()}, shape,
                 Schedule::parse("tile_m=128, tile_n=32, consumers=2, stages=2, "
                                 "lag=1, ping_pong=1, staged_store=2, lazy_rescale=0")));
}

TEST(Sm90Mutants, OfThePlainScheduleAreCaught) {
  expect_mutants_caught(
      ForwardRun(Target::sm90, {.mask = masks::causal()}, shape,
                 Schedule::parse("tile_m=64, tile_n=32, consumers=1, stages=2, "
                                 "lag=0, ping_pong=0, staged_store=0, lazy_rescale=0")));
}

// A planning kernel, table reads that the producer stages, and a bias that streams through a ring.
TEST(Sm90Mutants, OfAPlannedMaskWithTablesAreCaught) {
  constexpr int64_t length = 416;
  std::vector<int32_t> ids(length);
  for (int32_t token = 0; token < length; ++token)
    ids[token] = token / 150;
  const Buffer zeros(Device::emulator(), DType::f32, {1, 2, length, length});
  const Table<int, 2> doc("doc");
  const Table<float, 4> bias("bias");
  const std::vector<Binding> tables{doc = Tensor(ids.data(), {1, length}), bias = zeros};
  expect_mutants_caught(
      ForwardRun(Target::sm90, {.mask = masks::documents(doc), .score = scores::dense_bias(bias)},
                 {.heads = 2, .q_len = length, .k_len = length, .dim = 64},
                 Schedule::parse("tile_m=128, tile_n=32, consumers=2"), tables));
}

TEST(Sm80Mutants, OfTheForwardAreCaught) {
  for (const char *schedule : {"tile_n=32, stages=1", "tile_n=32, stages=3, consumers=2"})
    expect_mutants_caught(
        ForwardRun(Target::sm80, {.mask = masks::causal()}, shape, Schedule::parse(schedule)));
}

/// Four work items, of which the first visits three tiles of queries.
BackwardRun backward(Target target) {
  return {target,
          {.mask = masks::causal()},
          {.heads = 1, .q_len = 136, .k_len = 392, .dim = 64},
          Schedule::parse("split=0, tile_n=64, split_columns=0")};
}

TEST(Sm80Mutants, OfTheBackwardAreCaught) { expect_mutants_caught(backward(Target::sm80)); }

// In each, three work items see keys, which wraps the ring of Q, and three see none.
TEST(Sm100Mutants, OfTheForwardAreCaught) {
  expect_mutants_caught(ForwardRun(Target::sm100, {.mask = masks::causal()},
                                   {.heads = 3, .q_len = 400, .k_len = 100, .dim = 64},
                                   Schedule::parse("tile_n=32, stages=2")));
}

TEST(Sm100Mutants, OfAPairOfBlocksAreCaught) {
  expect_mutants_caught(ForwardRun(Target::sm100, {.mask = masks::causal()},
                                   {.heads = 3, .q_len = 620, .k_len = 100, .dim = 64},
                                   Schedule::parse("tile_m=512, tile_n=32, stages=2, pair=1")));
}

TEST(Sm100Mutants, OfTheBackwardAreCaught) { expect_mutants_caught(backward(Target::sm100)); }

/// How many instructions, each replaced alone, always cause a fault with these words. One that
/// causes none stays replaced, so that it cannot stand in for the next.
int count_needed(const KernelRun &run, const char *instruction, const char *replacement,
                 const char *words) {
  const std::regex pattern(instruction), wanted(words);
  Listing listing(run.ptx());
  int needed = 0;
  for (int line = 0; line < listing.size(); ++line) {
    if (!std::regex_match(listing.instruction(line), pattern))
      continue;
    const Listing mutant =
        listing.with(line, std::regex_replace(listing.instruction(line), pattern, replacement));
    std::vector<std::string> faults;
    for (const Options &options : schedules)
      faults.push_back(fault_of(run, mutant.ptx(), options));
    if (std::ranges::all_of(faults, &std::string::empty))
      listing = mutant;
    else if (std::ranges::all_of(faults,
                                 [&](auto &text) { return std::regex_search(text, wanted); }))
      ++needed;
  }
  expect_right(run, listing.ptx());
  return needed;
}

TEST(ProtocolMutants, OfTheLastArriverAreCaught) {
  for (const Target target : {Target::sm80, Target::sm90, Target::sm100}) {
    SCOPED_TRACE(compiler::facts_of(target).name);
    const LastArriverRun run(target);
    const char *fence = R"(fence\.acq_rel\.gpu.*)", *barrier = R"((bar|barrier)\.sync.*)";
    const char *race = "global-memory race: this read of `parts`";
    // One fence releases, and the other acquires.
    EXPECT_EQ(count_needed(run, fence, "", race), 2);
    EXPECT_EQ(count_needed(run, fence, "fence.acq_rel.cta;", race), 2);
    EXPECT_EQ(count_needed(run, fence, "fence.acquire.gpu;", race), 1);
    EXPECT_EQ(count_needed(run, fence, "fence.release.gpu;", race), 1);
    EXPECT_EQ(
        count_needed(run, R"(atom(\.relaxed)?(\.gpu)?(\.global\.inc.*))", "atom.cta$3", "scope"),
        1);
    // One barrier puts the stores before the release, and another hands on the count.
    EXPECT_EQ(count_needed(run, barrier, "", race), 1);
    EXPECT_GE(count_needed(run, barrier, "", "shared-memory race"), 1);
    const std::string read_only =
        std::regex_replace(run.ptx(), std::regex(R"(ld\.global)"), "$&.nc");
    EXPECT_TRUE(fault_of(run, read_only, {}).starts_with("stale read"));
  }
}

TEST(ProtocolMutants, OfAGatherByCpAsyncAreCaught) {
  for (const Target target : {Target::sm90, Target::sm100}) {
    SCOPED_TRACE(compiler::facts_of(target).name);
    const GatherRun run(target);
    const char *arrival = R"(cp\.async\.mbarrier\.arrive\.noinc(\S*)\s+(.*))";
    EXPECT_GT(count_needed(run, arrival, "", "deadlock"), 0);
    EXPECT_GT(count_needed(run, arrival, "cp.async.mbarrier.arrive$1 $2", "deadlock"), 0);
    EXPECT_GT(count_needed(run, arrival, "mbarrier.arrive$1 _, $2", "shared-memory race"), 0);
    EXPECT_GT(count_needed(run, R"(fence\.proxy\.async.*)", "", "follows an ordinary write"), 0);
    // The copiers wait for a free slot, and the reader for each of its operands.
    EXPECT_GE(count_needed(run, R"(mbarrier\.try_wait\S*\s+([^,]+),.*)", "mov.pred $1, 1;",
                           "race|mbarrier misuse"),
              3);
  }
}

} // namespace
} // namespace kiln::emulator::test
