// The second half of Flash-Decoding: each query's parts become its result. Two kernels do that.
// Where few queries have many parts, the time is latency, so one reads all parts at once. Where
// there are many queries, it is bandwidth, so the other loads whole tiles of them ahead.

#include "kernels/forward/inputs.h"
#include "kernels/forward/partial.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

#include <cmath>
#include <numeric>

namespace kiln::kernels {
namespace {

/// One query of one head, whose parts are to be merged.
struct SplitQuery {
  /// Reads one column of a part. Past the last part it reads the last again.
  Float read(const Table<float, 3> &table, const Int &part, const Int &column = 0) const {
    const Int own = min(part, parts - 1);
    return table(own * matrix_step, first_row + own * row_step, column);
  }
  /// A part's rows for this query and the rest of its run. There are none past the last part.
  Global rows(const Global &tensor, const Int &part) const {
    return tensor[part * matrix_step].rows(first_row + part * row_step,
                                           select(part < parts, left, 0));
  }

  Int left; ///< How many consecutive queries start here; at most 0 if this one does not exist.
  Int batch, head, token;
  Int parts;
  Int first_row, row_step, matrix_step; ///< Where its first part is, and the steps to the next.
};

/// The queries whose keys were split, in runs of 2^`run_bits`. They are those of the work list, or
/// without one, all of the call's.
class SplitQueries {
public:
  /// The first three extents of `out` are [batch, heads, q_len].
  SplitQueries(const ShapeClass &shape, const Global &out, int run_bits)
      : shape_(shape), out_(out), run_(1 << run_bits) {}

  Int runs() const { return shape_.has_work_list ? list_.query_count() : ceil_divide(all(), run_); }

  SplitQuery at(const Int &run, const Int &offset = 0) const {
    if (!shape_.has_work_list) {
      const Int i = min(run, INT32_MAX / 2 / run_) * run_ + offset;
      const Int heads = max(out_.extent(1), 1), q_len = max(out_.extent(2), 1);
      return {all() - i, i / q_len / heads, i / q_len % heads, i % q_len, splits_, i, 0, 1};
    }
    const ListedQuery first = list_.query(min(run, runs() - 1));
    const Int left =
        select(run < runs(), first.part_rows - first.head * first.q_length - first.position, 0);
    // Rows past the segment's last query read that one's parts.
    const Int step = run_ == 1 ? Int(0) : min(offset, left - 1);
    const Int heads = run_ == 1 ? Int(0) : quotient(first.position + step, first.q_length);
    return {left - offset,      first.batch,
            first.head + heads, first.token + step - heads * first.q_length,
            first.parts,        first.first_part_row + step,
            first.part_rows,    0};
  }

  // A part that the query does not have has seen no keys.
  Float weight(const SplitQuery &query, const Int &part) const {
    return query.read(weights_, part);
  }
  Float shift(const SplitQuery &query, const Int &part) const {
    return select(part < query.parts, query.read(shifts_, part), -INFINITY);
  }
  Float largest(const SplitQuery &query, const Int &part) const {
    if (shape_.keeps_denominators()) // A part is then shifted by its largest score.
      return shift(query, part);
    return shape_.writes_max_scores ? query.read(maxima_, part) : Float(0);
  }

private:
  Int all() const { return out_.extent(0) * out_.extent(1) * out_.extent(2); }

  const ShapeClass &shape_;
  Global out_;
  int run_;
  /// The main kernel has waited for the planner, so the list can be read while the main kernel
  /// runs.
  WorkList list_{Written::before_previous_kernel};
  Scalar<int32_t> splits_{"split_count"};
  Table<float, 3> weights_{"part_weight"}, shifts_{"part_lse"}, maxima_{"part_max"};
};

/// Writes the LSE and the largest score of each row's query where `is_first` holds, and returns the
/// rows' output.
Tile finish(const ForwardInputs &in, const Attended &merged,
            const std::function<SplitQuery(const Int &row)> &query,
            const std::function<Bool(const Int &row)> &is_first) {
  const auto [factor, lse] =
      in.normalize(merged.totals, merged.base, [&](const Int &row) { return query(row).head; });
  const auto write = [&](const Global &tensor, const Tile &column) {
    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return tensor[own.batch][own.head].rows(own.token, Int(own.left > 0 && is_first(row)));
    };
    store_rows(find, 0, column);
  };
  in.write_columns(merged, lse, write);
  return merged.acc * factor;
}

} // namespace

