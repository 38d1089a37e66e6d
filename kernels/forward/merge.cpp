// The second half of Flash-Decoding. A query's output is the mean of its splits' outputs, weighted
// by the softmax of their LSEs.

#include "kernels/forward/inputs.h"
#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {

void merge_splits(const ShapeClass &shape) {
  const ForwardInputs in(shape);
  const Global O("out_elements", shape.dtype, {dynamic, dynamic, dynamic, shape.v_dim, 1});
  const Table<float, 3> part_out("part_out"), part_lse("part_lse"),
      part_remainder("part_remainder");
  const Scalar<int32_t> splits("split_count");

  // A tile has a row for each element of the output and a column for each split, so that all reads
  // start at once.
  constexpr int n = 16;
  const int m = ceil_divide(shape.v_dim, 128) * 128, per_tile = m / shape.v_dim;
  const Int heads = max(O.extent(1), 1), q_len = max(O.extent(2), 1);
  const Int queries = O.extent(0) * O.extent(1) * O.extent(2);
  work_loop({ceil_divide(queries, per_tile)}, 1, [&](Int tile) {
    const Int first = min(tile, INT32_MAX / 2 / per_tile) * per_tile; // Indices fit 32 bits.
    const auto query = [&](const Int &row) { return first + row / shape.v_dim; };
    const auto dim = [&](const Int &row) {
      return select(row < per_tile * shape.v_dim, row % shape.v_dim, shape.v_dim);
    };
    const auto head = [&](const Int &row) { return query(row) / q_len % heads; };

    const auto step = [&](const Columns &parts, const Tile &sum, const Tile &total,
                          OnlineSoftmax softmax) {
      const auto read = [&](const auto &element) { return tabulate({0, m}, parts, element); };
      const Tile lse = read([&](Int row, Int split) { return part_lse(split, query(row), 0); });
      const Tile out =
          read([&](Int row, Int split) { return part_out(split, query(row), dim(row)); });
      // Parts whose LSEs are huge and round alike still differ in how many keys they have.
      const Tile gain =
          read([&](Int row, Int split) { return exp(part_remainder(split, query(row), 0)); });
      const auto [rounded, rescale] = softmax.step(parts.mask(lse, -INFINITY));
      const Tile weights = rounded * gain;
      return std::tuple{sum * rescale + row_sums(weights * out),
                        total * rescale + row_sums(weights), softmax};
    };
    const auto [sum, total, softmax] =
        loop(tiles(splits, n), std::tuple{zeros(m, 1), zeros(m, 1), OnlineSoftmax(m)}, step);

    const Tile divisor = map([](Float x) { return select(x == 0, 1, x); }, total);
    const auto [factor, lse] = in.normalize({divisor, softmax.finish().lse}, head);
    const auto sequence = [&](const Int &row) { return query(row) / q_len / heads; };
    store_rows(
        [&](const Int &row) {
          return O[sequence(row)][head(row)][query(row) % q_len].rows(dim(row), 1);
        },
        0, sum * factor);
    if (shape.writes_lse)
      store_rows(
          [&](const Int &row) {
            return in.LSE[sequence(row)][head(row)].rows(query(row) % q_len, Int(dim(row) == 0));
          },
          0, lse);
  });
}

} // namespace kiln::kernels
