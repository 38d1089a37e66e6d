#include "kernels/backward/large_rows.h"

#include "kernels/backward/head_rows.h"
#include "kernels/denominator.h"
#include "kernels/tiling.h"

#include <kiln/faults.h>

#include <cmath>

namespace kiln::kernels {
namespace {

/// Whether a row's new sums replace what was `given`. An LSE whose `excess` over the row's own is
/// more than rounding also counts other keys, or a sink that the sums leave out, and so it stays.
/// `rest` is the weight outside the row's largest score. Without any, only the LSE's last rounding
/// can differ.
Bool is_replaced(const BackwardShape &shape, const Float &given, const Float &excess,
                 const Float &rest) {
  constexpr float half_ulp = 0x1p-24F;
  const Float rounding = (abs(given) * (1 + 4 * rest) + 8) * half_ulp;
  return select(RowTotals::is_large(shape, given), excess <= abs(given) * (4 * half_ulp),
                RowTotals::are_all_summed(shape) && excess <= rounding && given > -INFINITY);
}

} // namespace

Float SummedRows::read(const auto &table, const Int &row, auto... last) const {
  const Position at = positions.at(positions.first_row + row, 0);
  return table(sequence.queries.batch, at.h, sequence.queries.first + at.q, last...);
}

Tile SummedRows::column(const auto &table, auto... last) const {
  return tabulate({0, size}, [&](const Int &row) { return read(table, row, last...); });
}

Bool SummedRows::needs_sums(const Int &count) const {
  const BackwardShape &shape = in.backward.shape;
  const auto is_large = [&](const Int &row) { return RowTotals::is_large(shape, read(lse, row)); };
  return RowTotals::are_all_summed(shape) ? Bool(true) : find_first(count, is_large) >= 0;
}

void SummedRows::sum_again(const Tiles &keys,
                           const std::function<Products(const Columns &)> &products,
                           const std::function<Global(const std::string &)> &in_tensor) const {
  const BackwardShape &shape = in.backward.shape;
  const bool is_f32 = RowTotals::are_all_summed(shape);
  const auto dropped = [&](const Float &dp, const Position &at) {
    return shape.drops ? in.dropout.drop(dp, at) * in.dropout.scale() : dp;
  };
  const auto larger = [](Float a, Float b) { return max(a, b); };
  // A hidden key's value may be NaN.
  const auto times = [](Float p, Float dp) { return select(p == 0, 0, p * dp); };
  const auto step = [&](const Columns &columns, Tile largest, Tile dp_sum, OnlineSoftmax softmax) {
    const auto [s, dp] = products(columns);
    const auto [p, rescale] = softmax.step(s);
    const Tile kept = positions.map_pairs(columns, dp, dropped);
    const Tile terms = map(times, p, is_f32 ? kept - column(in.totals.delta, 0) : kept);
    return std::tuple{map(larger, largest, row_maxima(s)), dp_sum * rescale + row_sums(terms),
                      softmax};
  };
  const std::tuple start{zeros(size, 1) - INFINITY, zeros(size, 1), OnlineSoftmax(size)};
  const auto [largest, dp_sum, softmax] = loop(keys, start, step);

  const auto [sum, own] = softmax.finish();
  const Tile given = column(lse);
  if (!is_f32) {
    const Tile remainder = softmax.lse_remainder();
    return replace(
        {
            .excess = given - own - remainder,
            .sum = sum,
            .mean = dp_sum / sum,
            .base = own,
            .normalizer = remainder * std::numbers::log2e_v<float>,
        },
        given, in_tensor);
  }
  const Table<float, 1> logits("softmax_sinks");
  const Scalar<int32_t> has_sinks("softmax_has_sinks");
  const Tile sinks = tabulate({0, size}, [&](const Int &row) {
    return select(has_sinks != 0, logits(positions.at(positions.first_row + row, 0).h), -INFINITY);
  });
  const Denominator all = Denominator{largest, sum}.with(sinks);
  // A sink is a score whose dP is 0.
  const Tile mean = dp_sum * all.weights(largest) - column(in.totals.delta, 0) * all.weights(sinks);
  replace(
      {
          .excess = 0 - all.excess_over(given),
          .sum = all.sum,
          .mean = mean,
          .base = all.base,
          .normalizer = 1 / all.sum,
      },
      given, in_tensor);
}

void SummedRows::replace(const Found &found, const Tile &given,
                         const std::function<Global(const std::string &)> &in_tensor) const {
  const BackwardShape &shape = in.backward.shape;
  const Tile is_own = map([&](Float a, Float b, Float c) { return is_replaced(shape, a, b, c); },
                          given, found.excess, 1 - 1 / found.sum);
  const auto write = [&](const Global &total, const Tile &summed, const Tile &otherwise) {
    store(total, 0, 0, select(is_own, summed, otherwise));
  };
  const Tile mean = shape.has_dlse ? found.mean - column(in.dlse) : found.mean;
  const Global delta = in_tensor(RowTotals::summed_delta(shape));
  write(delta, mean,
        RowTotals::are_all_summed(shape) ? zeros(size, 1) : load(delta, {0, size}, {0, 1}));
  write(in_tensor("row_base"), found.base, map(RowTotals::base_at_lse, given));
  write(in_tensor(RowTotals::normalizer(shape)), found.normalizer,
        map([&](Float x) { return RowTotals::normalizer_at_lse(shape, x); }, given));
}

void backward_large_rows(BackwardClass backward, const Schedule &schedule) {
  backward.shape.tiling = {}; // Only calls that visit every key here have an order.
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const bool sums_all = RowTotals::are_all_summed(shape);

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims = padded(shape.dim, mma_depth(shape.dtype)),
              v_dims = padded(shape.v_dim, mma_depth(shape.dtype));

  const auto work = [&](const Sequence &sequence, const Int &h) {
    const Range queries{sequence.first_token, m};
    const auto at = [&](const Int &q, const Int &k) { return sequence.position(h, q, k); };
    const SummedRows rows{in, sequence, {queries.first, at}, m};
    const HeadRows q(in.q_terms, sequence, Side::queries, h, queries, dims, schedule);
    const HeadRows dout(in.dout_terms, sequence, Side::queries, h, queries, v_dims, schedule);

    // Large rows are rare, and a loop over visible tiles would make every call plan for them.
    const Share whole;
    const Bool is_needed = rows.needs_sums(min(sequence.queries.length - queries.first, m));
    const Tiles visited =
        sums_all ? BackwardPairs(in, sequence, h, Side::queries, m, whole).visible_tiles(n)
                 : tiles(select(is_needed, sequence.keys.length, 0), n);
    const auto score = [&](const Float &product, const Position &pair) {
      const Float s = backward.variant.score(product * in.scale, pair);
      return sums_all ? s : select(backward.variant.mask(pair), s, -INFINITY);
    };
    const auto products = [&](const Columns &keys) {
      const HeadRows k(in.k_terms, sequence, Side::keys, h / shape.group, keys, dims, schedule);
      const HeadRows v(in.v_terms, sequence, Side::keys, h / shape.group, keys, v_dims, schedule);
      return SummedRows::Products{
          keys.mask(rows.positions.map_pairs(keys, q.dot_rows(k, Care::most), score), -INFINITY),
          dout.dot_rows(v, Care::usual)};
    };
    rows.sum_again(visited, products, [&](const std::string &name) {
      const Global matrix = sequence.queries.of(Global(name, DType::f32, by_heads(1)), h);
      return matrix.rows(queries.first, clamp(sequence.queries.length - queries.first, 0, m));
    });
  };
  if (sums_all)
    return in.batch.for_each_tile(Side::queries, m,
                                  {size_of(shape.dtype) * (shape.dim + shape.v_dim), shape.group},
                                  schedule, work);
  const Int count = select(in.totals.has_large_rows(), in.batch.tiles(Side::queries, m), 0);
  work_loop({count, in.Q.extent(1), in.batch.problems(Side::queries)}, 1,
            [&](Int tile, Int h, Int b) { work(in.batch.locate(Side::queries, m, tile, b), h); });
}

} // namespace kiln::kernels