void merge_at_once(const ShapeClass &shape, int m) {
  const ForwardInputs in(shape);
  const Global O("out_elements", shape.dtype, {dynamic, dynamic, dynamic, shape.v_dim, 1});
  const Table<float, 3> part_out("part_out");
  const SplitQueries queries(shape, O, /*run_bits=*/0);

  // A tile has a row for each element of the output, and a column for each part.
  const int v_dim = shape.v_dim, per_tile = m / v_dim;
  work_loop({ceil_divide(queries.runs(), per_tile)}, 1, [&](Int tile) {
    const Int first = min(tile, INT32_MAX / 2 / per_tile) * per_tile; // It fits 32 bits.
    const auto query = [&](const Int &row) { return queries.at(first + row / v_dim); };
    const auto dim = [&](const Int &row) {
      return select(row < per_tile * v_dim, row % v_dim, v_dim);
    };
    Int most_parts = queries.at(first).parts;
    for (int i = 1; i < per_tile; ++i)
      most_parts = max(most_parts, queries.at(first + i).parts);

    const auto step = [&](const Columns &parts, Tile sum, Tile weight, OnlineSoftmax softmax,
                          Tile largest) {
      const auto read = [&](const auto &element) { return tabulate({0, m}, parts, element); };
      const auto [factors, rescale] =
          softmax.step(read([&](Int row, Int part) { return queries.shift(query(row), part); }));
      const Tile sums =
          read([&](Int row, Int part) { return query(row).read(part_out, part, dim(row)); });
      const Tile weights =
          read([&](Int row, Int part) { return queries.weight(query(row), part); });
      const Tile maxima =
          read([&](Int row, Int part) { return queries.largest(query(row), part); });
      return std::tuple{sum * rescale + row_sums(factors * sums),
                        weight * rescale + row_sums(factors * weights), softmax,
                        raise_to_scores(shape, largest, maxima, 1)};
    };
    const std::tuple start{zeros(m, 1), zeros(m, 1), OnlineSoftmax(m), zeros(m, 1) - INFINITY};
    const auto [sum, weight, softmax, largest] = loop(tiles(most_parts, 16), start, step);

    // The softmax's own totals count each part once, whatever its weight.
    const auto [count, lse] = softmax.finish();
    const Tile divisor = select(weight == 0, 1.0F, weight);
    const Tile missed = map([](Float x) { return log(x); }, divisor / count);
    const Attended merged =
        shape.keeps_denominators()
            ? Attended::over({largest, divisor}, sum, 1, largest)
            : Attended{sum, 1, {divisor, lse}, softmax.lse_remainder() + missed, largest};
    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return O[own.batch][own.head][own.token].rows(dim(row), Int(own.left > 0));
    };
    store_rows(find, 0, finish(in, merged, query, [&](const Int &row) { return dim(row) == 0; }));
  });
}

void merge_in_order(const ShapeClass &shape) {
  const ForwardInputs in(shape);
  const Global part_out("part_out", DType::f32, {dynamic, dynamic, shape.v_dim});
  const SplitQueries queries(shape, in.O, merged_run_bits);

  // A tile has a row for each query of a run. The reads of several parts start together.
  constexpr int m = 1 << merged_run_bits, n = 64, unrolled = 4;
  work_loop({ceil_divide(shape.v_dim, n), queries.runs()}, 1, [&](Int piece, Int run) {
    const Range rows{0, m}, columns{piece * n, n};
    const auto query = [&](const Int &row) { return queries.at(run, row); };
    const auto step = [&](const Columns &parts, const auto &...state) {
      std::vector<Partial> read;
      for (int i = 0; i < unrolled; ++i) {
        const Int part = parts.first + i;
        read.push_back(
            {load(query(0).rows(part_out, part), rows, columns),
             tabulate(rows, [&](Int row) { return queries.weight(query(row), part); }),
             tabulate(rows, [&](Int row) { return queries.shift(query(row), part); }),
             tabulate(rows, [&](Int row) { return queries.largest(query(row), part); })});
      }
      return std::accumulate(read.begin(), read.end(), Partial{state...},
                             std::mem_fn(&Partial::merged_with))
          .state();
    };
    const auto merged = std::make_from_tuple<Partial>(
        loop(tiles(query(0).parts, unrolled), Partial::empty(m, n).state(), step));

    const auto find = [&](const Int &row) {
      const SplitQuery own = query(row);
      return in.O[own.batch][own.head].rows(own.token, Int(own.left > 0));
    };
    store_rows(find, columns.first,
               finish(in, merged.attended(shape), query, [&](const Int &) { return piece == 0; }));
  });
}

} // namespace kiln::kernels
