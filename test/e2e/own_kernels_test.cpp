// Small kernels in shapes that the shipped ones never take. Their values are small integers, so
// every result is exact.

#include "harness.h"

#include <kiln/loops.h>

namespace kiln::test {
namespace {

class OwnKernels : public testing::Test {
protected:
  static double input(int64_t row, int64_t column) {
    return row < 0 || row >= 200 || column >= 64
               ? 0
               : static_cast<double>((row * 7 + column * 5) % 11 % 3) - 1;
  }

  static double input_row_product(int64_t a, int64_t b) {
    double sum = 0;
    for (int column = 0; column < 64; ++column)
      sum += input(a, column) * input(b, column);
    return sum;
  }

  /// Runs `body` as the only work item.
  void run(const std::function<void()> &body, const Binding &output, const char *schedule = "") {
    const Kernel kernel(
        "own", [&] { work_loop({1}, 1, [&](const Int &) { body(); }); }, Schedule::parse(schedule));
    kernel.launch({In = in, output});
  }

  /// Whether `body` stores exactly `expected(row, column)` to all of `Out`.
  testing::AssertionResult stores(const Global &Out, const Dims &shape,
                                  const std::function<void()> &body,
                                  const std::function<double(int64_t, int64_t)> &expected,
                                  const char *schedule = "") {
    const Tensor out = memory.output(Out.dtype(), shape);
    run(body, Out = out, schedule);
    const std::vector<float> got = memory.values(out);
    for (int64_t i = 0; i < out.elements(); ++i)
      if (const double wanted = expected(i / shape[1], i % shape[1]); got[i] != wanted)
        return testing::AssertionFailure()
               << "element " << i << " is " << got[i] << ", not " << wanted;
    return memory.is_written_exactly(out);
  }

