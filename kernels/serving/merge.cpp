#include "kernels/serving/merge.h"

#include "kernels/lse.h"
#include "kernels/tiling.h"

#include <cfloat>
#include <cmath>

namespace kiln::kernels {
namespace {

/// Columns of the fractions of each row's softmax that fall to the two parts and to the sink.
struct Shares {
  Tile a, b, sink;
  Tile lse;
};

Tile read_column(const char *name, const Int &i, const Int &j, const Range &rows) {
  const Table<float, 3> table(name);
  return tabulate(rows, [&](Int row) { return table(i, j, row); });
}

Shares find_shares(const MergeClass &shape, const Int &i, const Int &j, const Range &rows) {
  // A part without keys gets no share, even if the other has none either.
  const auto share = [](Float x, Float y) { return select(x == -INFINITY, 0, share_of(x, y)); };
  const Tile a = read_column("a_lse", i, j, rows), b = read_column("b_lse", i, j, rows);
  // Rounding a large LSE would blur the shares, so each is measured from the larger part's.
  const Tile base = map([](Float x, Float y) { return max(max(x, y), -FLT_MAX); }, a, b);
  const auto from_base = [&](const Tile &lse, const char *remainder) {
    return shape.has_remainders ? lse - base + read_column(remainder, i, j, rows) : lse - base;
  };
  const Tile near_a = from_base(a, "a_remainder"), near_b = from_base(b, "b_remainder");
  const Tile of_a = map(share, near_a, near_b), of_b = map(share, near_b, near_a);
  const Tile keys = map(merged_lse, near_a, near_b);
  if (!shape.has_sinks)
    return {of_a, of_b, zeros(rows.size, 1), base + keys};

  const Tile sink = read_column("sinks", i, j, rows), of_keys = map(share, keys, sink - base);
  return {of_a * of_keys, of_b * of_keys, map(share, sink - base, keys),
          map(merged_lse, base + keys, sink)};
}

/// `share` times `values`, where the values of a part without a share may be NaN.
Tile weighted(const Tile &share, const Tile &values) {
  return map([](Float w, Float x) { return select(w == 0, 0, w * x); }, share, values);
}

} // namespace

void merge_parts(const MergeClass &shape) {
  constexpr int m = merge_tile_m, n = merge_tile_n;
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), Out = tokens("out");
  const Global LSE("lse", DType::f32, by_heads(1));

  work_loop({ceil_divide(A.extent(3), n), ceil_divide(A.extent(2), m), A.extent(1), A.extent(0)}, 1,
            [&](Int column_tile, Int tile, Int j, Int i) {
              const Range rows{tile * m, m}, dims{column_tile * n, n};
              const Shares shares = find_shares(shape, i, j, rows);
              store(Out[i][j], rows.first, dims.first,
                    weighted(shares.a, load(A[i][j], rows, dims)) +
                        weighted(shares.b, load(B[i][j], rows, dims)));
              // LSE has one column, so only the first tile of columns writes it.
              if (shape.has_lse)
                store(LSE[i][j], rows.first, column_tile, shares.lse);
            });
}

void merge_parts_backward(const MergeClass &shape) {
  constexpr int m = merge_tile_m, n = merge_tile_n;
  const auto tokens = [&](const char *name) {
    return Global(name, shape.dtype, by_heads(dynamic));
  };
  const Global A = tokens("a_out"), B = tokens("b_out"), dO = tokens("dout");
  const Global dA = tokens("da_out"), dB = tokens("db_out");

  work_loop({ceil_divide(A.extent(2), m), A.extent(1), A.extent(0)}, 1,
            [&](Int tile, Int j, Int i) {
              const Range rows{tile * m, m};
              const Shares shares = find_shares(shape, i, j, rows);
              const auto step = [&](const Columns &dims, const Tile &along_a, const Tile &along_b) {
                const Tile dout = load(dO[i][j], rows, dims);
                store(dA[i][j], rows.first, dims.first, weighted(shares.a, dout));
                store(dB[i][j], rows.first, dims.first, weighted(shares.b, dout));
                return std::tuple{along_a + row_sums(dout * load(A[i][j], rows, dims)),
                                  along_b + row_sums(dout * load(B[i][j], rows, dims))};
              };
              const auto [along_a, along_b] =
                  loop(tiles(A.extent(3), n), std::tuple{zeros(m, 1), zeros(m, 1)}, step);

              // The three logits are a softmax's scores, whose dP is dout . out for a part and 0
              // for a sink.
              const Tile dlse = shape.has_lse ? read_column("dlse", i, j, rows) : zeros(m, 1);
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
    const auto read = [&](Int, Int row) { return select(row < count, by_row(h, row), 0); };
    const auto add = [&](const Columns &rows, const Tile &sum) {
      return sum + row_sums(tabulate({0, 1}, rows, read));
    };
    store(Sums, h, 0, loop(tiles(count, width), zeros(1, 1), add));
  });
}

} // namespace kiln::kernels
