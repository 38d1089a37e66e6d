// The checks of a training call's arguments, none of which reads memory.

#include "test/helpers/evaluate.h"

#include <kiln/attention.h>

namespace kiln::test {
namespace {

constexpr ErrorKind argument = ErrorKind::argument;

Tensor halves(const Dims &shape) { return {nullptr, DType::bf16, shape}; }
Tensor floats(const Dims &shape) { return {nullptr, DType::f32, shape}; }

struct TrainingCall {
  AttentionArguments forward{halves({2, 4, 10, 64}),
                             halves({2, 2, 12, 64}),
                             halves({2, 2, 12, 32}),
                             halves({2, 4, 10, 32}),
                             floats({2, 4, 10}),
                             {},
                             floats({4}),
                             {0.1F, 7}};
  GradientArguments gradients{forward.out,
                              forward.q,
                              forward.k,
                              forward.v,
                              forward.lse,
                              forward.sinks,
                              {{"bias", floats({4, 9})}}};
};

#define VALIDATING(change)                                                                         \
  ([&] {                                                                                           \
    auto [forward, gradients] = TrainingCall();                                                    \
    change;                                                                                        \
    gradients.validate(forward);                                                                   \
  })

TEST(TrainingArguments, SinksAndDropout) {
  EXPECT_THAT(VALIDATING(forward.sinks = floats({2})),
              throws(argument, "'sinks'", "[heads] = [4]"));
  EXPECT_THAT(VALIDATING(forward.sinks = halves({4})), throws(argument, "'sinks'", "f32"));
  EXPECT_THAT(VALIDATING(forward.dropout.probability = 1), throws(argument, "below 1, not 1"));
}

TEST(TrainingArguments, GradientsNeedWhatTheyAreGradientsOf) {
  EXPECT_THAT(VALIDATING(forward.lse.reset()), throws(argument, "needs the forward's 'lse'"));
  EXPECT_THAT(VALIDATING(forward.sinks.reset()), throws(argument, "'dsinks'", "no 'sinks'"));
}

TEST(TrainingArguments, GradientsHaveTheirTensorsShapesAndDtypes) {
  EXPECT_THAT(VALIDATING(gradients.dout = forward.q), throws(argument, "'dout'", "[2, 4, 10, 32]"));
  EXPECT_THAT(VALIDATING(gradients.dq = {}), throws(argument, "'dq'", "shape of 'q'"));
  EXPECT_THAT(VALIDATING(gradients.dk = forward.v), throws(argument, "'dk'", "[2, 2, 12, 64]"));
  EXPECT_THAT(VALIDATING(gradients.dv = floats({2, 2, 12, 32})), throws(argument, "'dv'", "bf16"));
  EXPECT_THAT(VALIDATING(gradients.dlse = halves({2, 4, 10})), throws(argument, "'dlse'", "f32"));
  EXPECT_THAT(VALIDATING(gradients.dsinks = floats({1})), throws(argument, "'dsinks'", "[4]"));
}

TEST(TrainingArguments, TableGradientsAreDenseF32AndGivenOnce) {
  EXPECT_THAT(VALIDATING(gradients.tables[0].value = 1.0), throws(argument, "'bias'", "a number"));
  EXPECT_THAT(VALIDATING(gradients.tables[0].value = halves({4, 9})),
              throws(argument, "'bias'", "must be f32"));
  EXPECT_THAT(VALIDATING(gradients.tables[0].value = floats({9, 4}).transposed(0, 1)),
              throws(argument, "'bias'", "dense"));
  EXPECT_THAT(VALIDATING(gradients.tables.push_back({"bias", floats({4, 9})})),
              throws(argument, "'bias'", "twice"));
  EXPECT_NO_THROW(VALIDATING(gradients.tables[0].value = floats({9, 1}).transposed(0, 1))());
}

TEST(TrainingArguments, TheWorkspaceIsAligned) {
  alignas(256) std::array<std::byte, 512> memory{};
  EXPECT_NO_THROW(VALIDATING(gradients.workspace = memory)());
  EXPECT_THAT(VALIDATING(gradients.workspace = std::span(memory).subspan(128)),
              throws(argument, "workspace", "multiple of 256"));
}

} // namespace
} // namespace kiln::test
