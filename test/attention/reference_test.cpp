// The reference must be right, and its check must be able to fail.

#include "test/helpers/evaluate.h"

#include <kiln/picture.h>
#include <kiln/reference.h>

#include <cmath>
#include <random>

namespace kiln::test {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;

/// Rows of 8 equal values.
std::vector<Float16> rows_of(std::initializer_list<double> values) {
  std::vector<Float16> rows;
  for (double value : values)
    rows.insert(rows.end(), 8, Float16(value));
  return rows;
}

Tensor head_of(const std::vector<Float16> &rows) {
  return {rows.data(), {1, 1, std::ssize(rows) / 8, 8}};
}

/// One query, with scores 1, 3, 4, 2 over values 1, 2, 3, 4.
class Reference : public testing::Test {
protected:
  std::vector<Float16> q = rows_of({1}), k = rows_of({1, 3, 4, 2}), v = rows_of({1, 2, 3, 4});
  std::vector<Float16> out = rows_of({2.786});
  float lse = std::log(std::exp(1.0F) + std::exp(2.0F) + std::exp(3.0F) + std::exp(4.0F));
  AttentionArguments arguments{
      head_of(q), head_of(k), head_of(v), head_of(out), Tensor(&lse, {1, 1, 1}), 0.125F};
};

TEST_F(Reference, SolvesAWorkedExample) {
  const reference::AttentionResult result = reference::attention({}, arguments);
  EXPECT_THAT(result.out,
              testing::AllOf(testing::SizeIs(8), testing::Each(DoubleNear(2.786, 5e-4))));
  EXPECT_THAT(result.lse, testing::ElementsAre(DoubleNear(lse, 1e-6)));
}

TEST_F(Reference, ScalesThenScoresThenMasks) {
  const Variant variant{[](const Position &p) { return p.k < 2; },
                        [](const Float &s, const Position &) { return s * s; }};
  const double first = std::exp(1), second = std::exp(9);
  EXPECT_NEAR(reference::attention(variant, arguments).out[0],
              (first + 2 * second) / (first + second), 1e-12);
}

TEST_F(Reference, GivesZeroForARowThatSeesNothing) {
  const reference::AttentionResult result = reference::attention({!Mask()}, arguments);
  EXPECT_EQ(result.out[0], 0);
  EXPECT_EQ(result.lse[0], -INFINITY);
}

TEST_F(Reference, AddsASinkToTheDenominator) {
  const float sink = lse; // As heavy as all the keys.
  arguments.sinks = Tensor(&sink, {1});
  const reference::AttentionResult result = reference::attention({}, arguments);
  EXPECT_NEAR(result.out[0], 2.786 / 2, 5e-4);
  EXPECT_NEAR(result.lse[0], lse + std::log(2), 1e-6);
  EXPECT_EQ(reference::attention({!Mask()}, arguments).lse[0], sink);
}

TEST_F(Reference, DropsWeightsAfterTheSoftmax) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    arguments.dropout = {0.75, seed};
    double wanted = 0;
    for (int key = 0; key < 4; ++key)
      if (arguments.dropout.keeps(0, 0, 0, key))
        wanted += 4 * std::exp(float(k[8 * key]) - lse) * float(v[8 * key]);
    const reference::AttentionResult result = reference::attention({}, arguments);
    EXPECT_NEAR(result.out[0], wanted, 1e-5);
    EXPECT_NEAR(result.lse[0], lse, 1e-6);
  }
}

TEST_F(Reference, PassesARoundedResult) {
  const reference::Accuracy accuracy = reference::check(Variant(), arguments);
  EXPECT_TRUE(accuracy.passed()) << accuracy.to_string();
  EXPECT_EQ(accuracy.rows, 1);
  EXPECT_LT(accuracy.limit, 3 * 0x1p-9);
}

TEST_F(Reference, FailsAWrongOutput) {
  for (double wrong : {2.795, double{NAN}, double{INFINITY}}) {
    out[5] = Float16(wrong);
    EXPECT_THAT(reference::check(Variant(), arguments).to_string(),
                testing::AllOf(HasSubstr("FAILED"), HasSubstr("out[0, 0, 0, 5]")));
  }
}

TEST_F(Reference, FailsAWrongLse) {
  for (float wrong : {lse + 0.002F, NAN, -INFINITY}) {
    lse = wrong;
    EXPECT_FALSE(reference::check(Variant(), arguments).passed());
  }
}

TEST_F(Reference, SamplesTheLastRow) {
  out.assign(8000, Float16(2.786));
  arguments.q = Tensor(q.data(), DType::f16, {1, 1, 1000, 8}, {0, 0, 0, 1});
  arguments.out = head_of(out);
  arguments.lse.reset();
  EXPECT_EQ(reference::check(Variant(), arguments, {}, {.rows = 10}).rows, 10);
  EXPECT_TRUE(reference::check(Variant(), arguments, {}, {.rows = 10}).passed());
  out.back() = Float16(0);
  EXPECT_FALSE(reference::check(Variant(), arguments, {}, {.rows = 10}).passed());
}

