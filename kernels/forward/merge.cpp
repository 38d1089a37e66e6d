// The second half of Flash-Decoding. A query's output is the mean of its splits' outputs, weighted
// by the softmax of their LSEs.

#include "kernels/forward/inputs.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {
namespace {

/// One query of one head, whose splits are to be merged.
struct SplitQuery {
  Bool exists;
  Int batch, head, token;
  Int splits;
  /// Reads one column of a split's part. Past the last split it reads the last again.
  std::function<Float(const Table<float, 3> &part, const Int &split, const Int &column)> read;
};

void merge_queries(const ForwardInputs &in, const Global &O, int m, const Int &count,
                   const std::function<SplitQuery(const Int &number)> &find) {
  const Table<float, 3> part_out("part_out"), part_lse("part_lse"),
      part_remainder("part_remainder");

  // A tile has a row for each element of the output and a column for each split, so that all reads
  // start at once.
  constexpr int n = 16;
  const int v_dim = in.shape.v_dim, per_tile = m / v_dim;
  work_loop({ceil_divide(count, per_tile)}, 1, [&](Int tile) {
    const Int first = min(tile, INT32_MAX / 2 / per_tile) * per_tile; // Indices fit 32 bits.
    const auto query = [&](const Int &row) { return find(first + row / v_dim); };
    const auto dim = [&](const Int &row) {
      return select(row < per_tile * v_dim, row % v_dim, v_dim);
    };
    Int splits = find(first).splits;
    for (int i = 1; i < per_tile; ++i)
      splits = max(splits, find(first + i).splits);

    const auto step = [&](const Columns &parts, const Tile &sum, const Tile &total,
                          OnlineSoftmax softmax) {
      const auto read = [&](const auto &element) { return tabulate({0, m}, parts, element); };
      const Tile lse = read([&](Int row, Int split) {
        return select(split < query(row).splits, query(row).read(part_lse, split, 0), -INFINITY);
      });
      const Tile out =
          read([&](Int row, Int split) { return query(row).read(part_out, split, dim(row)); });
      // Parts whose LSEs are huge and round alike still differ in how many keys they have.
      const Tile gain =
          read([&](Int row, Int split) { return exp(query(row).read(part_remainder, split, 0)); });
      const auto [rounded, rescale] = softmax.step(lse);
      const Tile weights = rounded * gain;
      return std::tuple{sum * rescale + row_sums(weights * out),
                        total * rescale + row_sums(weights), softmax};
    };
    const auto [sum, total, softmax] =
        loop(tiles(splits, n), std::tuple{zeros(m, 1), zeros(m, 1), OnlineSoftmax(m)}, step);

    const Tile divisor = map([](Float x) { return select(x == 0, 1, x); }, total);
    const auto [factor, lse] = in.normalize({divisor, softmax.finish().lse},
                                            [&](const Int &row) { return query(row).head; });
    store_rows(
        [&](const Int &row) {
          const SplitQuery own = query(row);
          return O[own.batch][own.head][own.token].rows(dim(row), Int(own.exists));
        },
        0, sum * factor);
    if (in.shape.writes_lse)
      store_rows(
          [&](const Int &row) {
            const SplitQuery own = query(row);
            return in.LSE[own.batch][own.head].rows(own.token, Int(own.exists && dim(row) == 0));
          },
          0, lse);
  });
}

void merge_all(const ForwardInputs &in, const Global &O, int m) {
  const Scalar<int32_t> splits("split_count");
  const Int heads = max(O.extent(1), 1), q_len = max(O.extent(2), 1);
  // A query past the last has a batch index past the last, and so is not stored.
  merge_queries(in, O, m, O.extent(0) * O.extent(1) * O.extent(2), [&](const Int &i) {
    const auto read = [i](const Table<float, 3> &part, const Int &split, const Int &column) {
      return part(split, i, column);
    };
    return SplitQuery{true, i / q_len / heads, i / q_len % heads, i % q_len, splits, read};
  });
}

void merge_listed(const ForwardInputs &in, const Global &O, int m) {
  const WorkList list;
  const Int count = list.query_count();
  merge_queries(in, O, m, count, [&](const Int &i) {
    const ListedQuery query = list.query(min(i, count - 1));
    const auto read = [query](const Table<float, 3> &part, const Int &split, const Int &column) {
      return part(0, query.first_part_row + min(split, query.splits - 1) * query.part_rows, column);
    };
    return SplitQuery{i < count, query.batch, query.head, query.token, query.splits, read};
  });
}

} // namespace

void merge_splits(const ShapeClass &shape, int tile_rows) {
  const ForwardInputs in(shape);
  const Global O("out_elements", shape.dtype, {dynamic, dynamic, dynamic, shape.v_dim, 1});
  (shape.has_work_list ? merge_listed : merge_all)(in, O, tile_rows);
}

} // namespace kiln::kernels
