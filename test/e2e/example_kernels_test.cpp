// The kernels of examples/kernels and of docs/guides/tutorial.md, against their formulas in f64.

#include "examples/kernels/attention.h"
#include "examples/kernels/elementwise.h"
#include "examples/kernels/products.h"
#include "examples/kernels/rows.h"
#include "harness.h"
#include "tutorial.h"

namespace kiln::test {
namespace {

using enum DType;

/// A tensor and its values, as a matrix whose rows are all but the last dimension.
struct Input {
  operator const Tensor &() const { return tensor; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }

  Tensor tensor;
  std::vector<float> values;
  int64_t columns;
};

using Formula = std::function<double(int64_t row, int64_t column)>;

double sum_to(int64_t count, const std::function<double(int64_t)> &term) {
  double sum = 0;
  for (int64_t index = 0; index < count; ++index)
    sum += term(index);
  return sum;
}

double row_product(const Input &a, int64_t i, const Input &b, int64_t j) {
  return sum_to(a.columns, [&](int64_t k) { return a(i, k) * b(j, k); });
}

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

class Examples : public testing::Test {
protected:
  Input input(const Dims &shape, double deviation = 1, int64_t columns = 0) {
    const Tensor tensor = memory.input(bf16, shape, memory.normal(deviation));
    return {tensor, memory.values(tensor), columns != 0 ? columns : shape[shape.size() - 1]};
  }

  /// Within one step of bf16 of each value, and `floor` for what cancels or is approximated.
  testing::AssertionResult follows(const Tensor &out, int64_t columns, double floor,
                                   const Formula &formula) {
    const std::vector<float> got = memory.values(out);
    for (int64_t i = 0; i < std::ssize(got); ++i)
      if (const double wanted = formula(i / columns, i % columns);
          !(std::abs(got[i] - wanted) <=
            std::abs(wanted) * (out.dtype() == f32 ? 1e-5 : 0x1p-8) + floor))
        return testing::AssertionFailure()
               << "element " << i << " is " << got[i] << ", not " << wanted;
    return memory.is_written_exactly(out);
  }

  /// Causal attention over [heads, length, 64], with weights that are normalized or not.
  struct Attending {
    static constexpr int64_t length = 200;
    double score(int64_t query, int64_t key) const {
      return row_product(q, query, k, query / length * length + key) / 8;
    }

    Formula formula(const std::function<double(double)> &weight, bool normalizes) const {
      return [=, this, weights = std::vector<double>()](int64_t query, int64_t column) mutable {
        if (column == 0)
          weights.clear();
        for (int64_t key = std::ssize(weights); key <= query % length; ++key)
          weights.push_back(weight(score(query, key)));
        const auto count = std::ssize(weights);
        return sum_to(count,
                      [&](int64_t key) {
                        return weights[key] * v(query / length * length + key, column);
                      }) /
               (normalizes ? sum_to(count, [&](int64_t key) { return weights[key]; }) : 1);
      };
    }
    Formula softmax() const {
      return formula([](double s) { return std::exp(s); }, true);
    }

    Input q, k, v;
    Tensor out;
  };

  Attending attending() {
    const Dims shape{2, Attending::length, 64};
    return {input(shape), input(shape), input(shape), memory.output(bf16, shape)};
  }

