// Matrix products, through the same language and passes as attention.

#include "harness.h"

#include <kiln/gemm.h>
#include <kiln/loops.h>

namespace kiln::test {
namespace {

class Gemms : public testing::Test {
protected:
  /// Padding aligns the rows of any shape.
  GemmArguments operands(int64_t m, int64_t n, int64_t k, DType dtype = DType::bf16) {
    return {memory.input(dtype, {m, k}, memory.normal(), Layout::padded),
            memory.input(dtype, {n, k}, memory.normal(), Layout::padded),
            memory.output(dtype, {m, n}, Layout::padded)};
  }

  testing::AssertionResult holds_result_of(const Epilogue &epilogue, const GemmArguments &x,
                                           const std::vector<Binding> &bindings = {}) {
    if (auto written = memory.is_written_exactly(x.out); !written)
      return written;
    const reference::Accuracy accuracy = reference::check(
        epilogue, {memory.on_host(x.a), memory.on_host(x.b), memory.on_host(x.out)},
        memory.on_host(bindings), {.rows = 300});
    return testing::AssertionResult(accuracy.passed())
           << x.out.shape().to_string() << accuracy.to_string();
  }

  testing::AssertionResult is_right(const Gemm &gemm, const GemmArguments &x,
                                    const std::vector<Binding> &bindings = {}) {
    gemm.run(x, bindings);
    return holds_result_of(gemm.epilogue(), x, bindings);
  }

  Memory memory;
};

TEST_F(Gemms, TakeRaggedAndEmptyShapes) {
  const Gemm gemm;
  for (DType dtype : {DType::f16, DType::bf16})
    for (auto [m, n, k] : {std::array{1, 1, 1},
                           {128, 128, 64},
                           {257, 131, 333},
                           {130, 136, 70},
                           {5, 9, 0},
                           {0, 9, 8}})
      EXPECT_TRUE(is_right(gemm, operands(m, n, k, dtype)));
}

TEST_F(Gemms, WriteRaggedRowsAtAnyStride) {
  GemmArguments x = operands(70, 37, 64);
  x.out = memory.output(DType::bf16, {70, 37});
  EXPECT_TRUE(is_right(Gemm(), x));
}

TEST_F(Gemms, TakeLargeShapes) {
  REQUIRE_GPU("too slow to emulate");
  EXPECT_TRUE(is_right(Gemm(), operands(3000, 2504, 1100)));
}

TEST_F(Gemms, FuseAnEpilogue) {
  const Table<float, 1> bias("bias");
  const Table<BFloat16, 2> residual("residual");
  const Scalar<float> alpha("alpha");
  const Gemm gemm([&](const Float &sum, const Int &row, const Int &column) {
    const Float x = alpha * sum + bias(column);
    return x * sigmoid(x) + residual(row, column);
  });
  EXPECT_TRUE(is_right(gemm, operands(200, 150, 100),
                       {alpha = 0.25, bias = memory.input(DType::f32, {150}, memory.normal()),
                        residual = memory.input(DType::bf16, {200, 150}, memory.normal())}));
}

TEST_F(Gemms, TakeOtherSchedules) {
  for (const char *options :
       {"tile_m=64, consumers=1, tile_n=64, tile_k=32, stages=2, staged_store=0",
        "consumers=2, tile_n=256, stages=3, lag=1, dynamic_order=1", "tile_m=64, tile_k=256"})
    EXPECT_TRUE(is_right(Gemm({}, Schedule::parse(options)), operands(200, 304, 200)));
}

/// B is [k, n] here, so that its tiles are not transposed.
TEST_F(Gemms, CanBeWrittenByUsers) {
  const Global A("A", DType::bf16, {dynamic, dynamic});
  const Global B("B", DType::bf16, {dynamic, 64});
  const Global C("C", DType::bf16, {dynamic, 64});
  const Kernel kernel("relu_product", [&] {
    work_loop({(A.extent(0) + 127) / 128}, 1, [&](Int tile) {
      const Range rows{tile * 128, 128};
      const Tile sums =
          loop(tiles(A.extent(1), 64), zeros(128, 64), [&](const Columns &k, const Tile &acc) {
            return dot(load(A, rows, k), load(B, k, {0, 64}), acc);
          });
      store(C, rows.first, 0, map([](const Float &x) { return max(x, 0); }, sums));
    });
  });

  GemmArguments x = operands(200, 64, 152);
  const Tensor b = memory.input(DType::bf16, {152, 64}, memory.normal());
  x.b = b.transposed(0, 1);
  kernel.launch({A = x.a, B = b, C = x.out});
  EXPECT_TRUE(
      holds_result_of([](const Float &sum, const Int &, const Int &) { return max(sum, 0); }, x));
}

} // namespace
} // namespace kiln::test
