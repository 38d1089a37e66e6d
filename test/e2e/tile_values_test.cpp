// Integer and boolean tiles, sums along either axis, and counts of visible columns.

#include "matrix.h"

namespace kiln::test {
namespace {

class TileValues : public TileTest {
protected:
  void expect_all_sums(const Matrix &x, DType dtype) {
    const auto largest = [](int count, const std::function<double(int)> &term) {
      return std::ranges::max(Matrix(1, count, [&](int, int i) { return term(i); }).values);
    };
    const auto down = [&](int j) { return [&, j](int i) { return x(i, j); }; };
    const auto across = [&](int i) { return [&, i](int j) { return x(i, j); }; };
    const int m = x.rows, n = x.columns;
    const Tile tile = input(x, dtype);
    expect(row_sums(tile), {m, 1, [&](int i, int) { return sum_of(n, across(i)); }});
    expect(row_maxima(tile), {m, 1, [&](int i, int) { return largest(n, across(i)); }});
    expect(column_sums(tile), {1, n, [&](int, int j) { return sum_of(m, down(j)); }});
    expect(column_maxima(tile), {1, n, [&](int, int j) { return largest(m, down(j)); }});
    expect(row_prefix_sums(tile), {m, n, [&](int i, int j) { return sum_of(j + 1, across(i)); }});
    expect(column_prefix_sums(tile), {m, n, [&](int i, int j) { return sum_of(i + 1, down(j)); }});
  }

