// Derivatives of score functions, against finite differences of the functions in f64.

#include "test/helpers/evaluate.h"

#include <kiln/derivative.h>

#include <cmath>
#include <random>

namespace kiln::test {
namespace {

constexpr int64_t head = 1, query = 2, key = 3;

template <class Traced>
double run(const Traced &function, double s, const Bindings &bindings) {
  reference::Evaluator(*function.region(), -1, bindings)
      .evaluate({0, head, query, key, query, 8, 8}, {&s, 1});
  return s;
}

double value_at(const Score &score, double s, const Bindings &bindings = {}) {
  return run(score.traced(), s, bindings);
}

double slope_at(const Score &slope, double s, const Bindings &bindings = {}) {
  return slope.empty() ? 1 : value_at(slope, s, bindings);
}

double difference(const Score &score, double s, double step, const Bindings &bindings = {}) {
  return (value_at(score, s + step, bindings) - value_at(score, s - step, bindings)) / (2 * step);
}

/// The rules' constants are f32, which bounds the agreement.
auto is_near(double expected) {
  return testing::DoubleNear(expected, 1e-6 * (1 + std::abs(expected)));
}

#define SCORE(expression) Score([&](const Float &s, const Position &p) { return expression; })
#define EXPECT_SLOPE(expression, at, slope)                                                        \
  EXPECT_EQ(slope_at(derivative(SCORE(expression)), at), slope)
#define RULE(expression) std::pair(#expression, SCORE(expression))

TEST(Derivative, EveryRuleMatchesFiniteDifferences) {
  for (const auto &[name, score] : {RULE(s + s),
                                    RULE(3 - s),
                                    RULE(minimum(s, 0.5) * maximum(0.25, s)),
                                    RULE(clamp_min(s, -0.5) * clamp_max(0.25, s)),
                                    RULE(expm1(s) + log1p(s * s)),
                                    RULE(log2(s * s) + log10(3 + s * s)),
                                    RULE(atan2(s, 2 + sin(s))),
                                    RULE(s * floor(s + 0.123) + rint(s + 0.123)),
                                    RULE(Float(exp(Double(s)) * s)),
                                    RULE(s * s - s),
                                    RULE(-s),
                                    RULE(s * p.k),
                                    RULE(s / 3),
                                    RULE(3 / s),
                                    RULE(sin(s) / s),
                                    RULE(abs(s)),
                                    RULE(min(s, 0.5)),
                                    RULE(min(0.5, s)),
                                    RULE(max(s, s * s)),
                                    RULE(clamp(s, -1, 1)),
                                    RULE(clamp(0.1, -s, s)),
                                    RULE(select(s < 0, 2 * s, s * s)),
                                    RULE(select(p.q < p.k, s, 1) + select(s > 1, 0, s)),
                                    RULE(exp(s)),
                                    RULE(exp2(s)),
                                    RULE(log(s * s)),
                                    RULE(pow(s, 3)),
                                    RULE(pow(3, s)),
                                    RULE(pow(abs(s), s)),
                                    RULE(sqrt(s + 2)),
                                    RULE(tanh(s)),
                                    RULE(erf(s)),
                                    RULE(sin(s)),
                                    RULE(cos(s)),
                                    RULE(sigmoid(s)),
                                    RULE(s * Int(s)),
                                    RULE(Float(p.k)),
                                    RULE(scores::soft_cap(2)(s, p))})
    for (double s : {-1.7, -0.3, 0.4, 0.8, 2.2})
      EXPECT_THAT(slope_at(derivative(score), s), is_near(difference(score, s, 1e-6)))
          << name << " at " << s;
}

TEST(Derivative, IsEmptyWhereItIsAlwaysOne) {
  const Table<float, 1> slope("slope");
  const Table<float, 2> bias("bias");
  for (const Score &score :
       {Score(), scores::alibi(slope), scores::relative_bias(bias, 4), SCORE(-(p.k - s) * 1),
        SCORE(select(p.q < p.k, s + bias(p.q, p.k), s))})
    EXPECT_TRUE(derivative(score).empty());
  EXPECT_TRUE(derivatives(scores::relative_bias(bias, 4), "bias").at(0).partial.empty());
  EXPECT_FALSE(derivative(SCORE(select(p.q < p.k, s, 0))).empty());
}

TEST(Derivative, ReusesTheFunctionsValues) {
  const Score slope = derivative(SCORE(tanh(s) + 1));
  // s, tanh, its square, 1 and the difference.
  EXPECT_EQ(trace::operands_first(*slope.traced().region()).size(), 5);
}

TEST(Derivative, TheUntakenSideGivesZeroEvenIfItIsNaN) {
  EXPECT_SLOPE(select(s > 0, sqrt(s), 2 * s), -1, 2);
  EXPECT_SLOPE(select(s > 0, log(s), 0), 0, 0);
  EXPECT_SLOPE(sqrt(max(s, 0)), -1, 0);
  EXPECT_SLOPE(max(sqrt(s), 3 * s), -1, 3);
  EXPECT_SLOPE(min(exp(s), 5), 1000, 0);
  EXPECT_SLOPE(log(clamp(s, 0, 1)), -1, 0);
  EXPECT_SLOPE(select(s > 0, sqrt(s), 0) + select(s > 1, log(s), 0), -1, 0);
}

TEST(Derivative, IsDefinedAtCornersAndExtremes) {
  EXPECT_SLOPE(abs(s), 0, 0);
  EXPECT_SLOPE(max(s, 2 * s), 0, 1);
  EXPECT_SLOPE(clamp(s, -1, 1), 1, 1);
  EXPECT_SLOPE(pow(s, 0), 0, 0);
  EXPECT_SLOPE(pow(0, s), 2, 0);
  EXPECT_SLOPE(sigmoid(s), -1000, 0);
  EXPECT_SLOPE(sigmoid(s), 1000, 0);
}

TEST(Derivative, TakesAFunctionAtTheLimitOfDepth) {
  const Score deep = [](Float s, const Position &) {
    for (int i = 0; i < 250; ++i)
      s = sin(s);
    return s;
  };
  EXPECT_THAT(slope_at(derivative(deep), 0.1), is_near(difference(deep, 0.1, 1e-6)));
}

/// Operations on earlier values, so that subexpressions are shared.
Float random_expression(std::vector<Float> values, unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&] {
    return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 5)];
  };
  for (int step = 0; step < 10; ++step) {
    const Float a = pick(), b = pick(), c = pick();
    const std::array choices{a + b,
                             a - b,
                             a * b,
                             a / (1 + b * b),
                             min(a, b),
                             max(a, c),
                             abs(a),
                             tanh(a),
                             sin(a),
                             erf(a),
                             sigmoid(a),
                             select(a < b, c, a),
                             select(a > 0.1, log(a), b),
                             select(b > 0.1, pow(b, cos(a)), c)};
    values.push_back(choices[random() % choices.size()]);
  }
  return values.back();
}

