// Dropout has a fresh pattern, or is an error.

#include "gradients.h"
#include "test/helpers/c_call.h"

namespace kiln::test {
namespace {

TEST(DropoutSeed, IsNeededInCAndCxx) {
  Call call({.q_len = 70});
  call.arguments.dropout = {.probability = 0.5};
  EXPECT_THAT([&] { Attention().forward(call.arguments); },
              throws(argument, "needs either a seed"));

  kiln_attention *attention = nullptr;
  ASSERT_EQ(kiln_attention_create(nullptr, nullptr, &attention), KILN_OK);
  CCall from_c(attention, call.arguments);
  EXPECT_EQ(kiln_forward(&from_c), KILN_ERROR_ARGUMENT);
  from_c.has_dropout_seed = 1;
  EXPECT_EQ(kiln_forward(&from_c), KILN_OK);
  call.arguments.dropout.seed = 0;
  EXPECT_TRUE(call.holds_result_of({}));
  kiln_attention_destroy(attention);
}

TEST(DropoutSeed, OnTheDeviceGivesThePatternOfItsValue) {
  Call call({.heads = 2, .q_len = 70});
  Gradients gradients(call);
  for (const int64_t seed : {int64_t{5}, -(int64_t{1} << 40)}) {
    call.arguments.dropout = {
        .probability = 0.3F,
        .seed_tensor = call.memory.input(DType::i64, {1}, all(static_cast<double>(seed)))};
    gradients.compute(Attention());
    call.arguments.dropout = {.probability = 0.3F, .seed = seed};
    EXPECT_TRUE(call.holds_result_of({}));
    EXPECT_TRUE(gradients.are_accurate({}));
  }
}

} // namespace
} // namespace kiln::test
