// Paged caches, few queries and split keys.

#include "serving_call.h"

#include <kiln/stats.h>

#include <set>

namespace kiln::test {
namespace {

using testing::Each;
using testing::FloatNear;

/// `queries` for each sequence, over pages.
Batch decoding(const std::vector<int64_t> &k_lens, int64_t queries = 1) {
  return {.q_lens = std::vector(k_lens.size(), queries),
          .k_lens = k_lens,
          .queries = Queries::plain,
          .keys = Keys::paged};
}

Attention causal(int splits = 0) { return Attention({masks::causal()}, {.splits = splits}); }

class ServingPages : public testing::TestWithParam<int> {};

TEST_P(ServingPages, DecodeAndPrefill) {
  for (const int64_t queries : {1, 70}) {
    Batch batch = decoding({13, 300, 0, 256}, queries);
    batch.page_size = GetParam();
    EXPECT_TRUE(serves(causal(), batch));
  }
}

INSTANTIATE_TEST_SUITE_P(, ServingPages, testing::Values(1, 3, 4, 16, 48, 256),
                         testing::PrintToStringParamName());

class ServingGroups : public testing::TestWithParam<int> {};

TEST_P(ServingGroups, ShareATile) {
  // Each head has its own scores and sink, so that a row taken for another head shows.
  const Attention attention({masks::sliding_window(200), [](const Float &s, const Position &p) {
                               return s + Float((p.h + 2 * p.q + p.k) % 5);
                             }});
  for (const int64_t queries : std::set{1, std::min(5, 128 / GetParam())}) {
    Batch batch = decoding({290, 17}, queries);
    batch.heads = batch.kv_heads * GetParam();
    ServingCall call(batch);
    call.add_sinks();
    EXPECT_TRUE(call.is_right(attention));
  }
}

INSTANTIATE_TEST_SUITE_P(, ServingGroups, testing::Values(1, 3, 4, 7, 128),
                         testing::PrintToStringParamName());

TEST(ServingDecode, ReadsTheCacheOnceForAGroup) {
  REQUIRE_EMULATOR("it counts bytes");
  Batch batch = decoding({1024});
  batch.heads = 8;
  ServingCall call(batch);
  reset_emulator_counters();
  EXPECT_TRUE(call.is_right(causal()));
  const uint64_t cache_bytes = 2 * 2 * 1024 * 64 * sizeof(BFloat16);
  EXPECT_LT(emulator_counters().total.bytes_read, cache_bytes * 5 / 4);
}

TEST(ServingDecode, AMaskForEachHeadOfAGroup) {
  const Attention attention(
      {[](const Position &p) { return p.k <= p.q_pos && p.q_pos - p.k < 10 + 70 * p.h; }});
  EXPECT_TRUE(serves(attention, decoding({290, 17}, 3)));
}

TEST(ServingDecode, NanPastALengthChangesNothing) {
  for (const Keys keys : {Keys::lengths, Keys::paged}) {
    Batch batch = decoding({keys == Keys::paged ? 13 : 32});
    batch.keys = keys;
    batch.page_size = 4;
    batch.spare_rows = 96;
    ServingCall with_nan(batch);
    batch.unused = 0;
    ServingCall with_zeros(batch);
    EXPECT_TRUE(with_nan.is_right(causal()));
    EXPECT_TRUE(with_zeros.is_right(causal()));
    EXPECT_EQ(with_nan.out(), with_zeros.out());
  }
}

TEST(ServingDecode, SpeculativeTrees) {
  const Table<bool, 2> ancestor("ancestor");
  const Attention attention({[&](const Position &p) {
    const Int node = p.k - (p.k_len - p.q_len);
    return node < 0 || ancestor(p.q, node);
  }});
  const auto in_binary_tree = [](const Dims &i) {
    int64_t node = i[0];
    while (node > i[1])
      node = (node - 1) / 2;
    return node == i[1];
  };
  ServingCall call({.q_lens = {1, 7, 15, 2}, .k_lens = {200, 131, 390, 2}, .keys = Keys::paged});
  EXPECT_TRUE(call.is_right(
      attention, {ancestor = call.memory.input(DType::boolean, {15, 15}, in_binary_tree)}));
}

TEST(ServingDecode, PrefillAndDecodeInOneBatch) {
  // The first has few queries on average, and the second has many.
  for (const int64_t prompt : {150, 400})
    EXPECT_TRUE(serves(
        causal(),
        {.q_lens = {1, prompt, 0, 1, 3}, .k_lens = {300, 410, 20, 1, 129}, .keys = Keys::paged}));
}

TEST(ServingDecode, DropoutCountsWithinEachSequence) {
  ServingCall call({.q_lens = {2, 5}, .k_lens = {300, 40}, .keys = Keys::paged});
  call.arguments.dropout = {0.5, 3};
  EXPECT_TRUE(call.is_right(causal(2)));
}

TEST(ServingDecode, LatentDims) {
  Batch batch = decoding({200, 31}, 2);
  batch.heads = 16;
  batch.kv_heads = 1;
  batch.dim = 192;
  batch.v_dim = 128;
  EXPECT_TRUE(serves(causal(), batch));

  batch.dim = 576;
  batch.v_dim = 512;
  batch.page_size = 64;
  for (const int64_t heads : {16, 128}) {
    batch.heads = heads;
    ServingCall call(batch);
    call.arguments.v = call.arguments.k.sliced(3, 0, 512);
    EXPECT_TRUE(call.is_right(causal(2)));
  }
}

TEST(ServingDecode, ALatentCacheIsReadOnceUnderAnyVariant) {
  const Table<bool, 2> map("map");
  const Attention attention(
      {[&](const Position &p) { return p.k <= p.q_pos && map(p.b, p.k / 50); },
       [](const Float &s, const Position &p) { return 3 * tanh(s / 3) + Float((p.h + p.k) % 3); }});
  ServingCall call({.q_lens = {1, 5},
                    .k_lens = {512, 70},
                    .keys = Keys::paged,
                    .heads = 8,
                    .kv_heads = 1,
                    .dim = 576,
                    .v_dim = 512});
  call.arguments.v = call.arguments.k.sliced(3, 0, 512);
  call.add_sinks();
  const auto shows = [](const Dims &i) { return i[1] != 3; };
  reset_emulator_counters();
  EXPECT_TRUE(call.is_right(attention, {map = call.memory.input(DType::boolean, {2, 11}, shows)}));
  if (device().is_emulator() && device().target() == "sm90")
    EXPECT_EQ(emulator_counters().tensors["k"].bytes_read +
                  emulator_counters().tensors["v"].bytes_read,
              (512 + 70) * 576 * sizeof(BFloat16));
}

TEST(ServingDecode, FollowsNewLengthsAndPagesWithoutCompiling) {
  Batch batch = decoding({320});
  batch.spare_rows = 0;
  ServingCall call(batch);
  const Sequences &sequences = call.arguments.sequences;
  const Attention attention = causal();
  call.set(sequences.k_lengths, {16});
  EXPECT_TRUE(call.is_right(attention));

  const uint64_t compiles = stats().compiles;
  call.set(sequences.k_lengths, {300});
  EXPECT_TRUE(call.is_right(attention));
  call.memory.refill(*sequences.page_table, [](const Dims &i) { return 1 + i[1] % 7; });
  EXPECT_TRUE(call.is_right(attention));
  EXPECT_EQ(stats().compiles, compiles);
}

TEST(ServingDecode, BatchMatesChangeNoBits) {
  const Attention attention({masks::causal()}, {.batch_invariant = true});
  constexpr int64_t place = 17;
  for (const int64_t queries : {1, 70}) {
    Batch one{.q_lens = {queries}, .k_lens = {700}, .keys = Keys::paged};
    for (Filler *filler : {&one.q, &one.k, &one.v})
      *filler = [own = *filler](const Dims &i) { return own({place, i[1], i[2], i[3]}); };
    ServingCall alone(one);
    EXPECT_TRUE(alone.is_right(attention));

    // The mates put the batch on the other side of what counts as few queries.
    const int64_t theirs = queries == 1 ? 70 : 1;
    Batch all{.q_lens = std::vector<int64_t>(32, theirs),
              .k_lens = std::vector<int64_t>(32, 70),
              .keys = Keys::paged};
    all.q_lens[place] = queries;
    all.k_lens[place] = 700;
    ServingCall among(all);
    attention.forward(among.arguments);
    device().synchronize();
    for (const auto &[a, b] : {std::pair(alone.arguments.out, among.arguments.out),
                               std::pair(*alone.arguments.lse, *among.arguments.lse)})
      EXPECT_TRUE(alone.rows(a, 0, queries) == among.rows(b, place * theirs, queries)) << queries;
  }
}

TEST(ServingSplits, AnyCountWithOrWithoutSinks) {
  ServingCall call(decoding({700, 0, 129, 5}, 2));
  for (const int splits : {0, 1, 2, 3, 40})
    EXPECT_TRUE(call.is_right(causal(splits))) << splits;
  call.add_sinks();
  call.arguments.lse.reset();
  for (const int splits : {0, 3})
    EXPECT_TRUE(call.is_right(causal(splits))) << splits << " with sinks";
}

TEST(ServingSplits, OfManyQueriesAreMergedInWideTiles) {
  ServingCall call(
      {.q_lens = {130, 390}, .k_lens = {140, 40}, .keys = Keys::paged, .dim = 16, .v_dim = 136});
  call.add_sinks();
  EXPECT_TRUE(call.is_right(Attention({}, {.splits = 5})));
}

TEST(ServingSplits, AreChosenForOneLongSequence) {
  const Problem problem{.heads = 2, .kv_heads = 1, .q_len = 1, .k_len = 5000};
  EXPECT_TRUE(is_right(causal(), problem));
  if (!device().is_emulator())
    return;
  const auto bytes_written = [&](int splits) {
    reset_emulator_counters();
    causal(splits).forward(Call(problem).arguments);
    return emulator_counters().total.bytes_written;
  };
  EXPECT_GT(bytes_written(0), bytes_written(1)) << "there are no partial results";
}

TEST(ServingSplits, WindowsAndAScoreFunction) {
  const Scalar<int> window("window");
  const Attention attention({masks::streaming(4, window), scores::soft_cap(2)}, {.splits = 4});
  ServingCall call(decoding({900, 140}, 3));
  for (const int keys : {1, 150, 600})
    EXPECT_TRUE(call.is_right(attention, {window = keys})) << keys;
}

TEST(ServingSplits, PlannedMasks) {
  const Table<bool, 2> map("map");
  const Attention attention({[&](const Position &p) { return map(p.b, p.k / 100); }},
                            {.splits = 3});
  ServingCall call(decoding({1000, 400}, 2));
  const std::vector<Binding> bindings{
      map = call.memory.input(DType::boolean, {2, 10}, call.memory.coin(0.35))};
  EXPECT_TRUE(call.is_right(attention, bindings));
  call.poison_outputs();
  attention.forward(attention.plan(call.arguments, bindings), call.arguments, bindings);
  EXPECT_TRUE(call.holds_result_of(attention.variant(), bindings));
}

TEST(ServingSplits, RowsAndSplitsThatSeeNothing) {
  Call call({.q_len = 5, .k_len = 2});
  for (const int splits : {0, 4}) {
    EXPECT_TRUE(call.is_right(causal(splits)));
    EXPECT_THAT(rows_of(call.out(), 64, 0, 3), Each(0));
    EXPECT_THAT(rows_of(call.lse(), 1, 0, 3), Each(-INFINITY));
    EXPECT_EQ(rows_of(call.out(), 64, 3), rows_of(call.memory.values(call.arguments.v), 64, 0));
  }
}

TEST(ServingSplits, WorkedExamples) {
  struct Example {
    std::array<double, 4> scores, values;
    float result;
  };
  for (const Example &example : {Example{{1, 3, 4, 2}, {1, 2, 3, 4}, 2.786F},
                                 Example{{2, 1, 4, 3}, {10, 20, 30, 40}, 30.305F}}) {
    // Keys of no weight put the last two in another tile.
    for (const auto &[gap, splits] : {std::pair(0, 1), {254, 1}, {254, 2}}) {
      Call call({.q_len = 1, .k_len = 4 + gap});
      const auto spread = [gap](const std::array<double, 4> &four, double between) {
        return [=](const Dims &i) {
          return i[2] < 2 ? four[i[2]] : i[2] < 2 + gap ? between : four[i[2] - gap];
        };
      };
      call.memory.refill(call.arguments.q, [](const Dims &i) { return i[3] == 0; });
      call.memory.refill(call.arguments.k, spread(example.scores, -256));
      call.memory.refill(call.arguments.v, spread(example.values, 0));
      call.arguments.scale = 1;
      EXPECT_TRUE(call.is_right(causal(splits)));
      EXPECT_THAT(call.out(), Each(FloatNear(example.result, example.result / 128)));
    }
  }
}

} // namespace
} // namespace kiln::test