  Memory memory;
};

/// The hardware's tanh is good to about 2^-11, and weights are rounded to bf16.
constexpr double tanh_floor = 2e-3, weights_floor = 6e-3;

TEST_F(Examples, LinearGelu) {
  const Input x = input({150, 200}), w = input({264, 200}, 0.1), bias = input({264});
  const Tensor out = memory.output(bf16, {150, 264});
  examples::linear_gelu(264).launch({{"x", x}, {"w", w}, {"bias", bias}, {"out", out}});
  EXPECT_TRUE(follows(out, 264, tanh_floor, [&](int64_t i, int64_t j) {
    return gelu(row_product(x, i, w, j) + bias(0, j));
  }));
}

TEST_F(Examples, QkvProjections) {
  const Input x = input({150, 136}),
              weights[] = {input({72, 136}), input({72, 136}), input({72, 136})};
  const Tensor outs[] = {memory.output(bf16, {150, 72}), memory.output(bf16, {150, 72}),
                         memory.output(bf16, {150, 72})};
  examples::qkv_projections(72).launch({{"x", x},
                                        {"wq", weights[0]},
                                        {"wk", weights[1]},
                                        {"wv", weights[2]},
                                        {"q", outs[0]},
                                        {"k", outs[1]},
                                        {"v", outs[2]}});
  for (int n : {0, 1, 2})
    EXPECT_TRUE(follows(outs[n], 72, 1e-4,
                        [&](int64_t i, int64_t j) { return row_product(x, i, weights[n], j); }));
}

TEST_F(Examples, RowSoftmax) {
  for (int width : {128, 14336}) {
    const Input x = input({9, width / 128, 128}, 30, width);
    const Tensor out = memory.output(bf16, x.tensor.shape());
    examples::row_softmax(width).launch({{"x", x}, {"out", out}});
    double sum = 0;
    EXPECT_TRUE(follows(out, width, 1e-30, [&](int64_t i, int64_t j) {
      sum = j == 0 ? sum_to(width, [&](int64_t k) { return std::exp(x(i, k)); }) : sum;
      return std::exp(x(i, j)) / sum;
    }));
  }
}

TEST_F(Examples, AddRmsNorm) {
  constexpr int width = 14336;
  const Dims shape{9, width / 128, 128};
  const Input x = input(shape, 1, width), residual = input(shape, 1, width),
              weight = input({width / 128, 128}, 1, width);
  const Tensor sum = memory.output(bf16, shape), out = memory.output(bf16, shape);
  examples::add_rms_norm(width).launch({{"x", x},
                                        {"residual", residual},
                                        {"weight", weight},
                                        {"epsilon", 0.5},
                                        {"sum", sum},
                                        {"out", out}});
  EXPECT_TRUE(
      follows(sum, width, 0, [&](int64_t i, int64_t j) { return x(i, j) + residual(i, j); }));
  const Input rounded{sum, memory.values(sum), width};
  double root = 0;
  EXPECT_TRUE(follows(out, width, 1e-6, [&](int64_t i, int64_t j) {
    root = j == 0 ? std::sqrt(row_product(rounded, i, rounded, i) / width + 0.5) : root;
    return rounded(i, j) / root * weight(0, j);
  }));
}

TEST_F(Examples, SiluAndMultiply) {
  const Input gate = input({300, 200}), up = input({300, 200});
  const Tensor out = memory.output(bf16, {300, 200});
  examples::silu_and_multiply(200).launch({{"gate", gate}, {"up", up}, {"out", out}});
  EXPECT_TRUE(follows(out, 200, 1e-5, [&](int64_t i, int64_t j) {
    return gate(i, j) * sigmoid(gate(i, j)) * up(i, j);
  }));
}

TEST_F(Examples, BiasGeluDropoutResidual) {
  const Input x = input({300, 200}), residual = input({300, 200}), bias = input({200});
  const Tensor out = memory.output(bf16, {300, 200});
  examples::bias_gelu_dropout_residual(200).launch({{"x", x},
                                                    {"residual", residual},
                                                    {"bias", bias},
                                                    {"probability", 0.25},
                                                    {"seed", 7},
                                                    {"out", out}});
  int dropped = 0;
  EXPECT_TRUE(follows(out, 200, tanh_floor, [&](int64_t i, int64_t j) {
    const bool drops = examples::random_bits<int64_t>(7, i, j) < 1 << 29;
    dropped += drops;
    return (drops ? 0 : gelu(x(i, j) + bias(0, j)) / 0.75) + residual(i, j);
  }));
  EXPECT_NEAR(dropped / 60000.0, 0.25, 0.01);
}

TEST_F(Examples, RotaryEmbedding) {
  for (int dim : {48, 128}) {
    const int half = dim / 2;
    const Input x = input({3, 100, dim}), cosines = input({100, half}), sines = input({100, half});
    const Tensor out = memory.output(bf16, {3, 100, dim});
    examples::rotary_embedding(dim).launch(
        {{"x", x}, {"cos", cosines}, {"sin", sines}, {"out", out}});
    EXPECT_TRUE(follows(out, dim, 1e-6, [&](int64_t i, int64_t j) {
      const double other = j < half ? -x(i, j + half) : x(i, j - half);
      return x(i, j) * cosines(i % 100, j % half) + other * sines(i % 100, j % half);
    }));
  }
}

TEST_F(Examples, SigmoidAttention) {
  const Attending a = attending();
  examples::sigmoid_attention(64).launch({{"q", a.q}, {"k", a.k}, {"v", a.v}, {"out", a.out}});
  EXPECT_TRUE(
      follows(a.out, 64, weights_floor / 4,
              a.formula([](double s) { return sigmoid(s - std::log(Attending::length)); }, false)));
}

TEST_F(Examples, AttentionWithLargestScore) {
  const Attending a = attending();
  const Tensor largest = memory.output(f32, {2, Attending::length, 1});
  examples::attention_with_largest_score(64).launch(
      {{"q", a.q}, {"k", a.k}, {"v", a.v}, {"out", a.out}, {"largest", largest}});
  EXPECT_TRUE(follows(a.out, 64, weights_floor, a.softmax()));
  EXPECT_TRUE(follows(largest, 1, 1e-5, [&](int64_t query, int64_t) {
    double most = a.score(query, 0);
    for (int64_t key = 1; key <= query % Attending::length; ++key)
      most = std::max(most, a.score(query, key));
    return most;
  }));
}

TEST_F(Examples, OfTheTutorial) {
  const Input a = input({300, 64}), b = input({300, 64}), right = input({64, 128}),
              wide = input({70, 200});
  const Tensor sum = memory.output(bf16, {300, 64}), product = memory.output(bf16, {300, 128}),
               lse = memory.output(f32, {70, 1});
  ::add(a, b, sum);
  EXPECT_TRUE(follows(sum, 64, 0, [&](int64_t i, int64_t j) { return a(i, j) + b(i, j); }));
  ::multiply(a, right, product);
  EXPECT_TRUE(follows(product, 128, 1e-4, [&](int64_t i, int64_t j) {
    return sum_to(64, [&](int64_t k) { return a(i, k) * right(k, j); });
  }));
  ::log_sum_exp(wide, lse);
  EXPECT_TRUE(follows(lse, 1, 0, [&](int64_t i, int64_t) {
    return std::log(sum_to(200, [&](int64_t k) { return std::exp(wide(i, k)); }));
  }));
  const Attending heads = attending();
  ::causal_attention(heads.q, heads.k, heads.v, heads.out);
  EXPECT_TRUE(follows(heads.out, 64, weights_floor, heads.softmax()));
}

} // namespace
} // namespace kiln::test