TEST_F(Reference, RefusesMissingData) {
  arguments.k = Tensor(nullptr, DType::f16, arguments.k.shape());
  EXPECT_THAT([&] { reference::check(Variant(), arguments); },
              throws(ErrorKind::argument, "'k'", "host memory"));
}

TEST_F(Reference, FindsClampedReadsThatAffectAVisiblePair) {
  const Table<int32_t, 2> table("table");
  const std::array<int32_t, 3> ones{1, 1, 1};
  const auto checking = [&](const Mask &mask, const Score &score = {}) {
    return [=, this] {
      reference::check_indices({mask, score}, arguments, {table = Tensor(ones.data(), {1, 3})});
    };
  };
  const std::string read = line(1);
  const Mask reads = [&](const Position &p) { return table(7, p.k) == 1; };
  const Mask fits = [](const Position &p) { return p.k < 3; };
  const Score adds = [&](const Float &s, const Position &p) { return s + table(0, p.k - 1); };
  const Score guards = [&](const Float &s, const Position &p) {
    return select(p.k > 0, adds(s, p), s);
  };

  EXPECT_THAT(checking(reads), throws(ErrorKind::argument, read, "'table'", "index 3", "k = 3"));
  EXPECT_THAT(checking(fits, adds), throws(ErrorKind::argument, "index -1", "k = 0"));
  EXPECT_NO_THROW(checking(reads && fits)());
  EXPECT_NO_THROW(checking(reads || !fits)());
  EXPECT_NO_THROW(checking(!fits, adds)());
  EXPECT_NO_THROW(checking({}, guards)());
}

TEST_F(Reference, ChecksAGemmWithItsEpilogue) {
  const Epilogue epilogue = [](const Float &sum, const Int &, const Int &column) {
    return sum + column;
  };
  const std::array product{Float16(8), Float16(25), Float16(34), Float16(19)};
  const GemmArguments operands{Tensor(q.data(), {1, 8}), Tensor(k.data(), {4, 8}),
                               Tensor(product.data(), {1, 4})};
  EXPECT_TRUE(reference::check(epilogue, operands).passed());
  EXPECT_FALSE(reference::check(Epilogue(), operands).passed());
}

/// Two sequences of 3 queries and 5 keys, with two heads on one key head.
class ReferenceGradients : public testing::Test {
protected:
  /// Below 1 in size, and exact in f16 even after a step of the finite differences.
  template <class T>
  std::vector<T> draw(int count) {
    std::vector<T> values;
    while (count-- > 0)
      values.push_back(T((static_cast<int>(random() % 127) - 63) / 64.0));
    return values;
  }

  /// The loss whose gradients `dout` and `dlse` are. Rows that see nothing are no part of it.
  double loss(const Variant &variant) const {
    const reference::AttentionResult result = reference::attention(variant, arguments, bindings);
    double total = 0;
    for (size_t i = 0; i < dout.size(); ++i)
      total += float(dout[i]) * result.out[i];
    for (size_t i = 0; gradients.dlse && i < dlse.size(); ++i)
      total += std::isfinite(result.lse[i]) ? dlse[i] * result.lse[i] : 0;
    return total;
  }

  void expect_finite_differences(const Variant &variant) {
    const auto found = reference::attention_gradients(variant, arguments, gradients, bindings);
    const auto compare = [&]<class T>(const std::string &name, std::vector<T> &input) {
      constexpr double step = 0x1p-10;
      ASSERT_EQ(found.at(name).size(), input.size());
      for (size_t i = 0; i < input.size(); i += 1 + input.size() / 24) {
        const double middle = float(input[i]);
        const auto loss_at = [&](double offset) {
          input[i] = T(middle + offset);
          return loss(variant);
        };
        const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
        input[i] = T(middle);
        EXPECT_NEAR(found.at(name)[i], slope, 1e-5) << name << '[' << i << ']';
      }
    };
    compare("dq", q);
    compare("dk", k);
    compare("dv", v);
    if (gradients.dsinks)
      compare("dsinks", sinks);
    if (!gradients.tables.empty())
      compare("d(table)", entries);
  }

  void learn_sinks() {
    arguments.sinks = Tensor(sinks.data(), {2});
    gradients.dsinks = Tensor(dsinks.data(), {2});
  }
  void learn_table() { gradients.tables = {table = Tensor(dentries.data(), {2, 3})}; }

