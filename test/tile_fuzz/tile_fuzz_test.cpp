// A differential fuzzer of the compiler. Each seed draws a tile program, half of them with a
// schedule, and holds its kernel to the interpreter. The target is KILN_TARGET's.

#include "test/helpers/dice.h"
#include "test/tile_fuzz/program.h"

#include <kiln/error.h>

#include <cmath>
#include <iostream>
#include <regex>
#include <sstream>

namespace kiln::tile_fuzz {
namespace {

struct Verdict {
  enum class Kind : uint8_t { right, too_large, wrong, thrown };
  Kind kind = Kind::right;
  std::string message;

  bool is_failure() const { return kind >= Kind::wrong; }
};

Verdict compare(const std::vector<std::vector<float>> &actual, const std::vector<Array> &expected) {
  for (size_t index = 0; index < expected.size(); ++index) {
    const Array &array = expected[index];
    for (size_t i = 0; i < array.values.size(); ++i) {
      if (std::abs(actual[index][i] - array.values[i]) <= array.tolerance)
        continue;
      std::ostringstream message;
      message << 'x' << index << '[' << i / array.columns / array.rows << ", "
              << i / array.columns % array.rows << ", " << i % array.columns << "] is "
              << actual[index][i] << ", not " << array.values[i];
      return {Verdict::Kind::wrong, message.str()};
    }
  }
  return {};
}

/// Whether the program's tiles would all fit at once on any GPU, with room to spare for rings.
bool is_small(const Program &program) {
  const auto padded = [](int extent) { return (extent + 63) / 64 * 64; };
  int elements = 0;
  for (const int id : program.live_steps())
    elements += padded(program.steps[id].shape.rows) * padded(program.steps[id].shape.columns);
  return elements <= 4 * 64 * 64 && program.schedule.to_string().empty();
}

/// Only a lack of some resource may refuse a program, or one of two options that say so.
bool is_fair_refusal(const Program &program, const Error &error) {
  static const std::regex cause("registers|shared memory|tensor memory|split_columns=0");
  return error.kind() == ErrorKind::schedule && !is_small(program) &&
         (program.schedule.get("pair") == 1 || std::regex_search(error.what(), cause));
}

Verdict judge(const Program &program) {
  try {
    return compare(launch(program), interpret(program));
  } catch (const Error &error) {
    return {is_fair_refusal(program, error) ? Verdict::Kind::too_large : Verdict::Kind::thrown,
            error.what()};
  }
}

/// The program without a store, or with a pattern for a value. Nothing if it is so already.
std::optional<Program> without_step(Program program, int id) {
  Step &step = program.steps[id];
  if (step.op == Op::tabulate || step.op == Op::carried || has_body(step.op))
    return std::nullopt;
  step = {.op = Op::tabulate, .shape = step.shape, .dtype = step.dtype, .numbers = {1}};
  return program.live_steps().empty() ? std::nullopt : std::optional(program);
}

/// Takes away whatever the program does not need in order to fail in the same way.
void reduce(Program &program, Verdict &verdict) {
  const auto attempt = [&](const Program &smaller) {
    if (Verdict other = judge(smaller); other.kind == verdict.kind) {
      program = smaller;
      verdict = std::move(other);
    }
  };
  for (int id = static_cast<int>(program.steps.size()) - 1; id >= 0; --id)
    if (program.live_steps().contains(id))
      if (const std::optional<Program> smaller = without_step(program, id))
        attempt(*smaller);
  if (!program.schedule.to_string().empty()) {
    Program unscheduled = program;
    unscheduled.schedule = {};
    attempt(unscheduled);
  }
}

class TileFuzz : public testing::TestWithParam<int> {};

TEST_P(TileFuzz, MatchesTheInterpreter) {
  Program program = draw_program(GetParam());
  // A seed that is run alone may be one that crashes.
  if (testing::UnitTest::GetInstance()->test_to_run_count() == 1)
    std::cout << program.listing() << std::endl; // NOLINT(performance-avoid-endl)

  Verdict verdict = judge(program);
  if (verdict.kind == Verdict::Kind::too_large && !program.schedule.to_string().empty()) {
    program.schedule = {};
    verdict = judge(program);
  }
  if (verdict.kind == Verdict::Kind::too_large)
    GTEST_SKIP() << verdict.message;
  if (verdict.is_failure()) {
    reduce(program, verdict);
    FAIL() << "seed " << GetParam() << ": " << verdict.message << '\n' << program.listing();
  }
}

INSTANTIATE_TEST_SUITE_P(, TileFuzz, test::seeds(6), testing::PrintToStringParamName());

} // namespace
} // namespace kiln::tile_fuzz
