// Inputs of the kinds that have broken attention libraries.

#include "harness.h"

#include <limits>
#include <sys/mman.h>

namespace kiln::test {
namespace {

using testing::Each;
using testing::ElementsAreArray;
using testing::FloatNear;

TEST(EdgeCases, NanPastTheLengthIsNeverSeen) {
  Call call({.q_len = 5, .k_len = 32});
  const Filler cache = [normal = call.memory.normal()](const Dims &i) {
    return i[2] < 32 ? normal(i) : NAN;
  };
  for (Tensor *tensor : {&call.arguments.k, &call.arguments.v})
    *tensor = call.memory.input(DType::bf16, {1, 1, 128, 64}, cache).sliced(2, 0, 32);
  EXPECT_TRUE(call.is_right(Attention()));
}

TEST(EdgeCases, RowsThatSeeNothingAreZero) {
  Call call({.q_len = 5, .k_len = 2});
  ASSERT_TRUE(call.is_right(Attention({.mask = masks::causal()})));
  EXPECT_THAT(rows_of(call.out(), 64, 0, 3), Each(0));
  EXPECT_THAT(rows_of(call.lse(), 1, 0, 3), Each(-INFINITY));
  EXPECT_EQ(rows_of(call.out(), 64, 3), rows_of(call.memory.values(call.arguments.v), 64, 0));
}

TEST(EdgeCases, HiddenIsLowerThanAnyScore) {
  Call call({.q_len = 1, .k_len = 64, .dim = 128});
  call.memory.refill(call.arguments.q, all(1));
  call.memory.refill(call.arguments.k, [](const Dims &i) { return i[2] == 0 ? -480 : -512; });
  ASSERT_TRUE(call.is_right(Attention()));
  EXPECT_EQ(call.out(), rows_of(call.memory.values(call.arguments.v), 128, 0));
}

TEST(EdgeCases, HugeScoresGiveFiniteResults) {
  Call call({.q_len = 40, .k_len = 300});
  call.arguments.scale = 3e4; // Scores reach about 1e6.
  for (const Score &score :
       {Score(), Score([](const Float &s, const Position &) { return s + 1; })}) {
    Attention({.mask = masks::causal(), .score = score}).forward(call.arguments);
    EXPECT_THAT(call.out(), Each(FloatNear(0, 6))); // Each is a mean of normal values.
    EXPECT_THAT(call.lse(), Each(FloatNear(0, 2e6)));
  }
}

TEST(EdgeCases, ASingleKeyGivesItsValue) {
  Call call({.batch = 8, .q_len = 1, .dim = 16, .dtype = DType::f16});
  for (const Tensor &tensor : {call.arguments.q, call.arguments.k, call.arguments.v})
    call.memory.refill(tensor, call.memory.normal(3));
  ASSERT_TRUE(call.is_right(Attention()));
  EXPECT_EQ(call.out(), call.memory.values(call.arguments.v));
}

TEST(EdgeCases, ScoreFunctionOnARaggedTile) {
  const Attention attention(
      {masks::causal(), [](const Float &s, const Position &p) { return s + (p.q - p.k); }});
  EXPECT_TRUE(is_right(attention, {.q_len = 129}));
}

TEST(EdgeCases, ScalarsAtTheLimitsOfTheirTypes) {
  constexpr int64_t most = std::numeric_limits<int64_t>::max(), word = int64_t{1} << 32;
  const Scalar<int32_t> narrow("narrow");
  const Scalar<int64_t> wide("wide");
  Call call({.q_len = 131, .k_len = 140, .dim = 16});
  const auto masks_of = [](const Int &x) {
    return std::array{masks::sliding_window(x), masks::chunked(select(x == 0, 1, x)),
                      Mask([&](const Position &p) { return p.k + x <= p.q; }),
                      Mask([&](const Position &p) { return p.k * x < p.q; })};
  };
  for (const Mask &mask : masks_of(narrow))
    for (int64_t value : {int64_t{0}, int64_t{-1}, word / 2 - 1, -word / 2})
      EXPECT_TRUE(call.is_right(Attention({.mask = mask}), {narrow = value})) << value;
  for (const Mask &mask : masks_of(wide))
    for (int64_t value : {word + 5, -word + 5, most, most - 70, -most - 1})
      EXPECT_TRUE(call.is_right(Attention({.mask = mask}), {wide = value})) << value;
  EXPECT_THAT([&] { Attention({masks::chunked(narrow)}).forward(call.arguments, {narrow = 0}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("divided by zero")));
}

TEST(EdgeCases, MasksThatIgnoreTheKey) {
  for (const Mask &mask : {!Mask(), Mask([](const Position &p) { return p.h == 1; }),
                           Mask([](const Position &p) { return p.q > 70; })})
    EXPECT_TRUE(is_right(Attention({.mask = mask}), {.heads = 2, .q_len = 140, .dim = 16}));
}

TEST(EdgeCases, ScoresThatIgnoreTheProduct) {
  for (const Score &score : {Score([](const Float &, const Position &) { return 1; }),
                             Score([](const Float &, const Position &p) { return p.k % 3; })})
    EXPECT_TRUE(is_right(Attention({.score = score}), {.q_len = 140, .dim = 16}));
}

TEST(EdgeCases, FunctionsAtTheLimitOfDepth) {
  const Mask mask = [](const Position &p) {
    Int x = p.q;
    for (int i = 0; i < 127; ++i)
      x = min(x + 1, p.k_len - i % 7);
    return p.k < x - 100;
  };
  EXPECT_TRUE(is_right(Attention({.mask = mask}), {.q_len = 140, .k_len = 300, .dim = 16}));
}

TEST(EdgeCases, NoKeys) {
  const Table<int, 2> doc("doc");
  Call call({.heads = 2, .q_len = 130, .k_len = 0});
  const Tensor ids = call.memory.input(DType::i32, {1, 1}, all(0));
  for (const Mask &mask : {Mask(), masks::causal(), masks::documents(doc)}) {
    ASSERT_TRUE(call.is_right(Attention({.mask = mask}), {doc = ids}));
    EXPECT_THAT(call.out(), Each(0));
    EXPECT_THAT(call.lse(), Each(-INFINITY));
  }
}

TEST(EdgeCases, ATableWithoutElementsIsRefusedWhereAPairReadsIt) {
  const Table<int64_t, 2> offsets("offsets");
  const Attention attention({[&](const Position &p) { return p.k + offsets(p.b, p.k) <= p.q; }});
  Call call({.q_len = 140, .dim = 16});
  const Tensor empty = call.memory.input(DType::i64, {5, 0}, all(1));
  EXPECT_THAT([&] { attention.forward(call.arguments, {offsets = empty}); },
              throws(ErrorKind::argument, "table 'offsets' has extent 0"));
}

/// Tables that TMA could stream still broadcast, and are still held to their extents.
TEST(EdgeCases, DenseTablesOfOtherShapesThanTheProblem) {
  const Table<bool, 4> visible("visible");
  const Table<BFloat16, 4> bias("bias");
  const Attention attention({masks::dense(visible), scores::dense_bias(bias)});
  Call call({.batch = 2, .heads = 2, .q_len = 140, .k_len = 160, .dim = 16});
  const auto tables = [&](const Dims &shape) {
    return std::vector<Binding>{visible =
                                    call.memory.input(DType::boolean, shape, call.memory.coin(0.7)),
                                bias = call.memory.input(DType::bf16, shape, call.memory.normal())};
  };
  for (const Dims &shape : {Dims{1, 1, 140, 160}, {2, 1, 1, 160}, {1, 2, 140, 1}, {3, 3, 200, 208}})
    EXPECT_TRUE(call.is_right(attention, tables(shape))) << shape.to_string();
  for (const Dims &shape : {Dims{1, 1, 100, 160}, {1, 1, 140, 96}})
    EXPECT_THAT([&] { attention.forward(call.arguments, tables(shape)); },
                throws(ErrorKind::argument, "table 'visible' has extent"));
}

TEST(EdgeCases, ADenseBiasFitsBesideWideHeads) {
  const Table<float, 4> bias("bias");
  const Attention attention({masks::causal(), scores::dense_bias(bias)});
  for (int dim : {128, 256}) {
    Call call({.q_len = 144, .dim = dim});
    EXPECT_TRUE(call.is_right(
        attention, {bias = call.memory.input(DType::f32, {1, 1, 144, 144}, call.memory.normal())}));
  }
}

TEST(EdgeCases, NoQueriesHeadsOrBatch) {
  const Attention attention;
  EXPECT_TRUE(is_right(attention, {.q_len = 0, .k_len = 7}));
  EXPECT_TRUE(is_right(attention, {.heads = 0}));
  EXPECT_TRUE(is_right(attention, {.batch = 0}));
}

/// Address space of which the host touches only a few pages.
std::shared_ptr<void> reserve(size_t bytes) {
  if (!device().is_emulator()) {
    const Buffer buffer(device(), DType::boolean, {static_cast<int64_t>(bytes)});
    return {buffer.tensor().data(), [buffer](void *) {}};
  }
  void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED)
    throw std::bad_alloc();
  return {pages, [bytes](void *address) { munmap(address, bytes); }};
}

TEST(EdgeCases, OffsetsPast32Bits) {
  constexpr int64_t rows = 129, stride = 1 << 24;
  const std::shared_ptr<void> space = reserve(2 * ((rows - 1) * stride + 64));
  const Tensor sparse(space.get(), DType::bf16, {1, 1, rows, 64}, {0, 0, stride, 1});
  const Attention attention({.mask = masks::causal()});
  Call first({.q_len = rows});
  ASSERT_TRUE(first.is_right(attention));
  const Tensor dense = first.arguments.out;
  first.arguments.out = sparse;
  attention.forward(first.arguments);

  Call second({.q_len = rows});
  const auto attend_to = [&](const Tensor &x) {
    second.poison_outputs();
    attention.forward({x, x, x, second.arguments.out, second.arguments.lse});
    return second.out();
  };
  EXPECT_THAT(attend_to(sparse), ElementsAreArray(attend_to(dense)));
}

TEST(EdgeCases, MoreSequencesThanAGridDimensionHolds) {
  REQUIRE_GPU("too slow to emulate");
  Call call({.batch = 65536, .q_len = 1});
  ASSERT_TRUE(call.is_right(Attention()));
  EXPECT_TRUE(call.out() == call.memory.values(call.arguments.v));
}

TEST(EdgeCases, StoresStopAtAnOddHeadDim) {
  const Attention attention;
  for (int dim : {72, 104})
    for (Layout layout : {Layout::dense, Layout::padded})
      EXPECT_TRUE(
          is_right(attention, {.heads = 2, .q_len = 5, .k_len = 9, .dim = dim, .layout = layout}));
}

/// The emulator faults on a read past the table.
TEST(EdgeCases, PaddedPositionsReadNothingPastATable) {
  const Table<bool, 1> keep("keep");
  Call call({.q_len = 130});
  const Tensor flags = call.memory.input(DType::boolean, {130}, call.memory.coin(0.5));
  EXPECT_TRUE(call.is_right(Attention({.mask = [&](const Position &p) { return keep(p.q); }}),
                            {keep = flags}));
}

TEST(EdgeCases, RunsOfEmptyWorkItemsFinish) {
  const Table<bool, 1> works("works");
  Call call({.heads = device().is_emulator() ? 1 : 40, .q_len = 1024});
  const Tensor flags =
      call.memory.input(DType::boolean, {8}, [](const Dims &i) { return i[0] % 4 == 3; });
  for (const Mask &mask : {Mask([](const Position &p) { return p.q / 128 % 4 == 3; }),
                           Mask([&](const Position &p) { return works(p.q / 128); })}) {
    ASSERT_TRUE(call.is_right(Attention({.mask = mask}), {works = flags}));
    EXPECT_THAT(rows_of(call.out(), 64, 0, 3 * 128), Each(0));
  }
}

TEST(EdgeCases, TheMaskComesAfterTheScoreFunction) {
  Call call({.q_len = 2});
  ASSERT_TRUE(call.is_right(Attention({masks::causal(), scores::soft_cap(1)})));
  EXPECT_EQ(rows_of(call.out(), 64, 0), rows_of(call.memory.values(call.arguments.v), 64, 0));
}

/// One query over four keys, which lie in one tile or, with a gap between the pairs, in two.
float worked_example(std::array<double, 4> scores, std::array<double, 4> values, int second_pair) {
  Call call({.q_len = 1, .k_len = second_pair + 2, .dim = 8, .dtype = DType::f16});
  const auto spread = [&](const std::array<double, 4> &numbers, double in_gap) {
    return [=](const Dims &i) {
      return i[2] < 2              ? numbers[i[2]]
             : i[2] >= second_pair ? numbers[2 + i[2] - second_pair]
                                   : in_gap;
    };
  };
  call.memory.refill(call.arguments.q, [](const Dims &i) { return i[3] == 0; });
  call.memory.refill(call.arguments.k, spread(scores, -1000));
  call.memory.refill(call.arguments.v, spread(values, 1000));
  call.arguments.scale = 1;
  EXPECT_TRUE(call.is_right(Attention()));
  return call.out()[0];
}

TEST(EdgeCases, WorkedExamples) {
  for (int second_pair : {2, 300}) {
    EXPECT_NEAR(worked_example({1, 3, 4, 2}, {1, 2, 3, 4}, second_pair), 2.786, 0x1p-9);
    EXPECT_NEAR(worked_example({2, 1, 4, 3}, {10, 20, 30, 40}, second_pair), 30.305, 0x1p-6);
  }
}

} // namespace
} // namespace kiln::test