  /// Writes the f64 gradients, rounded, to the outputs.
  void solve(const Variant &variant) {
    auto found = reference::attention_gradients(variant, arguments, gradients, bindings);
    const auto write = [&]<class T>(const std::string &name, std::vector<T> &output) {
      std::ranges::transform(found[name], output.begin(), [](double x) { return T(x); });
    };
    write("dq", dq);
    write("dk", dk);
    write("dv", dv);
    write("dsinks", dsinks);
    write("d(table)", dentries);
  }

  reference::GradientAccuracy check(const Variant &variant, reference::Sample sample = {}) const {
    return reference::check_gradients(variant, arguments, gradients, bindings, sample);
  }

  std::mt19937 random;
  std::vector<Float16> q = draw<Float16>(96), k = draw<Float16>(80), v = draw<Float16>(160),
                       dout = draw<Float16>(192), out = dout, dq = q, dk = k, dv = v;
  std::vector<float> dlse = draw<float>(12), lse = dlse, sinks = draw<float>(2), dsinks = sinks,
                     entries = draw<float>(6), dentries = entries;
  Table<float, 2> table{"table"};
  std::vector<Binding> bindings{table = Tensor(entries.data(), {2, 3})};
  AttentionArguments arguments{Tensor(q.data(), {2, 2, 3, 8}), Tensor(k.data(), {2, 1, 5, 8}),
                               Tensor(v.data(), {2, 1, 5, 16}), Tensor(out.data(), {2, 2, 3, 16}),
                               Tensor(lse.data(), {2, 2, 3})};
  GradientArguments gradients{Tensor(dout.data(), {2, 2, 3, 16}), Tensor(dq.data(), {2, 2, 3, 8}),
                              Tensor(dk.data(), {2, 1, 5, 8}), Tensor(dv.data(), {2, 1, 5, 16})};
  Variant biased{masks::causal(), scores::relative_bias(table, 1)};
};

TEST_F(ReferenceGradients, MatchFiniteDifferences) {
  const Mask hides_a_row = [](const Position &p) { return p.k < 2 * p.q + p.h; };
  expect_finite_differences({});
  gradients.dlse = Tensor(dlse.data(), {2, 2, 3});
  expect_finite_differences({hides_a_row});
  learn_sinks();
  expect_finite_differences({hides_a_row});
  arguments.dropout = {0.4, 7};
  arguments.scale = -0.7;
  learn_table();
  expect_finite_differences(biased);
}

TEST_F(ReferenceGradients, MatchFiniteDifferencesThroughEveryOperation) {
  using Formula = std::function<Float(Float, Float)>;
  const Formula formulas[] = {
      [](Float s, Float t) { return s * t - t / (s + 3) + -s; },
      [](Float s, Float t) { return abs(s - 0.1) * t + min(s, t) + 2 * max(t, s * s); },
      [](Float s, Float t) { return exp(s * t) + exp2(s - t) + log(s + t + 4); },
      [](Float s, Float t) { return pow(s + 2, t) + sqrt(s + t + 4) + pow(s, 2); },
      [](Float s, Float t) { return tanh(s + t) + erf(s * t) + sigmoid(s - t); },
      [](Float s, Float t) { return sin(s + t) * cos(s - t) + Int(t + 5.01) * s; },
      [](Float s, Float t) { return select(t > -2, s * t, sqrt(s - 9) / 0); },
      [](Float s, Float t) { return select(s > -0.3, t, -INFINITY); }};
  learn_table();
  for (const Formula &formula : formulas) {
    SCOPED_TRACE(&formula - formulas);
    expect_finite_differences({.score = [&](const Float &s, const Position &p) {
      return formula(s, table(p.h, p.k - 1)) + s * table(p.b, p.q);
    }});
  }
}

TEST_F(ReferenceGradients, AreDenseWhateverTheTablesStrides) {
  learn_table();
  const auto dense = reference::attention_gradients(biased, arguments, gradients, bindings);
  const std::array transposed{entries[0], entries[3], entries[1],
                              entries[4], entries[2], entries[5]};
  bindings = {table = Tensor(transposed.data(), {3, 2}).transposed(0, 1)};
  EXPECT_THAT(reference::attention_gradients(biased, arguments, gradients, bindings).at("d(table)"),
              testing::Pointwise(DoubleNear(1e-12), dense.at("d(table)")));
}

TEST_F(ReferenceGradients, PassWhenRoundedAndFailWhenAnyIsWrong) {
  learn_sinks();
  learn_table();
  solve(biased);
  EXPECT_TRUE(check(biased).passed()) << check(biased).to_string();
  const auto spoil = [&]<class T>(std::vector<T> &output, const char *place) {
    for (float error : {0.005F, NAN}) {
      output.back() = T(float(output.back()) + error);
      EXPECT_FALSE(check(biased).passed()) << place;
      EXPECT_THAT(check(biased).to_string(), HasSubstr(place));
      solve(biased);
    }
  };
  spoil(dq, "dq[1, 1, 2, 7]");
  spoil(dk, "dk[1, 0, 4, 7]");
  spoil(dv, "dv[1, 0, 4, 15]");
  spoil(dsinks, "dsinks[1]");
  spoil(dentries, "d(table)[1, 2]");
}

