// Branches, the order of loops, atomics, and loads of what a kernel itself stores.

#include "examples/kernels/products.h"
#include "matrix.h"

namespace kiln::test {
namespace {

using enum DType;

class TileEffects : public TileTest {};

TEST_F(TileEffects, BranchAroundLoadsProductsAndStores) {
  const Matrix a = sample(64, 16, 1), b = sample(16, 16, 2), ab = a * b;
  const auto body = [&](const Int &item) {
    const Global Out = output(
        {256, 16, [&](int i, int j) {
           return i / 64 == 3 ? untouched : i / 64 == 1 ? ab(i % 64, j) + 5 : a(i % 64, j) + 7;
         }});
    const Tile x = input(a, bf16);
    const auto multiply = [&](const Tile &, const Int &) {
      return std::tuple{dot(x, input(b, bf16)), Int(5)};
    };
    const auto [y, bias] = when(item == 1, std::tuple{cast(x, f32), Int(7)}, multiply);
    const Tile chosen = when(item > 9, y, [&](const Tile &) { return cast(x, f32); });
    when(item < 3, [&] { store(Out, item * 64, 0, chosen + bias); });
  };
  run_items(4, body);
}

TEST_F(TileEffects, SteerLoopsAndLoadsByATilesValue) {
  const Matrix x = sample(200, 16), ones(16, 16, [](int, int) { return 1; });
  const Matrix links(8, 1, [](int i, int) { return (i + 3) % 8; });
  const auto body = [&] {
    const Global X = global(x, bf16), Links = global(links, i32);
    const Tile summing = input(ones, bf16);
    const Int steps = scalar_of<Int>(column_maxima(load(Links, {0, 8}, {0, 1})));
    const auto step = [&](const Columns &, const Tile &acc, const Int &at) {
      const Int next = scalar_of<Int>(load(Links, {at, 1}, {0, 1}));
      return std::tuple{dot(load(X, {next * 16, 64}, {0, 16}), summing, acc), next};
    };
    const auto [sum, last] = loop(tiles(steps, 1), std::tuple{zeros(64, 16), Int(0)}, step);
    const Float half = scalar_of<Float>(zeros(1, 1) + 0.5 * last);
    const Bool is_odd = scalar_of<Bool>(zeros(1, 1) + last == 5);
    const auto add_a_row = [&](const Tile &t) { return t + load(X, {Int(half), 1}, {0, 16}); };
    expect(when(is_odd, sum, add_a_row), {64, 16, [&](int i, int j) {
                                            return x(2, j) + sum_of(7 * 16, [&](int k) {
                                                     return x((k / 16 + 1) * 3 % 8 * 16 + i,
                                                              k % 16);
                                                   });
                                          }});
  };
  for (const char *schedule : {"", "consumers=2"})
    run(body, schedule);
}

/// Between the products, each consumer waits for something that the other must first take part in.
TEST_F(TileEffects, PassTheTurnBeforeWaitingForTheOtherConsumer) {
  const Matrix a = sample(128, 16, 1), b = sample(48, 16, 2);
  const auto body = [&](bool loops) {
    const Global B = global(b, bf16);
    const Tile x = input(a, bf16), first = dot(x, load(B, {0, 16}, {0, 16}));
    const auto add = [&](const Columns &, const Tile &sum) { return sum + input(a); };
    const Tile left = loops ? cast(loop(tiles(6, 1), zeros(128, 16), add) / 6, bf16) : x;
    const Int row =
        loops ? Int(32) : scalar_of<Int>(input({1, 1, [](int, int) { return 32; }}, i32));
    const Matrix both(16, 16, [&](int i, int j) { return b(i, j) + b(32 + i, j); });
    expect(first + dot(left, load(B, {row, 16}, {0, 16})), a * both);
  };
  for (const bool loops : {false, true})
    run([&] { body(loops); }, "ping_pong=1");
}

/// Each visit appends a byte: its first column plus its count of visible columns, less 1.
TEST_F(TileEffects, LoopBackwardsAndWithinLimits) {
  const Table<bool, 1> shown("shown");
  const auto expect_visits = [&](const Tiles &visits, int digits, Where where = Where::current()) {
    const auto step = [&](const Columns &range, const Tile &so_far) {
      const Tile count = row_sums(range.mask(zeros(1, 16, i32) + 1, 0));
      return so_far * 256 + range.first + count - 1;
    };
    const Tile last_bytes = loop(visits, zeros(1, 1, i32), step);
    expect(last_bytes, {1, 1, [&](int, int) { return digits; }}, where);
  };
  run([&] {
    bind(shown = memory.input(boolean, {100}, [](const Dims &k) { return k[0] / 16 != 2; }));
    const Tiles band =
        visible_tiles([](Int q, Int k) { return k > q && k < 60; }, {20, 1}, 21, 100, 16);
    const Tiles planned = visible_tiles([&](Int, Int k) { return shown(k); }, {0, 1}, 1, 100, 16);
    expect_visits(reversed(tiles(40, 16)), 0x271f0f);
    expect_visits(reversed(band), 0x3b2f1a);
    expect_visits(reversed(tiles(0, 16)), 0);
    expect_visits(within(band, 35, 1000), 0x2c3b);
    expect_visits(within(within(planned, 20, 90), 0, 70), 0x1b3f45);
    expect_visits(reversed(within(tiles(100, 16), 20, 40)), 0x271b);
  });
}

TEST_F(TileEffects, UpdateInPlace) {
  const Matrix x = sample(40, 40);
  const auto body = [&] {
    const Global X =
        output({40, 40, [&](int i, int j) { return 2 * x(j, i) + x(i, j) + 3; }}, f32, 3);
    const Tile before = load(X, {0, 40}, {0, 40});
    store(X, 0, 0, input(x));
    const Tile stored = load(X, {0, 40}, {0, 40});
    store(X, 0, 0, transpose(stored));
    loop(tiles(40, 10), std::tuple(), [&](const Columns &rows) {
      store(X, rows.first, 0, 2 * load(X, rows, {0, 40}));
      return std::tuple();
    });
    store_add(X, 0, 0, before + stored);
  };
  run(body, "consumers=2");
}

TEST_F(TileEffects, HandOutPlacesByAnAtomic) {
  const auto body = [&](const Int &) {
    const Global Counters =
        output({1, 2, [](int, int j) { return j == 1 ? 4 + 2 * 7 : 4; }}, i32, 4);
    const Matrix x = sample(18, 8);
    const Global Out =
        output({18, 8, [&](int i, int j) { return i < 4 ? untouched : x(i, j) - 1; }});
    const Int first = fetch_add(Counters, 0, 1, 2);
    store(Out, first, 0, load(global(x, f32), {first, 2}, {0, 8}) + fetch_add(Counters, 1, 0, 9));
  };
  run_items(7, body);
}

TEST_F(TileEffects, FinishASplitProductInTheLastWorkItem) {
  constexpr int splits = 3, m = 70, n = 40, k = 200;
  const Matrix x = sample(m, k, 1), w = sample(n, k, 2), product = x * transpose(w);
  const auto upload = [&](const Matrix &matrix) {
    return memory.input(bf16, {matrix.rows, k}, [&](const Dims &i) { return matrix(i[0], i[1]); });
  };
  const Tensor arrivals = memory.input(i32, {2, 1}, all(0));
  const Kernel kernel = examples::split_product(splits);
  for (int launch = 0; launch < 2; ++launch) {
    const Tensor out = memory.output(bf16, {m, n});
    kernel.launch({{"x", upload(x)},
                   {"w", upload(w)},
                   {"out", out},
                   {"parts", memory.output(f32, {splits, m, n})},
                   {"arrivals", arrivals}});
    EXPECT_THAT(memory.values(out), testing::ElementsAreArray(product.values));
    EXPECT_THAT(memory.values(arrivals), testing::Each(0));
  }
}

TEST_F(TileEffects, ReportWhatCannotBeOrdered) {
  const Global X("x", f32, {dynamic, 8});
  const auto find = [&](const Int &row) { return X.rows(row, 1); };
  const auto gather = [&] { store(X, 0, 0, load_runs(find, {0, 8}, 1, {0, 8})); };
  const auto count = [&] { fetch_add(X, 0, 0, 1); };
  const auto take = [&] { scalar_of<Float>(zeros(2, 1)); };
  EXPECT_THAT([&] { run(gather); }, throws(ErrorKind::trace, line(-3), "also writes"));
  EXPECT_THAT([&] { run(count); }, throws(ErrorKind::trace, line(-3), "'x' holds f32"));
  EXPECT_THAT([&] { run(take); }, throws(ErrorKind::trace, line(-3), "one element"));
}

} // namespace
} // namespace kiln::test
