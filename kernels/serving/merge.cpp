#include "kernels/serving/merge.h"

#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {
namespace {

/// Columns that say how a tile's rows divide their softmax.
struct Shares {
  Tile a, b, sink, lse;
};

Tile read_column(const TableOf<Float, 3> &table, const Int &i, const Int &j, const Int &first) {
  return map_at(first, 0, zeros(merge_tile_m, 1),
                [&](Float, Int row, Int) { return table(i, j, row); });
}

Shares find_shares(const MergeClass &shape, const Int &i, const Int &j, const Int &first) {
  const auto read = [&](const char *name) {
    return read_column(Table<float, 3>(name), i, j, first);
  };
  const Tile a = read("a_lse"), b = read("b_lse");
  const Tile sink = shape.has_sinks ? read("sinks") : zeros(merge_tile_m, 1) - INFINITY;
  const Tile top = map([](Float x, Float y, Float z) { return max(max(x, y), z); }, a, b, sink);
  const auto weight = [&](const Tile &lse) {
    return map([](Float x, Float most) { return select(x == -INFINITY, 0, exp(x - most)); }, lse,
               top);
  };
  const Tile of_a = weight(a), of_b = weight(b), of_sink = weight(sink);
  const Tile sum = map([](Float x) { return select(x == 0, 1, x); }, of_a + of_b + of_sink);
  return {of_a / sum, of_b / sum, of_sink / sum,
          map([](Float most, Float x) { return most + log(x); }, top, sum)};
}

/// A part without a share may hold NaN.
Tile weighted(const Tile &share, const Tile &values) {
  return map([](Float w, Float x) { return select(w == 0, 0, w * x); }, share, values);
}

} // namespace

void merge_parts(const MergeClass &shape) {
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), Out = tokens("out");
  const Global LSE("lse", DType::f32, by_heads(1));

  work_loop({ceil_divide(A.extent(3), merge_tile_n), ceil_divide(A.extent(2), merge_tile_m),
             A.extent(1), A.extent(0)},
            1, [&](Int column_tile, Int tile, Int j, Int i) {
              const Range rows{tile * merge_tile_m, merge_tile_m},
                  dims{column_tile * merge_tile_n, merge_tile_n};
              const Shares shares = find_shares(shape, i, j, rows.first);
              store(Out[i][j], rows.first, dims.first,
                    weighted(shares.a, load(A[i][j], rows, dims)) +
                        weighted(shares.b, load(B[i][j], rows, dims)));
              if (shape.has_lse) // All but the first column's are past the end.
                store(LSE[i][j], rows.first, column_tile, shares.lse);
            });
}

void merge_parts_backward(const MergeClass &shape) {
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), dO = tokens("dout");
  const Global dA = tokens("da_out"), dB = tokens("db_out");

  work_loop({ceil_divide(A.extent(2), merge_tile_m), A.extent(1), A.extent(0)}, 1,
            [&](Int tile, Int j, Int i) {
              const Range rows{tile * merge_tile_m, merge_tile_m};
              const Shares shares = find_shares(shape, i, j, rows.first);
              const auto step = [&](const Columns &dims, const Tile &along_a, const Tile &along_b) {
                const Tile dout = load(dO[i][j], rows, dims);
                store(dA[i][j], rows.first, dims.first, weighted(shares.a, dout));
                store(dB[i][j], rows.first, dims.first, weighted(shares.b, dout));
                return std::tuple{along_a + row_sums(dout * load(A[i][j], rows, dims)),
                                  along_b + row_sums(dout * load(B[i][j], rows, dims))};
              };
              const auto [along_a, along_b] =
                  loop(tiles(A.extent(3), merge_tile_n),
                       std::tuple{zeros(merge_tile_m, 1), zeros(merge_tile_m, 1)}, step);

              // The three logits are a softmax's scores, whose dP is dout . out for a part and 0
              // for a sink.
              const Tile dlse = shape.has_lse
                                    ? read_column(Table<float, 3>("dlse"), i, j, rows.first)
                                    : zeros(merge_tile_m, 1);
              const Tile base = dlse - (weighted(shares.a, along_a) + weighted(shares.b, along_b));
              const auto store_column = [&](const char *name, const Tile &column) {
                store(Global(name, DType::f32, by_heads(1))[i][j], rows.first, 0, column);
              };
              store_column("da_lse", weighted(shares.a, base + along_a));
              store_column("db_lse", weighted(shares.b, base + along_b));
              if (shape.has_dsinks)
                store_column("dsinks_by_row", weighted(shares.sink, base));
            });
}

void sum_dsinks(int width) {
  const Table<float, 2> by_row("dsinks_by_row");
  const Scalar<int32_t> count("count");
  const Global Sums("dsinks", DType::f32, {dynamic, 1});
  work_loop({Sums.extent(0)}, 1, [&](Int h) {
    const auto read = [&](Float, Int, Int row) { return select(row < count, by_row(h, row), 0); };
    const auto add = [&](const Columns &rows, const Tile &sum) {
      return sum + row_sums(map_at(0, rows.first, zeros(1, width), read));
    };
    store(Sums, h, 0, loop(tiles(count, width), zeros(1, 1), add));
  });
}

} // namespace kiln::kernels