TEST_F(ReferenceGradients, AllowRoundingWhereAllIsZero) {
  const Variant one_key{[](const Position &p) { return p.k == 2; }};
  solve(one_key);
  dq[0] = Float16(5e-5);
  EXPECT_TRUE(check(one_key).passed()) << check(one_key).to_string();
  dq[0] = Float16(1e-4);
  EXPECT_FALSE(check(one_key).passed());
}

TEST_F(ReferenceGradients, AreSampledByWholeKeyHeads) {
  solve(biased);
  const reference::GradientAccuracy sampled = check(biased, {.rows = 2});
  EXPECT_TRUE(sampled.passed()) << sampled.to_string();
  EXPECT_EQ(sampled.gradients.at("dq").rows, 6);
  EXPECT_EQ(sampled.gradients.at("dk").rows, 5);
  learn_table();
  EXPECT_EQ(check(biased, {.rows = 2}).gradients.at("dq").rows, 12);
}

TEST_F(ReferenceGradients, AreSampledByRowsAtGreatLength) {
  const auto repeated = [](std::vector<Float16> &row) {
    return Tensor(row.data(), DType::f16, {1, 1, 20000, 8}, {0, 0, 0, 1});
  };
  arguments = {repeated(q), repeated(k), repeated(v), repeated(out),
               Tensor(nullptr, DType::f32, {1, 1, 20000})};
  gradients = {repeated(dout), repeated(dq), repeated(dk), repeated(dv)};
  const reference::GradientAccuracy sampled = check({}, {.rows = 3});
  EXPECT_EQ(sampled.gradients.at("dq").rows, 3);
  EXPECT_THAT(sampled.to_string(), HasSubstr("dk not checked"));
}

TEST_F(ReferenceGradients, ExistOnlyForTablesThatTheScoreFunctionReads) {
  learn_table();
  EXPECT_THAT([&] { check({}); }, throws(ErrorKind::argument, "'table'", "no gradient"));
  gradients.tables = {table = Tensor(dentries.data(), {3, 2})};
  EXPECT_THAT([&] { check(biased); }, throws(ErrorKind::argument, "'table'", "[2, 3]"));
}

TEST(Picture, ClassifiesRaggedTiles) {
  const Picture picture(masks::causal(), {.q_len = 10, .k_len = 10, .tile_q = 4, .tile_k = 4});
  EXPECT_EQ(picture.visible_pairs(), 55);
  EXPECT_EQ(picture.text(),
            "▒▒· ·\n"
            "██▒▒·\n"
            "████▒▒\n"
            "·  skipped  ▒▒ partial  ██ full\n"
            "10 x 10 in tiles of 4 x 4: 3 skipped, 3 partial, 3 full; density 55.0%\n");
}

TEST(Picture, ShowsTheChosenHead) {
  const Mask mask = [](const Position &p) { return p.h == 2 && p.b == 1; };
  EXPECT_EQ(Picture(mask, {.q_len = 4, .b = 1, .h = 2}).density(), 1);
  EXPECT_EQ(Picture(mask, {.q_len = 4, .b = 2, .h = 1}).density(), 0);
}

TEST(Picture, MergesTilesToFitATerminal) {
  const std::string text =
      Picture(masks::causal(), {.q_len = 256, .k_len = 256, .tile_q = 1, .tile_k = 1}).text();
  EXPECT_EQ(std::ranges::count(text, '\n'), 64 + 2);
  EXPECT_THAT(text, HasSubstr("4 x 4 tiles a cell"));
}

TEST(Picture, DrawsRunsAndEscapesItsTitle) {
  const std::string svg =
      Picture(masks::causal(), {.q_len = 384, .k_len = 384}).svg("<b> & \"k\" \x01");
  EXPECT_THAT(svg, HasSubstr("d='M0 1h1v1H0zM0 2h2v1H0z'"));
  EXPECT_THAT(svg, HasSubstr("&#60;b&#62; &#38; &#34;k&#34;  <"));
  EXPECT_THAT(svg, Not(HasSubstr("<b>")));
}

TEST(Picture, ChecksItsFrame) {
  EXPECT_EQ(Picture({}, {.q_len = 0}).density(), 0);
  EXPECT_THAT([] { Picture({}, {.tile_q = 0}); }, throws(ErrorKind::argument, "tile_q"));
  EXPECT_THAT([] { Picture({}, {.k_len = -1}); }, throws(ErrorKind::argument, "k_len"));
  EXPECT_THAT([] { Picture({}, {}).tile(8, 0); }, throws(ErrorKind::argument, "no tile (8, 0)"));
}

} // namespace
} // namespace kiln::test
