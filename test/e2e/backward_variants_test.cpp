// The gradients of the masks and score functions that people use, and of each table they learn.

#include "gradients.h"
#include "variant_cases.h"

namespace kiln::test {
namespace {

class BackwardVariants : public testing::TestWithParam<Case> {
protected:
  void expect_right(Problem problem, const AttentionOptions &options = {}) {
    if (GetParam().square != 0)
      problem.q_len = problem.k_len = GetParam().square;
    Inputs inputs{Call(problem)};
    const Attention attention(GetParam().make(inputs), options);
    EXPECT_TRUE(Gradients(inputs.call, inputs.float_tables).are_right(attention, inputs.bindings));
    if (!device().is_emulator() && !inputs.float_tables.empty())
      EXPECT_TRUE(Gradients(inputs.call).are_right(attention, inputs.bindings)) << "frozen tables";
  }
};

TEST_P(BackwardVariants, AreAccurate) {
  // Those that fix their lengths are long, and the same in every sequence.
  expect_right({.batch = GetParam().square == 0 ? 2 : 1, .heads = 2, .q_len = 141, .k_len = 275});
}

TEST_P(BackwardVariants, AreAccurateAtLength) {
  REQUIRE_GPU("too slow to emulate");
  expect_right({.batch = 2, .heads = 4, .kv_heads = 2, .q_len = 901, .k_len = 1299, .dim = 128});
}

TEST_P(BackwardVariants, AreAccurateWhenDeterministic) {
  REQUIRE_GPU("too slow to emulate");
  expect_right({.batch = 2, .heads = 2, .q_len = 521, .k_len = 779, .dtype = DType::f16},
               {.deterministic = true});
}

TEST(Backward, StreamsAnF32BiasOfSeveralPanels) {
  REQUIRE_THOROUGH_RUN();
  const Table<float, 4> bias("bias");
  Call call({.q_len = 140, .k_len = 264, .dim = 128});
  const Tensor values = call.memory.input(DType::f32, {1, 1, 140, 264}, call.memory.normal());
  EXPECT_TRUE(
      Gradients(call).are_right(Attention({.score = scores::dense_bias(bias)}), {bias = values}));
}

INSTANTIATE_TEST_SUITE_P(, BackwardVariants, testing::ValuesIn(variant_cases()),
                         testing::PrintToStringParamName());

} // namespace
} // namespace kiln::test