  const Global In{"in", DType::bf16, {dynamic, 64}};
  const Global Floats{"floats", DType::f32, {dynamic, dynamic}};
  const Global Halves{"halves", DType::bf16, {dynamic, dynamic}};
  const Range rows{0, 128};
  const Range dims{0, 64};
  Memory memory;
  Tensor in = memory.input(DType::bf16, {200, 64}, [](const Dims &i) { return input(i[0], i[1]); });
};

TEST_F(OwnKernels, TakeNamesThatMeanSomethingInPtx) {
  const auto named = [&](const std::string &name) {
    const Scalar<float> gain(name);
    const auto scale = [&](const Int &) { store(Floats, 0, 0, gain * load(In, rows, dims)); };
    const Tensor out = memory.output(DType::f32, {128, 64});
    Kernel(name, [&] { work_loop({1}, 1, scale); }).launch({In = in, Floats = out, gain = 3});
    return memory.values(out)[1];
  };
  for (const std::string name : {"_", "WARP_SZ", "shared", "inlined_at"})
    EXPECT_EQ(named(name), 3 * input(0, 1)) << name;
  EXPECT_EQ(named(std::string(200, 'k')), 3 * input(0, 1));
  EXPECT_THAT([&] { Kernel("../k", {}); }, throws(ErrorKind::trace, "must be a C identifier"));
}

TEST_F(OwnKernels, NeedNoProduct) {
  const auto body = [&] { store(Floats, 0, 0, 2 * load(In, {-3, 128}, {8, 64}) + 1); };
  EXPECT_TRUE(stores(Floats, {128, 64}, body,
                     [](int64_t i, int64_t j) { return 2 * input(i - 3, j + 8) + 1; }));
}

TEST_F(OwnKernels, TakeTheSoftmaxOfOneColumnOrOneRow) {
  for (auto [m, n] : {std::pair{128, 1}, {1, 8}}) {
    const auto body = [&] {
      OnlineSoftmax softmax(m);
      softmax.step(zeros(m, n));
      store(Floats, 0, 0, softmax.finish().sum);
    };
    EXPECT_TRUE(stores(Floats, {m, 1}, body, [&](int64_t, int64_t) { return n; }));
  }
}

TEST_F(OwnKernels, MaskOneColumn) {
  const auto count = [](const Columns &column, const Tile &seen) {
    return seen + column.mask(zeros(128, 1) + 1, 0);
  };
  const auto body = [&] {
    const Tiles visible =
        visible_tiles([](const Int &q, const Int &k) { return k <= q; }, rows, 128, 4, 1);
    store(Floats, 0, 0, loop(visible, zeros(128, 1), count));
  };
  EXPECT_TRUE(stores(Floats, {128, 1}, body,
                     [](int64_t i, int64_t) { return std::min<int64_t>(i + 1, 4); }));
}

TEST_F(OwnKernels, FeedOneTileToTwoProducts) {
  const auto body = [&] {
    const Tile q = load(In, rows, dims);
    store(Floats, 0, 0,
          loop(tiles(200, 64), zeros(128, 64), [&](const Columns &keys, const Tile &acc) {
            const Tile kv = load(In, keys, dims);
            return dot(cast(dot(q, transpose(kv)), DType::bf16), kv, acc);
          }));
  };
  const auto expected = [](int64_t i, int64_t j) {
    double sum = 0;
    for (int k = 0; k < 200; ++k)
      sum += input_row_product(i, k) * input(k, j);
    return sum;
  };
  EXPECT_TRUE(stores(Floats, {40, 64}, body, expected, "lag=1"));
}

/// On sm90 the loop copies `q`, since ptxas would put the second product's operand in its place.
TEST_F(OwnKernels, KeepAComputedOperandThroughALoop) {
  const auto body = [&] {
    const Tile q = cast(-1 * load(In, rows, dims), DType::bf16);
    store(Floats, 0, 0,
          loop(tiles(200, 64), zeros(128, 64), [&](const Columns &keys, const Tile &acc) {
            const Tile scores = dot(q, transpose(load(In, keys, dims)));
            return dot(cast(scores, DType::bf16), load(In, {1, 64}, dims), acc);
          }));
  };
  const auto expected = [](int64_t i, int64_t j) {
    double sum = 0;
    for (int k = 0; k < 200; ++k)
      sum -= input_row_product(i, k) * input(1 + k % 64, j);
    return sum;
  };
  for (const char *schedule : {"lag=0", "lag=1"})
    EXPECT_TRUE(stores(Floats, {20, 64}, body, expected, schedule)) << schedule;
}

TEST_F(OwnKernels, StoreInALoopThatCarriesNothing) {
  const auto body = [&] {
    const Tile q = load(In, rows, dims);
    loop(tiles(192, 64), std::tuple(), [&](const Columns &keys) {
      const Tile s = cast(dot(q, transpose(load(In, keys, dims))), DType::bf16);
      store(Floats, 0, keys.first, dot(s, load(In, {1, 64}, dims)));
      return std::tuple();
    });
  };
  const auto expected = [](int64_t i, int64_t j) {
    double sum = 0;
    for (int k = 0; k < 64; ++k)
      sum += input_row_product(i, j / 64 * 64 + k) * input(1 + k, j % 64);
    return sum;
  };
  EXPECT_TRUE(stores(Floats, {20, 192}, body, expected, "lag=1"));
}

TEST_F(OwnKernels, CarryScalars) {
  const auto body = [&] {
    const auto [count, sum] = loop(tiles(150, 64), std::tuple{Int(0), zeros(128, 64)},
                                   [&](const Columns &, const Int &n, const Tile &t) {
                                     return std::tuple{n + 1, t + load(In, {n, 128}, dims)};
                                   });
    store(Floats, 0, 0, sum * count);
  };
  EXPECT_TRUE(stores(Floats, {128, 64}, body, [](int64_t i, int64_t j) {
    return 3 * (input(i, j) + input(i + 1, j) + input(i + 2, j));
  }));
}

TEST_F(OwnKernels, ClipAStoreThatStartsBeforeTheTensor) {
  const auto body = [&] { store(Halves, -8, 0, load(In, rows, dims) + 2); };
  EXPECT_TRUE(stores(
      Halves, {120, 64}, body, [](int64_t i, int64_t j) { return input(i + 8, j) + 2; },
      "staged_store=1"));
}

TEST_F(OwnKernels, SumRows) {
  const auto body = [&] {
    store(Floats, 0, 0, row_sums(load(In, rows, dims) * load(In, rows, dims)));
  };
  EXPECT_TRUE(
      stores(Floats, {128, 1}, body, [](int64_t i, int64_t) { return input_row_product(i, i); }));
}

TEST_F(OwnKernels, MultiplyByAComputedTile) {
  const auto body = [&] {
    const Tile doubled = cast(load(In, rows, dims) * 2, DType::bf16);
    store(Floats, 0, 0, dot(doubled, transpose(doubled)));
  };
  EXPECT_TRUE(stores(
      Floats, {128, 128}, body, [](int64_t i, int64_t j) { return 4 * input_row_product(i, j); },
      "ping_pong=1"));
}

TEST_F(OwnKernels, AddToWhatIsThere) {
  for (const char *schedule : {"staged_store=0", "staged_store=1"}) {
    const Tensor sums = memory.input(DType::f32, {100, 60}, all(5));
    run([&] { store_add(Floats, 3, 0, load(In, rows, dims)); }, Floats = sums, schedule);
    const std::vector<float> got = memory.values(sums);
    for (int i = 0; i < 100 * 60; ++i)
      ASSERT_EQ(got[i], 5 + input(i / 60 - 3, i % 60)) << i << " with " << schedule;
  }
}

TEST_F(OwnKernels, AddToRowsFoundOneByOne) {
  const Tensor sums = memory.input(DType::f32, {50, 60}, all(5));
  const auto pairwise = [&](const Int &row) { return Floats.rows(row / 2, 1); };
  run([&] { store_add_rows(pairwise, 0, load(In, rows, dims)); }, Floats = sums, "");
  const std::vector<float> got = memory.values(sums);
  for (int i = 0; i < 50 * 60; ++i)
    ASSERT_EQ(got[i], 5 + input(i / 60 * 2, i % 60) + input(i / 60 * 2 + 1, i % 60)) << i;
}

TEST_F(OwnKernels, AddToRowsOfAFixedWidthWhetherOrNotTheyAreAligned) {
  const Global Sums("sums", DType::f32, {dynamic, 52});
  const auto pairwise = [&](const Int &row) { return Sums.rows(row / 2, 1); };
  for (const int pitch : {56, 57}) {
    const Tensor whole = memory.input(DType::f32, {50, pitch}, all(5));
    run([&] { store_add_rows(pairwise, -4, load(In, rows, dims)); }, Sums = whole.sliced(1, 0, 52),
        "");
    const std::vector<float> got = memory.values(whole);
    for (int i = 0; i < 50 * pitch; ++i) {
      const int row = i / pitch * 2, column = i % pitch + 4;
      ASSERT_EQ(got[i], column < 56 ? 5 + input(row, column) + input(row + 1, column) : 5) << i;
    }
  }
}

TEST_F(OwnKernels, StoreNothingToAMatrixBeforeTheFirst) {
  const Global Stack("stack", DType::f32, {dynamic, dynamic, 64});
  const Tensor sums = memory.input(DType::f32, {1, 128, 64}, all(5));
  const auto body = [&] {
    for (int past : {0, 1})
      store_add(Stack[Stack.extent(0) - 2 + past], 0, 0, load(In, rows, dims));
  };
  run(body, Stack = sums, "staged_store=1");
  const std::vector<float> got = memory.values(sums);
  for (int i = 0; i < 128 * 64; ++i)
    ASSERT_EQ(got[i], 5 + input(i / 64, i % 64)) << i;
}

/// Each way in which indices can vary has its own way of summing on chip.
TEST_F(OwnKernels, ScatterByAnyFunctionOfThePosition) {
  constexpr int places = 150;
  const auto check = [&](const auto &index) {
    std::vector<float> sums(places), largest(places);
    for (int64_t i = 0; i < 128; ++i) {
      for (int64_t j = 0; j < 64; ++j) {
        const int64_t place = std::clamp<int64_t>(index(i, j), 0, places - 1);
        const auto value = static_cast<float>(input(i, j) * static_cast<double>(i + j));
        sums[place] += value;
        largest[place] = std::max(largest[place], std::abs(value));
      }
    }
    for (const auto scatter : {scatter_add, scatter_max_abs}) {
      const Tensor out = memory.input(DType::f32, {1, places}, all(0));
      const auto body = [&] {
        const Tile values =
            map_at(0, 0, load(In, rows, dims), [](Float x, Int i, Int j) { return x * (i + j); });
        const auto column = [&](Float, Int i, Int j) { return index(i, j); };
        scatter(Floats, {0, 0, values, {[](auto...) { return 0; }, column}}, values,
                Where::current());
      };
      run(body, Floats = out);
      EXPECT_EQ(memory.values(out), scatter == scatter_add ? sums : largest);
    }
  };
  check([](auto, auto) { return 7; });
  check([](auto i, auto) { return i / 3; });
  check([](auto, auto j) { return j * 2; });
  check([](auto i, auto j) { return j - i + 40; });
  check([](auto i, auto j) { return i * j % 160; });
}

/// Five tiles go to the places 0, 0, 1, 1 and 2, twice over.
TEST_F(OwnKernels, ScatterToOnePlaceForSeveralTiles) {
  const Tensor out = memory.input(DType::f32, {1, 4}, all(0));
  const auto step = [&](const Columns &columns) {
    const Tile ones = zeros(128, 8) + 1;
    const auto place = [](Float, Int, Int j) { return j / 16; };
    scatter_add(Floats, {0, columns.first, ones, {[](auto...) { return 0; }, place}}, ones);
    return std::tuple();
  };
  const auto body = [&] {
    loop(tiles(2, 1), std::tuple(),
         [&](const Columns &) { return loop(tiles(40, 8), std::tuple(), step); });
  };
  run(body, Floats = out);
  EXPECT_THAT(memory.values(out), testing::ElementsAre(4096, 4096, 2048, 0));
}

TEST_F(OwnKernels, CannotScatterToTheWrongKindOfTensor) {
  const auto scattering = [&](const Global &tensor, size_t indices) {
    return [&, indices] {
      const auto body = [&] {
        const Tile values = zeros(128, 64);
        scatter_add(tensor, {0, 0, values, {indices, [](auto...) { return 0; }}}, values);
      };
      run(body, In = in);
    };
  };
  EXPECT_THAT(scattering(Halves, 2), throws(ErrorKind::trace, "'halves'", "f32 or i64"));
  EXPECT_THAT(scattering(Floats, 1), throws(ErrorKind::trace, "2 dimensions", "1 indices"));
}

TEST_F(OwnKernels, CannotGatherFromInsideAChunk) {
  const Tensor out = memory.output(DType::f32, {128, 64});
  const auto find = [&](const Int &row) { return In.rows(row, 16); };
  const auto body = [&] { store(Floats, 0, 0, load_runs(find, rows, 16, {1, 64})); };
  EXPECT_THAT([&] { run(body, Floats = out); },
              throws(ErrorKind::compile, line(-2), "multiple of 8"));
}

TEST_F(OwnKernels, StoreNothingToAnEmptyTensor) {
  const Global Empty("empty", DType::bf16, {dynamic, 64}),
      Other("other", DType::bf16, {dynamic, 64});
  const Tensor empty(nullptr, DType::bf16, {0, 64}), out = memory.output(DType::f32, {128, 64});
  const auto body = [&] {
    work_loop({1}, 1, [&](const Int &) {
      store(Floats, 0, 0, load(Other, rows, dims) + 2);
      store(Empty, 0, 0, zeros(128, 64) + 1);
    });
  };
  // On a GPU, a second launch would read what the first had left in the zeros.
  for (const int staged_store : {2, 1, 0}) {
    Kernel("own", body, {{"staged_store", staged_store}})
        .launch({Empty = empty, Other = empty, Floats = out});
    EXPECT_THAT(memory.values(out), testing::Each(2));
  }
}

TEST_F(OwnKernels, ReduceAWholeTileThroughATransposedColumn) {
  const auto body = [&] {
    const Tile x = load(In, {0, 192}, dims) *
                   map_at(0, 0, zeros(192, 1), [](Float, Int row, Int) { return Float(row); });
    store(Floats, 0, 0,
          zeros(192, 8) + row_maxima(transpose(row_maxima(x))) + row_sums(transpose(row_sums(x))));
  };
  double sum = 0;
  for (int i = 0; i < 192; ++i)
    for (int j = 0; j < 64; ++j)
      sum += input(i, j) * i;
  EXPECT_TRUE(stores(Floats, {192, 8}, body, [&](int64_t, int64_t) { return 191 + sum; }));
}

TEST_F(OwnKernels, PrintTilesOnTheEmulator) {
  REQUIRE_EMULATOR("a GPU prints nothing");
  int line = 0;
  const auto body = [&] {
    const auto step = [&](const Columns &columns, const Tile &acc) {
      const Tile x =
          map_at(0, columns.first, zeros(1, 8), [](Float, Int, Int j) { return j * 0.5; });
      line = __LINE__ + 1;
      print(x, columns.first > 0);
      return acc;
    };
    store(Floats, 0, 0, loop(tiles(24, 8), cast(load(In, rows, dims), DType::f32), step));
  };
  testing::internal::CaptureStdout();
  run(body, Floats = memory.output(DType::f32, {128, 64}));
  const std::string heading = __FILE__ ":" + std::to_string(line) + ": block 0: 1x8\n";
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            heading + "4 4.5 5 5.5 6 6.5 7 7.5\n" + heading + "8 8.5 9 9.5 10 10.5 11 11.5\n");
}

TEST_F(OwnKernels, ReportMistakesAtTheirLineWithARemedy) {
  const auto refuses = [&](ErrorKind kind, const char *remedy, const std::function<Tile()> &result,
                           Where where = Where::current()) {
    const auto launch = [&] {
      run([&] { store(Floats, 0, 0, result()); }, Floats = memory.output(DType::f32, {128, 64}));
    };
    EXPECT_THAT(launch,
                throws(kind, "own_kernels_test.cpp:" + std::to_string(where.line()), remedy));
  };
  const auto x = [&] { return load(In, rows, dims); };
  std::optional<Tile> leaked;
  const auto leaking = [&] {
    loop(tiles(64, 64), x(), [&](const Columns &, const Tile &acc) { return leaked.emplace(acc); });
    return *leaked;
  };
  refuses(ErrorKind::trace, "only an extent of 1 broadcasts", [&] { return x() + zeros(128, 8); });
  refuses(ErrorKind::trace, "return it from there", [&] { return leaking() + 1; });
}

/// TMA would write to the end of the row's last 16 bytes.
TEST_F(OwnKernels, CannotStageAStoreToRaggedRows) {
  if (device().target().starts_with("sm8"))
    GTEST_SKIP() << "needs TMA";
  const Tensor out = memory.output(DType::bf16, {9, 37}, Layout::padded);
  const auto body = [&] { store(Halves, 0, 0, zeros(128, 64)); };
  EXPECT_THAT([&] { run(body, Halves = out, "staged_store=1"); },
              throws(ErrorKind::argument, "'halves'", "staged_store"));
}

} // namespace
} // namespace kiln::test
