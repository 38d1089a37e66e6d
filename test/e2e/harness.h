#pragma once

// Runs kernels on the best device and judges them on the host, through public headers only.

#include "test/helpers/throws.h"

#include <kiln/attention.h>
#include <kiln/device.h>
#include <kiln/masks.h>
#include <kiln/reference.h>
#include <kiln/scores.h>

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

#define REQUIRE_GPU(why)                                                                           \
  if (device().is_emulator())                                                                      \
  GTEST_SKIP() << "needs a GPU: " why

#define REQUIRE_EMULATOR(why)                                                                      \
  if (!device().is_emulator())                                                                     \
  GTEST_SKIP() << "needs the emulator: " why

#define REQUIRE_THOROUGH_RUN()                                                                     \
  if (device().is_emulator() && !std::getenv("KILN_TEST_ALL"))                                     \
  GTEST_SKIP() << "slow to emulate: set KILN_TEST_ALL"

namespace kiln::test {

constexpr ErrorKind argument = ErrorKind::argument;

const Device &device();

/// An element's value from its indices.
using Filler = std::function<double(const Dims &)>;

inline Filler all(double value) {
  return [=](const Dims &) { return value; };
}

inline std::vector<float> rows_of(const std::vector<float> &matrix, int dim, int first,
                                  int count = 1) {
  return {matrix.begin() + first * dim, matrix.begin() + (first + count) * dim};
}

/// How a tensor of [..., heads, length, dim] or [length, dim] lies in memory.
enum class Layout {
  dense,
  tokens_major, ///< Heads vary faster than positions.
  padded,       ///< With a gap after each row, each head and each sequence.
};

/// Owns tensors on the device. Around and between a float input's elements is NaN. An output and
/// its surroundings hold a poison value.
class Memory {
public:
  Tensor input(DType dtype, const Dims &shape, const Filler &value, Layout layout = Layout::dense);
  Tensor output(DType dtype, const Dims &shape, Layout layout = Layout::dense);
  /// Changes a whole tensor in place.
  void refill(const Tensor &tensor, const Filler &value);
  void poison(const Tensor &output);

  Filler normal(double deviation = 1);
  /// Integers from `least` to `most`.
  Filler uniform(int64_t least, int64_t most);
  Filler coin(double chance_of_one);

  /// The same view of a host copy of what the device holds now.
  Tensor on_host(const Tensor &tensor);
  std::vector<Binding> on_host(std::vector<Binding> bindings);
  /// In row-major order.
  std::vector<float> values(const Tensor &tensor);
  /// Whether everything near the output kept its poison.
  testing::AssertionResult has_intact_guards(const Tensor &output);
  /// Whether all of the output, and nothing near it, lost its poison.
  testing::AssertionResult is_written_exactly(const Tensor &output);

private:
  Tensor allocate(DType dtype, const Dims &shape, Layout layout);
  void write(const Tensor &tensor, float background, const Filler &value);
  Buffer &buffer_of(const Tensor &tensor);
  int64_t first_element(const Tensor &tensor);

  std::vector<Buffer> buffers_;
  std::vector<Buffer> host_copies_;
  std::mt19937_64 random_;
};

struct Problem {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t kv_heads = heads;
  int64_t q_len = 128;
  int64_t k_len = q_len;
  int64_t dim = 64;
  int64_t v_dim = dim;
  DType dtype = DType::bf16;
  Layout layout = Layout::dense;
};

/// One call's tensors: normal random inputs, and poisoned outputs with an LSE.
struct Call {
  explicit Call(const Problem &problem);

  /// Poisons the outputs, runs, and judges.
  testing::AssertionResult is_right(const Attention &attention,
                                    const std::vector<Binding> &bindings = {});
  /// Judges what the outputs hold: their guards, and the accuracy rule.
  testing::AssertionResult holds_result_of(const Variant &variant,
                                           const std::vector<Binding> &bindings = {});
  void poison_outputs();
  /// Gives each head a random sink logit.
  void add_sinks();
  void add_max_scores();

  /// The arguments, over host copies of what the device holds now.
  AttentionArguments on_host();
  /// Enough rows for all of the sizes that the emulator runs.
  reference::Sample sample() const;
  std::string description() const;

  std::vector<float> out() { return memory.values(arguments.out); }
  std::vector<float> lse() { return memory.values(*arguments.lse); }

  std::vector<Tensor> outputs() const;

  Problem problem;
  Memory memory;
  AttentionArguments arguments;
};

inline testing::AssertionResult is_right(const Attention &attention, const Problem &problem,
                                         const std::vector<Binding> &bindings = {}) {
  return Call(problem).is_right(attention, bindings);
}

/// Matches a call that returns, and whose kernels record a fault with these words, once.
template <class... Fragments>
auto records(const Fragments &...fragments) {
  const auto later = [](const std::function<void()> &call) {
    call();
    return std::function<void()>(check);
  };
  return testing::ResultOf(later, throws(argument, fragments...));
}

/// The tiles that the emulator multiplied since its counters were reset.
double tiles_visited(const Kernel &kernel, const Problem &problem);
/// The tiles of that kernel's size with a visible pair, over all sequences and heads.
int64_t tiles_needed(const Kernel &kernel, const Mask &mask, const Problem &problem,
                     const std::vector<Binding> &host_bindings = {});

} // namespace kiln::test
