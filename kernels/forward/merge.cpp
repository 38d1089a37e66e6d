// The second half of Flash-Decoding. A query's output is the mean of its splits' outputs, weighted
// by the softmax of their LSEs.

#include "kernels/forward/inputs.h"
#include "kernels/forward/partial.h"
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

/// What each row of a tile stands for: one column of one query.
struct Elements {
  int count;
  std::function<SplitQuery(const Int &row)> query;
  std::function<Int(const Int &row)> dim;
  Int most_splits;
};

/// A kernel has one of these.
struct Parts {
  /// A split that the query does not have has seen no keys.
  Partial read(const Elements &elements, const Range &splits) const {
    const auto tile_of = [&](const auto &element) {
      return tabulate({0, elements.count}, splits, [&](Int row, Int split) {
        return element(elements.query(row), split, elements.dim(row));
      });
    };
    using Query = const SplitQuery &;
    return {tile_of([&](Query query, Int split, Int dim) { return query.read(sum, split, dim); }),
            tile_of([&](Query query, Int split, Int) { return query.read(weight, split, 0); }),
            tile_of([&](Query query, Int split, Int) {
              return select(split < query.splits, query.read(shift, split, 0), -INFINITY);
            })};
  }

  Table<float, 3> sum{"part_out"}, weight{"part_weight"}, shift{"part_lse"};
};

/// A tile has a column for each split, so that all reads start at once.
Attended merge_at_once(const Parts &parts, const Elements &elements) {
  const auto step = [&](const Columns &splits, Tile sum, Tile weight, OnlineSoftmax softmax) {
    const Partial next = parts.read(elements, splits);
    const auto [factors, rescale] = softmax.step(next.shift);
    return std::tuple{sum * rescale + row_sums(factors * next.sum),
                      weight * rescale + row_sums(factors * next.weight), softmax};
  };
  const int m = elements.count;
  const auto [sum, weight, softmax] = loop(
      tiles(elements.most_splits, 16), std::tuple{zeros(m, 1), zeros(m, 1), OnlineSoftmax(m)}, step);
  return {sum, 1, {select(weight == 0, 1.0F, weight), softmax.finish().lse}, zeros(m, 1)};
}

/// This gives the bits of a block that visits all the chunks itself.
Attended merge_in_order(const Parts &parts, const Elements &elements) {
  constexpr int unrolled = 8;
  const auto step = [&](const Columns &splits, Tile sum, Tile weight, Tile shift) {
    Partial merged{sum, weight, shift};
    for (int i = 0; i < unrolled; ++i)
      merged = merged.merged_with(parts.read(elements, {splits.first + i, 1}));
    return merged.state();
  };
  const auto [sum, weight, shift] =
      loop(tiles(elements.most_splits, unrolled), Partial::empty(elements.count, 1).state(), step);
  return Partial{sum, weight, shift}.attended();
}

void merge_queries(const ForwardInputs &in, const Global &O, int m, const Int &count,
                   const std::function<SplitQuery(const Int &number)> &find) {
  const Parts parts;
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

    const Attended merged = (in.shape.is_batch_invariant ? merge_in_order : merge_at_once)(
        parts, {m, query, dim, splits});
    const auto [factor, lse] =
        in.normalize(merged.totals, [&](const Int &row) { return query(row).head; });
    store_rows(
        [&](const Int &row) {
          const SplitQuery own = query(row);
          return O[own.batch][own.head][own.token].rows(dim(row), Int(own.exists));
        },
        0, merged.acc * factor);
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