class TableDerivatives : public testing::Test {
protected:
  /// The sum of the partials of the reads of this element.
  double derived(const Score &score, double s, int element) {
    double sum = 0;
    for (const TableDerivative &read : derivatives(score, "table"))
      if (std::clamp<double>(run(read.indices.at(0), s, bindings), 0, 3) == element)
        sum += slope_at(read.partial, s, bindings);
    return sum;
  }

  double measured(const Score &score, double s, int element) {
    const float middle = values[element];
    const float above = values[element] = middle + 1e-6F;
    const double high = value_at(score, s, bindings);
    const float below = values[element] = middle - 1e-6F;
    const double low = value_at(score, s, bindings);
    values[element] = middle;
    return (high - low) / (double{above} - below);
  }

  void expect_right(const Score &score, double s) {
    for (int element = 0; element < 4; ++element)
      EXPECT_THAT(derived(score, s, element), is_near(measured(score, s, element))) << element;
  }

  const Table<float, 1> table{"table"};
  std::array<float, 4> values{0.7F, -1.3F, 1.4F, 0.45F};
  const std::vector<Binding> bindings{table = Tensor(values.data(), {4})};
};

TEST_F(TableDerivatives, RandomExpressionsMatchFiniteDifferences) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Score score = SCORE(table(0) * random_expression({table(p.h), table(p.k), s}, seed));
    for (double s : {-0.83, 0.61}) {
      EXPECT_THAT(slope_at(derivative(score), s, bindings),
                  is_near(difference(score, s, 1e-6, bindings)));
      expect_right(score, s);
    }
  }
}

TEST_F(TableDerivatives, EachReadHasItsOwn) {
  const Score score = SCORE(table(p.h) * s + table(p.q) * table(p.k - 1));
  EXPECT_EQ(derivatives(score, "table").size(), 3);
  expect_right(score, 0.3);
}

TEST_F(TableDerivatives, AReadThatOnlyIndexesAnotherHasNone) {
  const Score score = SCORE(s * table(Int(table(p.q) + s)));
  EXPECT_EQ(derivatives(score, "table").size(), 1);
  expect_right(score, 0.3);
  expect_right(score, 1.9);
}

TEST_F(TableDerivatives, AReadOutsideTheFunctionCounts) {
  expect_right(scores::soft_cap(table(2)), 0.9);
}

TEST_F(TableDerivatives, IndicesAreInOrderAndNotClamped) {
  const Table<BFloat16, 2> bias("bias");
  const TableDerivative read = derivatives(SCORE(s + bias(p.h - 5, 10 * p.k)), "bias").at(0);
  ASSERT_EQ(read.indices.size(), 2);
  EXPECT_EQ(run(read.indices[0], 0, {}), head - 5);
  EXPECT_EQ(run(read.indices[1], 0, {}), 10 * key);
}

TEST_F(TableDerivatives, AGradientThatDoesNotExistIsAnError) {
  const Table<int, 1> ids("ids");
  const Table<bool, 1> flags("flags");
  const Score score = SCORE(select(flags(p.k) && table(p.k) > 0, s, ids(p.k)));
  const auto asking = [](const Score &of, const char *name) {
    return [=] { derivatives(of, name); };
  };
  constexpr ErrorKind argument = ErrorKind::argument;
  EXPECT_THAT(asking(Score(), "table"), throws(argument, "reads no table named 'table'"));
  EXPECT_THAT(asking(score, "other"), throws(argument, "reads no table named 'other'"));
  EXPECT_THAT(asking(score, "ids"), throws(argument, "'ids' holds i32"));
  EXPECT_THAT(asking(score, "flags"), throws(argument, "'flags' holds bool"));
  EXPECT_THAT(asking(score, "table"), throws(argument, "no gradient flows to table 'table'"));
}

} // namespace
} // namespace kiln::test
