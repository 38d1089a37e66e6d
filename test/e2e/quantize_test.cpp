// `quantize`, against its definition and by what it does for FP8 attention.

#include "serving_harness.h"

#include <bit>
#include <iostream>
#include <numeric>

namespace kiln::test {
namespace {

class Quantize : public testing::Test {
protected:
  QuantizeArguments quantized(const Tensor &x, const Dims &scales, bool hadamard) {
    const QuantizeArguments arguments{x, memory.input(DType::e4m3, x.shape(), all(7)),
                                      memory.output(DType::f32, scales, Layout::padded), hadamard};
    quantize(arguments);
    EXPECT_TRUE(memory.is_written_exactly(arguments.scales));
    return arguments;
  }

  /// `exact` is what should have been quantized.
  void expect_right(const QuantizeArguments &arguments, const Filler &exact) {
    const Dims &extents = arguments.scales.shape();
    const auto block_of = [](const Dims &i) { return Dims{i[0], i[1], i[2] / Scales::block}; };
    const auto number = [&](const Dims &i) {
      return (i[0] % extents[0] * extents[1] + i[1] % extents[1]) * extents[2] + i[2] % extents[2];
    };
    std::vector<double> wanted(arguments.scales.elements(), 0x1p-40);
    for_each_index(arguments.x.shape(), [&](const Dims &i) {
      double &scale = wanted[number(block_of(i))];
      scale = std::max(scale, std::abs(exact(i)) / 448);
    });
    const Values scales(memory, arguments.scales);
    for_each_index(extents, [&](const Dims &i) {
      EXPECT_NEAR(scales(i) / wanted[number(i)], 1, 1e-5) << i.to_string();
    });
    EXPECT_TRUE(holds_rounded(
        memory, arguments.out, [&](const Dims &i) { return exact(i) / scales(block_of(i)); },
        1e-3));
  }

  /// The RMS error of FP8 attention with one scale for each tensor, over that with the rotation and
  /// block scales. The inputs are FlashAttention-3's, and f16 attention stands for the truth.
  double gain_over_outliers(int64_t length) {
    const Dims shape{1, 2, length, 128};
    const auto value = [normal = memory.normal(), is_outlier = memory.coin(0.001)](const Dims &i) {
      const double usual = normal(i);
      return is_outlier(i) == 0 ? usual : usual + 10 * normal(i);
    };
    const auto input = [&] { return memory.input(DType::f16, shape, value); };
    const AttentionArguments wide{input(), input(), input(), memory.output(DType::f16, shape)};
    const Attention attention;
    attention.forward(wide);
    const std::vector<float> truth = memory.values(wide.out);

    const auto error = [&](const Dims &scales, bool hadamard) {
      const auto q = quantized(wide.q, scales, hadamard), k = quantized(wide.k, scales, hadamard);
      const auto v = quantized(wide.v, scales, false);
      attention.forward({.q = q.out,
                         .k = k.out,
                         .v = v.out,
                         .out = wide.out,
                         .scales = {q.scales, k.scales, v.scales}});
      const std::vector<float> got = memory.values(wide.out);
      double squares = 0;
      for (size_t i = 0; i < got.size(); ++i)
        squares += std::pow(got[i] - truth[i], 2);
      return std::sqrt(squares / static_cast<double>(got.size()));
    };
    const double gain = error({1, 1, 1}, false) / error({1, 2, length / Scales::block}, true);
    std::cout << "At length " << length << " the error falls " << gain << " times\n";
    return gain;
  }

  Memory memory;
};

TEST_F(Quantize, GivesAScaleToEachTensorHeadOrBlock) {
  const auto value = [normal = memory.normal()](const Dims &i) {
    return i[2] / Scales::block == 1 ? 0 : normal(i) * static_cast<double>(1 + i[0] + 3 * i[1]);
  };
  const Tensor x = memory.input(DType::bf16, {2, 2, 260, 144}, value, Layout::tokens_major);
  for (const Dims &scales : {Dims{1, 1, 1}, {1, 2, 1}, {2, 2, 1}, {2, 2, 3}})
    expect_right(quantized(x, scales, false), Values(memory, x));
  expect_right(quantized(x.sliced(2, 0, 0), {1, 2, 1}, false), all(0));
}

TEST_F(Quantize, RotatesByOneOrthogonalMatrix) {
  for (const auto &[dtype, dim] : {std::pair{DType::bf16, int64_t{128}}, {DType::f16, 208}}) {
    // The identity shows the matrix's signs.
    const Tensor identity =
        memory.input(dtype, {1, 1, dim, dim}, [](const Dims &i) { return i[2] == i[3]; });
    const Values signs(memory, quantized(identity, {1, 1, 1}, true).out);
    std::vector<double> matrix;
    int64_t negative_rows = 0;
    for_each_index(identity.shape(), [&](const Dims &i) {
      const auto block = [&](int64_t c) { return std::bit_floor(static_cast<uint64_t>(c ^ dim)); };
      EXPECT_EQ(signs(i) != 0, block(i[2]) == block(i[3])) << i.to_string();
      matrix.push_back(signs(i) == 0 ? 0 : std::copysign(1 / std::sqrt(block(i[3])), signs(i)));
      negative_rows += i[3] == 0 && signs(i) < 0;
    });
    EXPECT_NEAR(negative_rows, 64, 16);
    for_each_index({dim, dim}, [&](const Dims &i) {
      const auto row = [&](int64_t r) { return matrix.begin() + r * dim; };
      EXPECT_NEAR(std::inner_product(row(i[0]), row(i[0] + 1), row(i[1]), 0.0), i[0] == i[1], 1e-9);
    });

    const Tensor x = memory.input(dtype, {1, 2, 130, dim}, memory.normal(), Layout::padded);
    expect_right(quantized(x, {1, 2, 2}, true), [&, values = Values(memory, x)](const Dims &i) {
      double sum = 0;
      for (Dims j{i[0], i[1], i[2], 0}; j[3] < dim; ++j[3])
        sum += values(j) * matrix[j[3] * dim + i[3]];
      return sum;
    });
  }
}

// The gain comes from pairs whose query and key both have an outlier, so it grows with the length.
TEST_F(Quantize, CutsTheErrorOfShortAttentionOverOutliers) {
  EXPECT_GT(gain_over_outliers(512), 1);
}

TEST_F(Quantize, HalvesTheErrorOfLongAttentionOverOutliers) {
  REQUIRE_GPU("the emulator would take minutes");
  EXPECT_GE(gain_over_outliers(16384), 2);
}

TEST_F(Quantize, NamesWhatIsWrong) {
  const Tensor x = memory.input(DType::bf16, {1, 2, 300, 16}, all(1));
  const Tensor out = memory.input(DType::e4m3, x.shape(), all(0));
  const Tensor scales = memory.output(DType::f32, {1, 2, 2});
  EXPECT_THAT([&] { quantize({x, out, scales}); },
              throws(ErrorKind::argument, "'scales'", "[1, 2, 3]"));
  EXPECT_THAT([&] { quantize({x, x, scales}); }, throws(ErrorKind::argument, "'out' must be e4m3"));
  EXPECT_THAT([&] { quantize({out, out, scales}); },
              throws(ErrorKind::argument, "f16, bf16 or f32"));
}

} // namespace
} // namespace kiln::test
