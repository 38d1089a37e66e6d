// Products in e4m3, i8 and tf32, whose operands the tensor cores take in only one arrangement.

#include "matrix.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class TileProducts : public TileTest {
protected:
  static Tile multiply(const Tile &a, const Tile &b) {
    return a.dtype() == DType::f32 ? dot_tf32(a, b) : dot(a, b);
  }

  /// Loaded or computed, and as it is or transposed, by the two bits of `form`.
  Tile operand(const Matrix &x, DType dtype, int form) {
    const Matrix stored = form % 2 == 0 ? x : transpose(x);
    const Tile tile = form < 2 ? input(stored, dtype) : cast(input(stored) + 0.0, dtype);
    return form % 2 == 0 ? tile : transpose(tile);
  }

  /// Each form of each operand, and with KILN_TEST_ALL each pair of forms.
  void expect_any_arrangement(DType dtype, const std::function<Matrix(int, int, unsigned)> &draw) {
    const auto expect_product = [&](int m, int k, int n, int left, int right) {
      const Matrix a = draw(m, k, 1), b = draw(k, n, 2);
      expect(multiply(operand(a, dtype, left), operand(b, dtype, right)), a * b);
    };
    for (int left = 0; left < 4; ++left)
      for (int right = 0; right < 4; ++right)
        if (right == (left + 1) % 4 || std::getenv("KILN_TEST_ALL"))
          run([&] { expect_product(64, 64, 40, left, right); });
    run([&] { expect_product(5, 23, 3, 2, 0); });
    run([&] { expect_product(128, 160 / size_of(dtype), 16, 2, 1); }, "consumers=1");
    run([&] { expect_product(64, 32, 48, 2, 2); }, "consumers=2");
    run([&] { expect_product(64, 32, 64, 2, 3); }, "consumers=1,split_columns=1");
  }

  /// Every i8, in no order.
  static Matrix bytes(int rows, int columns, unsigned seed) {
    std::minstd_rand random(seed);
    return {rows, columns, [&](int, int) { return static_cast<int>(random() >> 8) % 256 - 128; }};
  }
};

TEST_F(TileProducts, TakeE4m3InAnyArrangement) { expect_any_arrangement(DType::e4m3, sample); }
TEST_F(TileProducts, TakeI8InAnyArrangement) { expect_any_arrangement(DType::i8, bytes); }
TEST_F(TileProducts, TakeTf32InAnyArrangement) { expect_any_arrangement(DType::f32, bytes); }

TEST_F(TileProducts, KeepAComputedE4m3OperandInRegisters) {
  const auto as_held = [](int j) { return (j & ~14) + (j & 12) / 2 + (j & 2) * 4; };
  const Matrix a = sample(64, 64, 1), b = sample(64, 32, 2);
  const Matrix permuted(64, 64, [&](int i, int j) { return a(i, as_held(j)); });
  const auto count_shuffles = [&] {
    EXPECT_THAT(stage("remarks"), Not(HasSubstr("through shared memory")));
    const std::string ptx = stage("ptx");
    int count = 0;
    for (size_t at = 0; (at = ptx.find("shfl", at + 1)) != std::string::npos;)
      ++count;
    return count;
  };
  run([&] { expect(dot(operand(a, DType::e4m3, 2), operand(b, DType::e4m3, 1)), a * b); });
  const int plain = count_shuffles();
  run([&] {
    expect(dot(permute_columns(operand(a, DType::e4m3, 2), as_held), operand(b, DType::e4m3, 1)),
           permuted * b);
  });
  EXPECT_EQ(plain - count_shuffles(), 8); // One for each of a thread's registers.
}

/// The sums pass 2^24 and are odd, so f32 would lose their last bits.
TEST_F(TileProducts, SumI8Exactly) {
  constexpr int depth = 2304, large = 1 << 25;
  const Matrix a(64, depth, [](int i, int k) { return k == i ? 127 : -128; });
  const Matrix b(depth, 8, [](int k, int j) { return j + (k + j) % 3 - 128; });
  const Matrix sums = a * b;
  const auto body = [&] {
    const Global A = global(a, DType::i8), B = global(transpose(b), DType::i8);
    const Tile total =
        loop(tiles(depth, 128), zeros(64, 8, DType::i32), [&](const Columns &k, const Tile &sum) {
          return dot(load(A, {0, 64}, k), transpose(load(B, {0, 8}, k)), sum);
        });
    expect(total - large, {64, 8, [&](int i, int j) { return sums(i, j) - large; }});
  };
  run(body, "register_operand=1");
}

TEST_F(TileProducts, WrapAnI8SumThatPassesI32) {
  const Matrix a = bytes(64, 32, 1), b = bytes(32, 256, 2), ab = a * b;
  run([&] {
    const Tile sum =
        dot(input(a, DType::i8), operand(b, DType::i8, 1), zeros(64, 256, DType::i32) + INT32_MAX);
    expect(select(sum < 0, sum - INT32_MIN + 1, sum - INT32_MAX), ab);
  });
}

/// The integers have up to 14 bits, of which tf32 keeps 11.
TEST_F(TileProducts, CutTf32TowardZero) {
  const Matrix wide(64, 16, [](int i, int j) { return (i * 4051 + j * 997) % 30011 - 15000; });
  const Matrix cut(64, 16, [&](int i, int j) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(wide(i, j))) & ~8191U);
  });
  const Matrix small = sample(16, 16), left = cut * small;
  const auto body = [&] {
    const Tile a = input(wide), b = operand(small, DType::f32, 1);
    const Tile twice = loop(tiles(2, 1), zeros(64, 16),
                            [&](const Columns &, const Tile &sum) { return dot_tf32(a, b, sum); });
    expect(twice / 2, left);
    expect(dot_tf32(input(small), transpose(input(wide))), small * transpose(cut));
  };
  run(body, "register_operand=1");
}

TEST_F(TileProducts, ReportOperandsOfTheWrongDtype) {
  const auto of = [](DType dtype) { return zeros(8, 8, dtype); };
  const auto words = [&] { dot(of(DType::i32), of(DType::i32)); };
  const auto mixed = [&] { dot(of(DType::i8), of(DType::i8), of(DType::f32)); };
  const auto halves = [&] { dot_tf32(of(DType::f16), of(DType::f16)); };
  EXPECT_THAT([&] { run(words); }, throws(ErrorKind::trace, line(-3), "or two of i8"));
  EXPECT_THAT([&] { run(mixed); }, throws(ErrorKind::trace, line(-3), "a product of 8x8 i32"));
  EXPECT_THAT([&] { run(halves); }, throws(ErrorKind::trace, line(-3), "two tiles of f32"));
}

} // namespace
} // namespace kiln::test
