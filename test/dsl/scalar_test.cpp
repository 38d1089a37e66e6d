// What each scalar operation means, as the reference evaluates it.

#include "test/helpers/evaluate.h"

#include <cmath>
#include <limits>

namespace kiln::test {
namespace {

constexpr int64_t least = std::numeric_limits<int64_t>::min();
constexpr int64_t most = std::numeric_limits<int64_t>::max();

#define EXPECT_HOLDS(condition) EXPECT_EQ(evaluate([&] { return condition; }), 1)
#define EXPECT_FAILS(condition) EXPECT_EQ(evaluate([&] { return condition; }), 0)
#define EXPECT_VALUE(expression, value)                                                            \
  EXPECT_DOUBLE_EQ(evaluate([&] { return expression; }), value)

static_assert(!std::is_convertible_v<Bool, bool>);
static_assert(!std::is_convertible_v<Float, Int> && !std::is_convertible_v<Bool, Int>);
static_assert(std::same_as<decltype(std::declval<Int>() / 2), Int>);
static_assert(std::same_as<decltype(std::declval<Int>() / 2.0), Float>);

TEST(Bool, FollowsTruthTables) {
  for (bool a : {false, true}) {
    for (bool b : {false, true}) {
      EXPECT_VALUE(Bool(a) && b, a && b);
      EXPECT_VALUE(Bool(a) || b, a || b);
      EXPECT_VALUE(Bool(a) ^ b, a != b);
      EXPECT_VALUE(Bool(a) == b, a == b);
      EXPECT_VALUE(select(a, Bool(b), !Bool(b)), a ? b : !b);
    }
  }
}

TEST(Int, Compares) {
  for (int a : {-1, 2, 3}) {
    EXPECT_VALUE(Int(a) < 2, a < 2);
    EXPECT_VALUE(Int(a) <= 2, a <= 2);
    EXPECT_VALUE(Int(a) > 2, a > 2);
    EXPECT_VALUE(Int(a) >= 2, a >= 2);
    EXPECT_VALUE(Int(a) == 2, a == 2);
    EXPECT_VALUE(Int(a) != 2, a != 2);
    EXPECT_VALUE(Int(a) > 2.5, a > 2.5);
  }
}

TEST(Int, DivisionRoundsDown) {
  for (auto [a, b, quotient, remainder] : {std::array{7, 2, 3, 1},
                                           {-7, 2, -4, 1},
                                           {7, -2, -4, -1},
                                           {-7, -2, 3, -1},
                                           {-6, 2, -3, 0},
                                           {7, 0, 0, 0}}) {
    EXPECT_VALUE(Int(a) / b, quotient);
    EXPECT_VALUE(Int(a) % b, remainder);
  }
}

TEST(Int, WrapsOnOverflow) {
  EXPECT_HOLDS(Int(most) + 1 == least);
  EXPECT_HOLDS(Int(most) * 2 == -2);
  EXPECT_HOLDS(-Int(least) == least && abs(Int(least)) == least);
  EXPECT_HOLDS(Int(least) / -1 == least && Int(least) % -1 == 0);
}

TEST(Int, ShiftsByAnyCount) {
  EXPECT_HOLDS(Int(3) << 4 == 48 && Int(-17) >> 2 == -5);
  EXPECT_HOLDS(Int(1) << 63 == least);
  EXPECT_HOLDS(Int(1) << 64 == 0 && Int(most) >> 64 == 0 && Int(-5) >> 1000 == -1);
  EXPECT_HOLDS(Int(5) << -1 == 5 && Int(5) >> -1 == 5);
}

TEST(Int, HasBitsAndLimits) {
  EXPECT_HOLDS((Int(12) & 10) == 8 && (Int(12) | 10) == 14 && (Int(12) ^ 10) == 6 && ~Int(5) == -6);
  EXPECT_HOLDS(min(Int(-3), 2) == -3 && max(Int(-3), 2) == 2 && abs(Int(-3)) == 3);
  EXPECT_HOLDS(clamp(Int(9), 0, 5) == 5 && clamp(Int(-9), 0, 5) == 0 && clamp(Int(3), 5, 0) == 0);
}

TEST(Int, FromFloatTruncatesAndSaturates) {
  EXPECT_HOLDS(Int(Float(2.9)) == 2 && Int(Float(-2.9)) == -2);
  EXPECT_HOLDS(Int(Float(1e30)) == int64_t{1} << 62 &&
               Int(Float(-INFINITY)) == -(int64_t{1} << 62));
  EXPECT_HOLDS(Int(Float(NAN)) == 0);
}

TEST(Float, HasTheUsualFunctions) {
  const Float x = 0.75;
  EXPECT_VALUE((x + 1) * 2 - x / 3, 3.25);
  EXPECT_VALUE(abs(-x) + clamp(x, 0, 0.5) + max(x, 2), 3.25);
  EXPECT_VALUE(exp(x), std::exp(0.75));
  EXPECT_VALUE(exp2(x), std::exp2(0.75));
  EXPECT_VALUE(log(x), std::log(0.75));
  EXPECT_VALUE(pow(x, 3), std::pow(0.75, 3));
  EXPECT_VALUE(sqrt(x), std::sqrt(0.75));
  EXPECT_VALUE(tanh(x), std::tanh(0.75));
  EXPECT_VALUE(sigmoid(x), 1 / (1 + std::exp(-0.75)));
  EXPECT_VALUE(erf(x), std::erf(0.75));
  EXPECT_VALUE(sin(x), std::sin(0.75));
  EXPECT_VALUE(cos(x), std::cos(0.75));
}

TEST(Float, ConstantsAreF32) { EXPECT_VALUE(Float(0.1), 0.1F); }

TEST(Float, NanIsUnorderedAndIgnoredByMinAndMax) {
  const Float nan = NAN;
  EXPECT_FAILS(nan == nan || nan < 1 || nan >= 1);
  EXPECT_HOLDS(nan != nan && min(nan, 1) == 1 && max(1, nan) == 1);
}

TEST(Unrolling, SumsAndSearches) {
  EXPECT_VALUE(sum(4, [](int i) { return Int(i) * i; }), 14);
  EXPECT_VALUE(sum(3, [](int i) { return Float(i) / 2; }), 1.5);
  EXPECT_HOLDS(any(4, [](int i) { return Int(i) == 3; }));
  EXPECT_FAILS(any(3, [](int i) { return Int(i) == 3; }));
  EXPECT_FAILS(any(0, [](int) { return Bool(true); }));
}

TEST(Table, ClampsIndicesAndFollowsStrides) {
  const Table<int32_t, 2> table("table");
  const std::array<int32_t, 6> values{0, 1, 2, 3, 4, 5};
  const Tensor columns = Tensor(values.data(), {2, 3}).transposed(0, 1);
  EXPECT_EQ(evaluate([&] { return table(2, 0); }, {table = columns}), 2);
  EXPECT_EQ(evaluate([&] { return table(-1, most); }, {table = columns}), 3);
  EXPECT_EQ(evaluate([&] { return table(table(table(1, 0), 0), 1); }, {table = columns}), 4);
}

TEST(Table, ReadsEveryDtype) {
  const auto read = []<class T>(T value) {
    const Table<T, 1> table("table");
    return evaluate([&] { return table(0); }, {table = Tensor(&value, {1})});
  };
  EXPECT_EQ(read(true), 1);
  EXPECT_EQ(read(-7), -7);
  EXPECT_EQ(read(int64_t{1} << 40), 0x1p40);
  EXPECT_EQ(read(Float16(-1.5)), -1.5);
  EXPECT_EQ(read(BFloat16(0x1p100)), 0x1p100);
  EXPECT_EQ(read(0.1F), 0.1F);
}

TEST(Table, WithoutElementsReadsAsZero) {
  const Table<float, 2> table("table");
  EXPECT_EQ(
      evaluate([&] { return table(1, 1) + 3; }, {table = Tensor(nullptr, DType::f32, {4, 0})}), 3);
}

TEST(Scalar, TakesItsBinding) {
  const Scalar<int> count("count");
  const Scalar<float> weight("weight");
  EXPECT_EQ(evaluate([&] { return count * weight; }, {weight = 2, count = -4, {"unused", 1.0}}),
            -8);
}

} // namespace
} // namespace kiln::test