  static Matrix spread(int rows, int columns) {
    return {rows, columns, [](int i, int j) { return (i * 37 + j * 101) % 211 - 300; }};
  }
};

TEST_F(TileValues, FollowTheTypesOfAMapsFunction) {
  const Matrix a = sample(64, 8, 1), b = sample(64, 8, 2);
  const auto each = [&](const std::function<double(double, double)> &f) {
    return Matrix(64, 8, [&](int i, int j) { return f(a(i, j), b(i, j)); });
  };
  run([&] {
    const Tile x = input(a, DType::i32), y = input(b, DType::bf16);
    const Tile is_less = map([](Int i, Float f) { return i < f; }, x, y);
    const Tile halves =
        map([](const Bool &keeps, Int i) { return select(keeps, i / 2, 7); }, is_less, x);
    EXPECT_EQ(is_less.dtype(), DType::boolean);
    EXPECT_EQ(halves.dtype(), DType::i32);
    EXPECT_EQ((x * 2 + is_less).dtype(), DType::i32);
    expect(halves, each([](double i, double f) { return i < f ? std::floor(i / 2) : 7; }));
    expect(map([](auto i) { return i / 2; }, x) + x / 2, each([](double i, double) { return i; }));
    expect(select(!is_less && (x > 0 || 1 == y), x, y * 0.5),
           each([](double i, double f) { return i >= f && (i > 0 || f == 1) ? i : f / 2; }));
    // An f32 would lose the low bits.
    expect(x + (1 << 30) - (1 << 30), a);
    expect(cast(y * 0.75, DType::i32), each([](double, double f) { return std::trunc(f * 0.75); }));
    expect(cast(y * 1e20, DType::i32) == INT32_MAX, each([](double, double f) { return f > 0; }));
    expect(cast(x, DType::e4m3), a);
    expect(cast(is_less, DType::e4m3), each([](double i, double f) { return i < f; }));
    const Matrix truths = each([](double, double f) { return f != 0; });
    store(output(truths, DType::boolean), 0, 0, y);
    expect(!input(truths, DType::boolean), each([](double, double f) { return f == 0; }));
  });
}

TEST_F(TileValues, SaturateInI8) {
  const Matrix x(64, 16, [](int i, int j) { return i * 16 + j - 512; });
  const auto scaled = [&](double factor) {
    return Matrix(64, 16, [&](int i, int j) {
      return std::clamp(std::trunc(x(i, j) * factor), -128.0, 127.0);
    });
  };
  run([&] {
    store(output(scaled(1), DType::i8), 0, 0, input(x, DType::i32));
    expect(cast(input(x) * 0.75, DType::i8), scaled(0.75));
    expect(cast(input(x) * NAN, DType::i8), scaled(0));
    const Tile bytes = input(scaled(1), DType::i8);
    EXPECT_EQ((bytes + bytes).dtype(), DType::i32);
    expect(bytes + bytes - bytes, scaled(1));
    expect(zeros(1, 1) + scalar_of<Int>(slice(bytes, 0, 0, 1, 1)), slice(scaled(1), 0, 0, 1, 1));
  });
}

TEST_F(TileValues, NeverNarrow) {
  const auto halve = [] { map([](Int i) { return i / 2; }, zeros(64, 8)); };
  const auto choose = [] { select(zeros(64, 8, DType::i32), 1, 2); };
  EXPECT_THAT([&] { run(halve); }, throws(ErrorKind::trace, line(-2), "cast them"));
  EXPECT_THAT([&] { run(choose); }, throws(ErrorKind::trace, line(-2), "x != 0"));
}

TEST_F(TileValues, SumAlongEitherAxis) {
  run([&] { expect_all_sums(spread(250, 7), DType::i32); });
  run([&] { expect_all_sums(spread(150, 21), DType::f32); }, "consumers=2");
  run([&] { expect_all_sums(spread(64, 64), DType::f32); }, "consumers=1,split_columns=1");
}

/// On sm100, a product changes how the rows are dealt out.
TEST_F(TileValues, SumTheColumnsOfAProduct) {
  const Matrix a = sample(128, 16, 1), b = sample(16, 80, 2), c = a * b;
  const auto body = [&] {
    const Tile product = dot(input(a, DType::bf16), input(b, DType::bf16));
    expect(column_prefix_sums(product) - column_sums(product),
           {128, 80,
            [&](int i, int j) { return -sum_of(127 - i, [&](int k) { return c(127 - k, j); }); }});
  };
  for (const char *schedule : {"consumers=1", "consumers=2,ping_pong=1"})
    run(body, schedule);
}

TEST_F(TileValues, CarryATotalFromLoopToLoop) {
  constexpr int count = 600, m = 256;
  const auto length = [](auto i) { return i * i % 13; };
  const double total = sum_of(count, length);
  run([&] {
    const Global Left =
        output({count, 1, [&](int i, int) { return total - sum_of(i + 1, length); }}, DType::i32);
    const auto lengths = [&](const Range &rows) {
      return tabulate(rows, [&](Int i) { return select(i < count, length(i), 0); });
    };
    const Tile all =
        loop(tiles(count, m), zeros(1, 1, DType::i32), [&](const Columns &rows, const Tile &sum) {
          return sum + column_sums(lengths(rows));
        });
    loop(tiles(count, m), all, [&](const Columns &rows, const Tile &left) {
      store(Left, rows.first, 0, left - column_prefix_sums(lengths(rows)));
      return left - column_sums(lengths(rows));
    });
  });
}

/// A tile of 256 rows gives each thread a whole row, and one of 100 does not.
TEST_F(TileValues, RowsGoWhereAPrefixSumSays) {
  for (const int rows : {256, 100}) {
    const Matrix compacted(rows / 3 + 2, 8,
                           [&](int i, int j) { return 3 * i < rows ? 3 * i + j : untouched; });
    run([&] {
      const Global Out = output(compacted, DType::i32);
      const Tile is_kept = tabulate({0, rows}, [](Int i) { return i % 3 == 0; });
      store_rows(
          select(is_kept, column_prefix_sums(is_kept) - 1, -1),
          [&](const Int &place) { return Out.rows(place, 1); }, 0,
          tabulate({0, rows}, {0, 8}, [](Int i, Int j) { return i + j; }));
    });
  }
}

/// Row i stands for a sequence of 3i keys, whose queries are its last i % 4 tokens.
TEST_F(TileValues, CountAndIndexVisibleColumns) {
  constexpr int sinks = 4, window = 20;
  const auto list = [&](int i) {
    std::vector<int> keys;
    for (int k = 0; k < 3 * i && i % 4 > 0; ++k)
      if (k < sinks || k > 3 * i - i % 4 - window)
        keys.push_back(k);
    return keys;
  };
  const auto visible = [&](const Int &i) {
    const auto sees = [&](Int q, Int k) {
      return k <= q && (q - k < window || k < sinks) && (k * q) % 7 != 3;
    };
    return visible_tiles(sees, {3 * i - i % 4, INT32_MAX}, 3 * i, 3 * i, 64);
  };
  run([&] {
    expect(tabulate({0, 64}, [&](Int i) { return visible_count(visible(i)); }),
           {64, 1, [&](int i, int) { return list(i).size(); }});
    expect(tabulate({0, 64}, {0, 32}, [&](Int i, Int n) { return nth_visible(visible(i), n); }),
           {64, 32, [&](int i, int n) { return n < std::ssize(list(i)) ? list(i)[n] : 3 * i; }});
    expect(zeros(1, 1) + nth_visible(visible(33), 4),
           {1, 1, [&](int, int) { return list(33)[4]; }});
  });
}

} // namespace
} // namespace kiln::test
