// Attention in which each query has a list of keys.

#include "gradients.h"
#include "serving_call.h"

#include <kiln/cache.h>
#include <kiln/serving.h>

#include <cstdlib>
#include <filesystem>
#include <unistd.h>

namespace kiln::test {
namespace {

/// Each of these compiles many kernels of its own.
class MoreIndices : public testing::Test {
  void SetUp() override {
    if (!std::getenv("KILN_TEST_ALL"))
      GTEST_SKIP() << "slow to compile: set KILN_TEST_ALL";
  }
};

void give_lists(Call &call, int64_t heads, int64_t top, const Filler &key) {
  const Dims &q = call.arguments.q.shape();
  call.arguments.indices = call.memory.input(DType::i32, {q[0], heads, q[2], top}, key);
}

/// They have repeats, and about a fifth of their places are negative.
void give_random_lists(Call &call, int64_t heads, int64_t top) {
  const int64_t keys = call.problem.k_len;
  give_lists(call, heads, top, call.memory.uniform(-1 - keys / 4, keys - 1));
}

/// The rows of no sequence list nonsense.
void give_random_lists(ServingCall &call, const Batch &batch, int64_t top) {
  std::vector<int64_t> keys_of_row;
  for (size_t b = 0; b < batch.q_lens.size(); ++b)
    keys_of_row.insert(keys_of_row.end(), batch.q_lens[b], batch.k_lens[b]);
  give_lists(call, batch.kv_heads, top, [&](const Dims &i) {
    const size_t row = i[0] * batch.q_lens[0] + i[2];
    return row < keys_of_row.size() ? call.memory.uniform(-3, keys_of_row[row] - 1)(i) : 1e6;
  });
}

void put_values_in_keys(Call &call) {
  call.arguments.v = call.arguments.k.sliced(3, 0, call.problem.v_dim);
}

testing::AssertionResult is_right_both_ways(Call &call, const Attention &attention,
                                            const std::vector<Binding> &bindings = {},
                                            const std::vector<Binding> &learned = {}) {
  if (auto gradients = Gradients(call, learned).are_right(attention, bindings); !gradients)
    return gradients;
  return call.holds_result_of(attention.variant(), bindings);
}

constexpr Problem grouped{.batch = 2, .heads = 4, .kv_heads = 2, .q_len = 3, .k_len = 90};

TEST(Indices, ListsOfAnyLengthForEachKeyHeadOrForAll) {
  const Attention attention;
  for (const auto &[heads, top] : {std::pair{2, 150}, {1, 7}, {2, 0}}) {
    Call call(grouped);
    give_random_lists(call, heads, top);
    EXPECT_TRUE(is_right_both_ways(call, attention)) << top;
  }
}

TEST(Indices, ARepeatedKeyCountsTwiceAndANegativeOneNever) {
  Call call(grouped);
  call.memory.refill(call.arguments.q, all(0));
  call.memory.refill(call.arguments.v, [](const Dims &i) { return i[2] < 80 ? i[2] : NAN; });
  const std::vector<int> lists[] = {{8, -1, 8, 32}, {-1, INT32_MIN, -2, -1}, {0, 0, 0, 0}};
  give_lists(call, 1, 4, [&](const Dims &i) { return lists[i[2]][i[3]]; });
  Attention().forward(call.arguments);
  device().synchronize();
  EXPECT_THAT(rows_of(call.out(), 64, 0), testing::Each(16));
  EXPECT_THAT(rows_of(call.out(), 64, 1, 2), testing::Each(0));
  EXPECT_THAT(rows_of(call.lse(), 3, 0),
              testing::ElementsAre(testing::FloatNear(std::log(3), 1e-5), -INFINITY,
                                   testing::FloatNear(std::log(4), 1e-5)));
}

TEST(Indices, AnIndexPastTheLengthIsAnError) {
  Call call(grouped);
  give_lists(call, 2, 70, [](const Dims &i) { return i == Dims{1, 1, 2, 69} ? 90 : 89; });
  const Attention attention;
  EXPECT_THAT([&] { attention.forward(call.arguments); },
              records("'indices' holds 90 for query 2 and key head 1 of sequence 1", "90 keys"));
  EXPECT_TRUE(call.holds_result_of({}));
}

TEST(Indices, WrongArgumentsAreNamed) {
  Call call(grouped);
  const auto with = [&](DType dtype, const Dims &shape) {
    AttentionArguments arguments = call.arguments;
    arguments.indices = Tensor(nullptr, dtype, shape);
    return [=] { Attention().forward(arguments); };
  };
  EXPECT_THAT(with(DType::i32, {2, 3, 5}), throws(argument, "'indices'", "kv_heads or 1"));
  EXPECT_THAT(with(DType::i32, {2, 4, 3, 5}), throws(argument, "'indices'", "[2, 2, 3, 5]"));
  EXPECT_THAT(with(DType::i64, {2, 2, 3, 5}), throws(argument, "'indices' must be i32"));
  give_random_lists(call, 2, 5);
  const Prefix prefix{call.arguments.k.sliced(0, 0, 1), call.arguments.v.sliced(0, 0, 1)};
  EXPECT_THAT([&] { Cascade().forward(prefix, call.arguments); }, throws(argument, "'indices'"));
  for (Tensor *cache : {&call.arguments.k, &call.arguments.v})
    *cache = Tensor(nullptr, DType::e4m3, cache->shape());
  EXPECT_THAT(with(DType::i32, {2, 2, 3, 5}), throws(argument, "'indices' takes f16, bf16 or f32"));
}

TEST(Indices, TheBackwardTakesTheQueriesInRounds) {
  Call call({.batch = 2, .heads = 4, .kv_heads = 2, .q_len = 9, .k_len = 40});
  give_random_lists(call, 2, 60);
  const Attention whole, in_rounds({}, {.backward_schedule = {{"section_kib", 0}}});
  Gradients gradients(call);
  EXPECT_TRUE(gradients.are_right(in_rounds));
  EXPECT_LT(in_rounds.workspace_bytes(call.arguments, gradients.arguments),
            whole.workspace_bytes(call.arguments, gradients.arguments));
}

TEST(Indices, AKeyWithAllTheWeightLeavesNoGradient) {
  Call call(grouped);
  give_lists(call, 2, 60, [](const Dims &i) { return (7 * i[2] + i[3]) % 90; });
  call.arguments.scale = 4e3F;
  EXPECT_TRUE(is_right_both_ways(call, Attention()));
}

TEST(Indices, Float32) {
  Problem problem = grouped;
  problem.dtype = DType::f32;
  Call call(problem);
  give_random_lists(call, 2, 70);
  EXPECT_TRUE(is_right_both_ways(call, Attention()));
}

TEST_F(MoreIndices, Float32AtLatentDimsAndInTf32) {
  Call wide({.heads = 40,
             .kv_heads = 1,
             .q_len = 1,
             .k_len = 50,
             .dim = 576,
             .v_dim = 512,
             .dtype = DType::f32});
  put_values_in_keys(wide);
  give_random_lists(wide, 1, 40);
  EXPECT_TRUE(is_right_both_ways(wide, Attention()));

  Call call({.heads = 4, .kv_heads = 2, .q_len = 3, .k_len = 90, .dim = 72, .dtype = DType::f32});
  give_random_lists(call, 2, 70);
  call.arguments.dropout = {.probability = 0.25F, .seed = 1};
  for (const bool allows_tf32 : {false, true}) {
    call.arguments.allow_tf32 = allows_tf32;
    EXPECT_TRUE(is_right_both_ways(call, Attention({}, {.deterministic = !allows_tf32})));
  }
}

TEST(Indices, LatentDims) {
  Call call({.heads = 128, .kv_heads = 1, .q_len = 1, .k_len = 100, .dim = 576, .v_dim = 512});
  put_values_in_keys(call);
  give_random_lists(call, 1, 140);
  EXPECT_TRUE(is_right_both_ways(call, Attention()));
}

TEST(Indices, AVariantWithSinksAndDropoutInPackedPages) {
  const Table<float, 2> bias("bias");
  const Batch batch{.q_lens = {3, 0, 1, 2},
                    .k_lens = {70, 5, 33, 0},
                    .keys = Keys::paged,
                    .page_size = 12,
                    .dtype = DType::f16};
  ServingCall call(batch);
  give_random_lists(call, batch, 40);
  call.add_sinks();
  call.add_max_scores();
  call.arguments.dropout = {.probability = 0.2F, .seed = 1};
  const std::vector<Binding> table{bias = call.memory.input(DType::f32, {4, 17}, noise(4))};
  const Attention attention(
      {masks::sliding_window(50), chain(scores::soft_cap(5), scores::relative_bias(bias, 8))});
  EXPECT_TRUE(is_right_both_ways(call, attention, table, table));
}

TEST_F(MoreIndices, EveryFormOfSequences) {
  const Attention attention({.mask = masks::causal()});
  for (const auto &[queries, keys] : {std::pair{Queries::packed, Keys::packed},
                                      {Queries::plain, Keys::lengths},
                                      {Queries::plain, Keys::paged}}) {
    const Batch batch{.q_lens = {3, 3}, .k_lens = {50, 4}, .queries = queries, .keys = keys};
    ServingCall call(batch);
    give_random_lists(call, batch, 30);
    EXPECT_TRUE(is_right_both_ways(call, attention));

    // The second sequence has room for this key, which the mask would hide anyway.
    give_lists(call, 1, 1, all(4));
    EXPECT_THAT([&] { attention.forward(call.arguments); }, records("holds 4", "sequence 1"));
  }
}

TEST_F(MoreIndices, OnlyAListedKeyNeedsItsPage) {
  ServingCall call(
      {.q_lens = {2}, .k_lens = {40}, .queries = Queries::plain, .keys = Keys::paged, .unused = 1});
  call.set(call.arguments.sequences.page_table, {1, -1, 2});
  const Attention attention({.mask = masks::causal()});
  give_lists(call, 1, 16, [](const Dims &i) { return i[3]; });
  EXPECT_TRUE(call.is_right(attention));
  give_lists(call, 1, 17, [](const Dims &i) { return i[3]; });
  EXPECT_THAT([&] { attention.forward(call.arguments); }, records("page_table[0, 1] is -1"));
}

TEST_F(MoreIndices, HeadDimsAndGroups) {
  for (const auto &[heads, dim, v_dim, is_latent] : {std::tuple{1, 8, 8, false},
                                                     {6, 72, 40, true},
                                                     {16, 128, 128, false},
                                                     {96, 192, 128, false},
                                                     {3, 256, 256, false},
                                                     {2, 512, 512, true},
                                                     {2, 576, 512, false}}) {
    Call call({.heads = heads,
               .kv_heads = 1,
               .q_len = 2,
               .k_len = 50,
               .dim = dim,
               .v_dim = v_dim,
               .layout = Layout::padded});
    if (is_latent)
      put_values_in_keys(call);
    give_random_lists(call, 1, 70);
    EXPECT_TRUE(is_right_both_ways(call, Attention()));
  }
}

TEST_F(MoreIndices, KeysThatAMaskHidesFromAHeadAreNeverRead) {
  Call call(grouped);
  const Attention attention({.mask = [](Position p) { return p.k % 4 != p.h && p.k < 64; }});
  for (const Tensor &cache : {call.arguments.k, call.arguments.v})
    call.memory.refill(cache, [](const Dims &i) { return i[2] < 64 ? noise(1)(i) : NAN; });
  give_random_lists(call, 2, 50);
  Gradients gradients(call);
  gradients.add_dlse();
  EXPECT_TRUE(gradients.are_right(attention));
  EXPECT_TRUE(call.holds_result_of(attention.variant()));
}

TEST_F(MoreIndices, SplitsDivideTheList) {
  for (const int splits : {0, 3}) {
    Call call({.heads = 2, .kv_heads = 1, .q_len = 1, .k_len = 300});
    give_random_lists(call, 1, 600);
    call.add_sinks();
    EXPECT_TRUE(call.is_right(Attention({}, {.splits = splits})));
  }
}

TEST_F(MoreIndices, ABatchInvariantTokenHasTheSameBitsAlone) {
  const Attention attention({}, {.batch_invariant = true});
  Call call({.heads = 2, .kv_heads = 1, .q_len = 20, .k_len = 300});
  give_random_lists(call, 1, 600);
  ASSERT_TRUE(call.is_right(attention));
  const std::vector<float> together = call.out();
  AttentionArguments alone = call.arguments;
  for (Tensor *tensor : {&alone.q, &alone.out, &*alone.lse, &*alone.indices})
    *tensor = tensor->sliced(2, 7, 1);
  attention.forward(alone);
  device().synchronize();
  EXPECT_EQ(call.out(), together);
}

TEST_F(MoreIndices, ADeterministicBackwardIgnoresTheOrderOfItsAdditions) {
  const Table<float, 1> slope("slope");
  Call call({.heads = 4, .kv_heads = 2, .q_len = 12, .k_len = 20, .dim = 72});
  give_random_lists(call, 2, 30);
  const std::vector<Binding> table{slope = call.memory.input(DType::f32, {4}, all(0.125))};
  const Variant variant{.score = scores::alibi(slope)};
  Gradients gradients(call, table);
  ASSERT_TRUE(gradients.are_right(Attention(variant, {.deterministic = true}), table));
  const std::vector<float> first = gradients.values();
  gradients.compute(
      Attention(variant, {.deterministic = true, .backward_schedule = {{"section_kib", 0}}}),
      table);
  EXPECT_EQ(gradients.values(), first);
}

TEST_F(MoreIndices, AHugeFillLeavesEqualWeights) {
  Call call(grouped);
  give_lists(call, 1, 8, [](const Dims &i) { return i[3]; });
  Gradients gradients(call);
  call.memory.refill(gradients.arguments.dout, all(1));
  gradients.compute(Attention({.score = [](Float s, Position) { return s - 1e12F; }}));
  // Each key has an eighth of the weight of two heads' three queries.
  EXPECT_THAT(rows_of(gradients.dv(), 64, 0, 8), testing::Each(0.75));
  EXPECT_THAT(rows_of(gradients.dv(), 64, 8, 82), testing::Each(0));
}

TEST_F(MoreIndices, OnlyListedPairsMustStayWithinTheirTables) {
  const Table<float, 1> bias("bias");
  const Attention attention({.score = [&](Float s, Position p) { return s + bias(p.k); }});
  Call call(grouped);
  const std::vector<Binding> table{bias = call.memory.input(DType::f32, {30}, noise(5))};
  give_lists(call, 2, 20, call.memory.uniform(-1, 29));
  EXPECT_TRUE(call.is_right(attention, table));
  reference::check_indices(attention.variant(), call.on_host(), call.memory.on_host(table));
  give_lists(call, 2, 20, [](const Dims &i) { return i == Dims{1, 1, 2, 19} ? 30 : 0; });
  EXPECT_THAT([&] { attention.forward(call.arguments, table); }, records("'bias'", "30"));
}

TEST_F(MoreIndices, AnExportedFileServesAnyLists) {
  const std::string path = list_cache().folder + "/indices-" + std::to_string(getpid());
  std::filesystem::create_directories(list_cache().folder);
  Call example(grouped);
  give_random_lists(example, 2, 4);
  Attention().export_to(path, {{example.arguments, Gradients(example).arguments}});
  const Attention loaded = Attention::load(path);
  std::filesystem::remove(path);

  Call call({.heads = 2, .kv_heads = 1, .q_len = 2, .k_len = 200});
  EXPECT_THAT([&] { loaded.forward(call.arguments); }, throws(argument, "no kernel", "indices"));
  put_values_in_keys(call);
  give_random_lists(call, 1, 520);
  EXPECT_TRUE(is_right_both_ways(call, loaded));
}

} // namespace
} // namespace kiln::test
