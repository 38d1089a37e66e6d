// The second half of Flash-Decoding: each query's parts become its result. Two kernels do that.
// Where few queries have many parts, the time is latency, so one reads all parts at once. Where
// there are many queries, the other spends the fewest instructions on each element.

#include "kernels/forward/inputs.h"
#include "kernels/forward/partial.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

#include <cmath>

namespace kiln::kernels {
namespace {

/// One query of one head, whose parts are to be merged.
struct SplitQuery {
  Bool exists;
  Int batch, head, token;
  Int parts;
  /// Reads one column of a part. Past the last part it reads the last again.
  std::function<Float(const Table<float, 3> &table, const Int &part, const Int &column)> read;
};

/// A call's split queries, which the host has numbered or else the work list has.
class SplitQueries {
public:
  /// The first three extents of `out` are [batch, heads, q_len].
  SplitQueries(const ShapeClass &shape, const Global &out)
      : is_listed_(shape.has_work_list), has_maxima_(shape.writes_max_scores), out_(out) {}

  Int count() const {
    return is_listed_ ? list_.query_count() : out_.extent(0) * out_.extent(1) * out_.extent(2);
  }

  SplitQuery operator[](const Int &i) const {
    if (is_listed_) {
      const ListedQuery query = list_.query(min(i, count() - 1));
      const auto read = [query](const Table<float, 3> &table, const Int &part, const Int &column) {
        return table(0, query.first_part_row + min(part, query.parts - 1) * query.part_rows, column);
      };
      return {i < count(), query.batch, query.head, query.token, query.parts, read};
    }
    // A query past the last has a batch index past the last, and so is not stored.
    const Int heads = max(out_.extent(1), 1), q_len = max(out_.extent(2), 1);
    const auto read = [i](const Table<float, 3> &table, const Int &part, const Int &column) {
      return table(part, i, column);
    };
    return {true, i / q_len / heads, i / q_len % heads, i % q_len, splits_, read};
  }

  // A part that the query does not have has seen no keys.
  Float sum(const SplitQuery &query, const Int &part, const Int &column) const {
    return query.read(sums_, part, column);
  }
  Float weight(const SplitQuery &query, const Int &part) const {
    return query.read(weights_, part, 0);
  }
  Float shift(const SplitQuery &query, const Int &part) const {
    return select(part < query.parts, query.read(shifts_, part, 0), -INFINITY);
  }
  Float largest(const SplitQuery &query, const Int &part) const {
    return has_maxima_ ? query.read(maxima_, min(part, query.parts - 1), 0) : Float(0);
  }

private:
  bool is_listed_, has_maxima_;
  Global out_;
  /// The main kernel has waited for the planner, so the list can be read while that one runs.
  WorkList list_{Written::before_previous_kernel};
  Scalar<int32_t> splits_{"split_count"};
  Table<float, 3> sums_{"part_out"}, weights_{"part_weight"}, shifts_{"part_lse"}, maxima_{"part_max"};
};

/// Writes the LSE and the largest score of each row's query where `is_first` holds, and returns the
/// rows' output.
Tile finish(const ForwardInputs &in, const Attended &merged,
            const std::function<SplitQuery(const Int &row)> &query,
            const std::function<Bool(const Int &row)> &is_first) {
  const auto [factor, lse] =
      in.normalize(merged.totals, [&](const Int &row) { return query(row).head; });
  const auto write = [&](const Global &tensor, const Tile &column) {
    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return tensor[own.batch][own.head].rows(own.token, Int(own.exists && is_first(row)));
    };
    store_rows(find, 0, column);
  };
  if (in.shape.writes_lse)
    write(in.LSE, lse);
  if (in.shape.writes_max_scores)
    write(max_scores_tensor(), merged.largest);
  return merged.acc * factor;
}

/// The first of `each` numbers for a tile, such that all fit 32 bits.
Int first_of(const Int &tile, int each) { return min(tile, INT32_MAX / 2 / each) * each; }

} // namespace

