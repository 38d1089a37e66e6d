// Dropout's pattern: its statistics, and that the host and a kernel agree on it.

#include "attention/calls.h"
#include "kernels/dropout.h"
#include "test/helpers/evaluate.h"

#include <cmath>

namespace kiln::test {
namespace {

constexpr int side = 256;

/// Each pair's outcome, standardized to mean 0 and variance 1.
class Pattern {
public:
  explicit Pattern(const Dropout &dropout, int64_t b = 0, int64_t h = 0, int64_t first = 0) {
    const double p = dropout.probability;
    for (int64_t i = 0; i < side * side; ++i) {
      const bool drops = !dropout.keeps(b, h, first + i / side, first + i % side);
      values_.push_back((drops - p) / std::sqrt(p * (1 - p)));
    }
  }

  /// Wraps around.
  double operator()(int q, int k) const { return values_[q % side * side + k % side]; }

private:
  std::vector<double> values_;
};

/// How many standard deviations the sum of uncorrelated terms of variance 1 is from 0.
double deviations(const std::function<double(int, int)> &term) {
  double sum = 0;
  for (int i = 0; i < side * side; ++i)
    sum += term(i / side, i % side);
  return std::abs(sum) / side;
}

constexpr double bound = 4;

#define EXPECT_UNBIASED(term) EXPECT_LT(deviations([&](int q, int k) { return term; }), bound)

class DropoutPattern : public testing::TestWithParam<float> {
protected:
  const Dropout dropout{GetParam(), 7};
  const Pattern x{dropout};
};

INSTANTIATE_TEST_SUITE_P(, DropoutPattern, testing::Values(0.1F, 0.5F));

TEST_P(DropoutPattern, HasTheRateInAllAndInEachRowAndColumn) {
  EXPECT_UNBIASED(x(q, k));
  double rows = 0, columns = 0;
  for (int i = 0; i < side; ++i) {
    double row = 0, column = 0;
    for (int j = 0; j < side; ++j) {
      row += x(i, j);
      column += x(j, i);
    }
    rows += row * row / side;
    columns += column * column / side;
  }
  // Each is chi-squared, with `side` degrees of freedom.
  EXPECT_NEAR(rows, side, bound * std::sqrt(2 * side));
  EXPECT_NEAR(columns, side, bound * std::sqrt(2 * side));
}

TEST_P(DropoutPattern, NeighboursAndRectanglesAreIndependent) {
  for (int step : {1, 2, 8, 64}) {
    SCOPED_TRACE(step);
    EXPECT_UNBIASED(x(q, k) * x(q + step, k));
    EXPECT_UNBIASED(x(q, k) * x(q, k + step));
    EXPECT_UNBIASED(x(q, k) * x(q + step, k + step));
    EXPECT_UNBIASED(x(q, k) * x(q + step, k) * x(q, k + step) * x(q + step, k + step));
  }
  EXPECT_UNBIASED(q < k ? std::sqrt(2) * x(q, k) * x(k, q) : 0);
}

TEST_P(DropoutPattern, HeadsSequencesAndSeedsAreIndependent) {
  const float p = dropout.probability;
  const std::array patterns{x,
                            Pattern(dropout, 1, 0),
                            Pattern(dropout, 0, 1),
                            Pattern(dropout, 0, 0, 1 << 29),
                            Pattern({p, *dropout.seed + 1}),
                            Pattern({p, *dropout.seed + (1ULL << 63)})};
  for (size_t i = 0; i < patterns.size(); ++i)
    for (size_t j = 0; j < i; ++j)
      EXPECT_UNBIASED(patterns[i](q, k) * patterns[j](q, k)) << i << " and " << j;
}

TEST(Dropout, TheTracedPatternIsTheHosts) {
  const kernels::TracedDropout traced;
  const Score scaled = [&](const Float &, const Position &p) {
    return traced.drop(traced.scale(), p);
  };
  const Dropout dropout{0.75F, 0xfedcba9876543210};
  const std::array values = attention::dropout_bindings(dropout);
  reference::Evaluator evaluator(*scaled.traced().region(), 3, Bindings(values));
  std::vector<double> row(side);
  for (int64_t q : {0, 1, 1000000000}) {
    evaluator.evaluate({3, 5, q, 0, 0, 0, 0}, row);
    for (int k = 0; k < side; ++k)
      ASSERT_EQ(row[k], dropout.keeps(3, 5, q, k) ? 4 : 0) << q << ", " << k;
  }
}

TEST(Dropout, TakesProbabilitiesFromZeroToBelowOne) {
  for (int k = 0; k < side; ++k) {
    EXPECT_TRUE(Dropout{0}.keeps(0, 0, 0, k));
    EXPECT_FALSE((Dropout{std::nextafter(1.0F, 0.0F), 7}.keeps(0, 0, 0, k)));
  }
  for (float p : {-0.1F, 1.0F, NAN})
    EXPECT_THAT([&] { Dropout{p}.keeps(0, 0, 0, 0); }, throws(ErrorKind::argument, "below 1"));
}

} // namespace
} // namespace kiln::test
