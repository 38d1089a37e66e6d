// Small floats, tensors and schedules.

#include "test/helpers/evaluate.h"

#include <kiln/schedule.h>

#include <cmath>

namespace kiln::test {
namespace {

/// Checks every finite number, and the tie and both near-ties above it.
template <class Half>
void expect_rounding_to_nearest_even(uint16_t infinity) {
  const auto value_of = [](int bits) {
    Half half;
    half.bits = bits;
    return double{static_cast<float>(half)};
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const double tie = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(Half(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(tie, 0)).bits, bits);
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half(1e300).bits, infinity);
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(NAN))));
}

TEST(Float16, RoundsToNearestEven) {
  expect_rounding_to_nearest_even<Float16>(0x7c00);
  EXPECT_EQ(Float16(1).bits, 0x3c00);
  EXPECT_EQ(Float16(0x1p-24).bits, 1);
}

TEST(BFloat16, RoundsToNearestEven) {
  expect_rounding_to_nearest_even<BFloat16>(0x7f80);
  EXPECT_EQ(BFloat16(1).bits, 0x3f80);
}

TEST(Float8, RoundsToNearestEvenAndSaturates) {
  const auto value_of = [](int bits) {
    return bits < 8 ? std::ldexp(bits, -9) : std::ldexp(8 + bits % 8, bits / 8 - 10);
  };
  for (int bits = 0; bits < 0x7e; ++bits) {
    const double tie = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(static_cast<float>(Float8(-value_of(bits))), -value_of(bits));
    ASSERT_EQ(Float8(-value_of(bits)).bits, bits | 0x80);
    ASSERT_EQ(Float8(std::nextafter(tie, 0)).bits, bits);
    ASSERT_EQ(Float8(tie).bits, bits + bits % 2);
    ASSERT_EQ(Float8(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Float8(480)), 448);
  EXPECT_EQ(static_cast<float>(Float8(-INFINITY)), -448);
  EXPECT_EQ(Float8(NAN).bits, 0x7f);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float8(NAN))));
}

TEST(Tensor, MakesViews) {
  const std::array<float, 24> data{};
  const Tensor view = Tensor(data.data(), {2, 3, 4}).transposed(0, 1).sliced(0, 1, 2);
  EXPECT_EQ(view.shape(), Dims({2, 2, 4}));
  EXPECT_EQ(view.strides(), Dims({4, 12, 1}));
  EXPECT_EQ(view.data(), &data[4]);
}

TEST(Tensor, RefusesImpossibleShapes) {
  constexpr ErrorKind argument = ErrorKind::argument;
  constexpr int64_t huge = int64_t{1} << 40;
  EXPECT_THAT([] { Dims({1, 2, 3, 4, 5, 6}); }, throws(argument, "at most 5"));
  EXPECT_THAT([] { Tensor(nullptr, DType::f32, {2, -1}); }, throws(argument, "negative"));
  EXPECT_THAT([] { Tensor(nullptr, DType::f32, {huge, huge}); }, throws(argument, "2^63"));
  EXPECT_THAT([] { Tensor(nullptr, DType::f32, {2, 2}, {1}); }, throws(argument, "2 strides"));
  EXPECT_THAT([] { Tensor(nullptr, DType::f32, {2}).sliced(0, 1, 2); },
              throws(argument, "cannot take 2"));
  EXPECT_THAT([] { Tensor(nullptr, DType::f32, {2}).transposed(0, 1); },
              throws(argument, "no dimension 1"));
}

TEST(Schedule, ParsesMergesAndPrints) {
  const Schedule schedule =
      Schedule::parse(" tile_n = 64,lag=0 ").with_defaults({{"lag", 1}, {"stages", 3}});
  EXPECT_EQ(schedule.to_string(), "lag=0,stages=3,tile_n=64");
  EXPECT_EQ(schedule.get("consumers"), std::nullopt);
  EXPECT_EQ(Schedule::parse("").to_string(), "");
}

TEST(Schedule, RefusesBadOptions) {
  const auto parsing = [](const char *text) { return [=] { Schedule::parse(text); }; };
  constexpr ErrorKind schedule = ErrorKind::schedule;
  EXPECT_THAT(parsing("stage=2"), throws(schedule, "no option 'stage'", "stages"));
  EXPECT_THAT(parsing("stages=0"), throws(schedule, "stages", "from 1", "not 0"));
  EXPECT_THAT(parsing("tile_m=100"), throws(schedule, "multiple of 64"));
  for (const char *text : {"stages", "stages=", "stages=2x", "stages=99999999999", ",lag=1"})
    EXPECT_THAT(parsing(text), throws(schedule, "name=integer"));
}

} // namespace
} // namespace kiln::test