void merge_at_once(const ShapeClass &shape, int m) {
  const ForwardInputs in(shape);
  const Global O("out_elements", shape.dtype, {dynamic, dynamic, dynamic, shape.v_dim, 1});
  const SplitQueries queries(shape, O);

  // A tile has a row for each element of the output, and a column for each part.
  const int v_dim = shape.v_dim, per_tile = m / v_dim;
  work_loop({ceil_divide(queries.count(), per_tile)}, 1, [&](Int tile) {
    const Int first = first_of(tile, per_tile);
    const auto query = [&](const Int &row) { return queries[first + row / v_dim]; };
    const auto dim = [&](const Int &row) {
      return select(row < per_tile * v_dim, row % v_dim, v_dim);
    };
    Int most_parts = queries[first].parts;
    for (int i = 1; i < per_tile; ++i)
      most_parts = max(most_parts, queries[first + i].parts);

    const auto step = [&](const Columns &parts, Tile sum, Tile weight, OnlineSoftmax softmax, Tile largest) {
      const auto read = [&](const auto &element) { return tabulate({0, m}, parts, element); };
      const auto [factors, rescale] =
          softmax.step(read([&](Int row, Int part) { return queries.shift(query(row), part); }));
      const Tile sums =
          read([&](Int row, Int part) { return queries.sum(query(row), part, dim(row)); });
      const Tile weights = read([&](Int row, Int part) { return queries.weight(query(row), part); });
      const Tile maxima = read([&](Int row, Int part) { return queries.largest(query(row), part); });
      return std::tuple{sum * rescale + row_sums(factors * sums),
                        weight * rescale + row_sums(factors * weights), softmax,
                        raise_to_scores(shape, largest, maxima, 1)};
    };
    const std::tuple start{zeros(m, 1), zeros(m, 1), OnlineSoftmax(m), zeros(m, 1) - INFINITY};
    const auto [sum, weight, softmax, largest] = loop(tiles(most_parts, 16), start, step);

    const Attended merged{sum, 1, {select(weight == 0, 1.0F, weight), softmax.finish().lse}, zeros(m, 1), largest};
    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return O[own.batch][own.head][own.token].rows(dim(row), Int(own.exists));
    };
    store_rows(find, 0, finish(in, merged, query, [&](const Int &row) { return dim(row) == 0; }));
  });
}

void merge_in_order(const ShapeClass &shape) {
  const ForwardInputs in(shape);
  const SplitQueries queries(shape, in.O);

  // A tile has a row for each query. The reads of several parts start together.
  constexpr int m = 64, n = 64, unrolled = 4;
  work_loop({ceil_divide(shape.v_dim, n), ceil_divide(queries.count(), m)}, 1, [&](Int piece, Int tile) {
    const Range rows{first_of(tile, m), m}, columns{piece * n, n};
    const auto step = [&](const Columns &parts, const auto &...state) {
      Partial merged{state...};
      for (int i = 0; i < unrolled; ++i) {
        const Int part = parts.first + i;
        merged = merged.merged_with(
            {tabulate(rows, columns,
                      [&](Int row, Int column) { return queries.sum(queries[row], part, column); }),
             tabulate(rows, [&](Int row) { return queries.weight(queries[row], part); }),
             tabulate(rows, [&](Int row) { return queries.shift(queries[row], part); }),
             tabulate(rows, [&](Int row) { return queries.largest(queries[row], part); })});
      }
      return merged.state();
    };
    const Int most_parts =
        scalar_of<Int>(column_maxima(tabulate(rows, [&](Int row) { return queries[row].parts; })));
    const auto merged = std::make_from_tuple<Partial>(
        loop(tiles(most_parts, unrolled), Partial::empty(m, n).state(), step));

    const auto query = [&](const Int &row) { return queries[rows.first + row]; };
    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return in.O[own.batch][own.head].rows(own.token, Int(own.exists));
    };
    store_rows(find, columns.first,
               finish(in, merged.attended(), query,
                      [&](const Int &) { return piece == 0; }));
  });
}

} // namespace kiln::kernels
