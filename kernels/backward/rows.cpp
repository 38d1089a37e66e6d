// The small kernels of the backward pass, which go over the queries once.

#include "kernels/backward/head_rows.h"
#include "kernels/backward/kernels.h"
#include "kernels/tiling.h"

#include <kiln/double.h>
#include <kiln/loops.h>

#include <cmath>

namespace kiln::kernels {
namespace {

/// The product of each row of `dout` with the same row of `out`.
Tile row_products(const Global &dout, const Global &out, const Range &rows,
                  const BackwardShape &shape) {
  const bool is_diagonal = shape.terms == 0;
  const auto add = [&](const Range &dims, const std::optional<Tile> &sum) {
    const Tile a = load(dout, rows, dims), b = load(out, rows, dims);
    if (is_diagonal)
      return sum ? dot(a, transpose(b), *sum) : dot(a, transpose(b));
    return sum ? *sum + row_sums(a * b) : row_sums(a * b);
  };
  const Tile sums = count_pieces(shape.v_dim, shape.dtype) == 1
                        ? add(padded(shape.v_dim, is_diagonal ? mma_depth(shape.dtype) : 1), {})
                        : loop(tiles(shape.v_dim, 256 / size_of(shape.dtype)),
                               zeros(rows.size, is_diagonal ? rows.size : 1), add);
  return is_diagonal ? diagonal_of(sums) : sums;
}

/// Stores what RowTotals makes of these LSEs from row `first`, and raises "largest_lse".
void write_normalizers(const BackwardClass &backward, const Tile &lses, const Global &Normalizer,
                       const Global &Base, const Int &first) {
  const BackwardShape &shape = backward.shape;
  const bool has_base = backward.rebasing == Rebasing::always;
  const auto normalizer = [&](Float x) {
    return has_base ? RowTotals::normalizer_at_lse(shape, x)
                    : select(x == -INFINITY, INFINITY, x * std::numbers::log2e_v<float>);
  };
  if (has_base)
    store(Base, first, 0, map(RowTotals::base_at_lse, lses));
  store(Normalizer, first, 0, map(normalizer, lses));

  const Global Largest("largest_lse", DType::f32, {1, 1});
  const auto if_large = [&](Float x) { return select(RowTotals::is_large(shape, x), x, 0); };
  const auto zero = [](auto...) { return 0; };
  scatter_max_abs(Largest, {0, 0, lses, {zero, zero}}, map(if_large, lses));
}

} // namespace

void backward_find_sequences(const BackwardShape &shape, Side side, int tokens) {
  const Global Q("q", shape.dtype, by_heads(shape.dim)), K("k", shape.dtype, by_heads(shape.dim));
  Batch(shape.packing, Q, K).find_sequences(side, tokens);
}

void backward_delta(const BackwardClass &backward, const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const Global O("out", shape.dtype, by_heads(shape.v_dim));
  const Global dO("dout", shape.dtype, by_heads(shape.v_dim));
  const Global Delta("delta", DType::f32, by_heads(1)), Base("row_base", DType::f32, by_heads(1));
  const Global Normalizer(RowTotals::normalizer(shape), DType::f32, by_heads(1));
  const Table<float, 3> lse("lse"), dlse("dlse");

  const int m = *schedule.get("tile_m");
  // Heads go first, since they are often neighbours in memory.
  work_loop({O.extent(1), ceil_divide(O.extent(2), m), O.extent(0)}, 1,
            [&](Int h, Int tile, Int b) {
              const Range rows{tile * m, m};
              const Tile delta = row_products(dO[b][h], O[b][h], rows, shape);
              const auto less_dlse = [&](Float x, Int q, Int) {
                return RowTotals::less_dlse(x, lse(b, h, q), dlse(b, h, q));
              };
              store(Delta[b][h], rows.first, 0,
                    shape.has_dlse ? map_at(rows.first, 0, delta, less_dlse) : delta);
              write_normalizers(backward, tabulate(rows, [&](Int q) { return lse(b, h, q); }),
                                Normalizer[b][h], Base[b][h], rows.first);
            });
}

void backward_shifts(const BackwardClass &backward) {
  const auto column = [](const char *name) { return Global(name, DType::f32, {dynamic, 1}); };
  const Global Delta = column("all_delta");
  const Table<float, 2> lse("all_lse");

  constexpr int m = 512;
  work_loop({ceil_divide(Delta.extent(0), m)}, 1, [&](Int tile) {
    const Tile lses = tabulate({tile * m, m}, [&](Int row) { return lse(row, 0); });
    write_normalizers(backward, lses, column("all_row_shift"), column("all_row_base"), tile * m);
    store(Delta, tile * m, 0, zeros(m, 1) + NAN);
  });
}

void backward_round_dq(const BackwardShape &shape, DqSums sums, const Schedule &schedule) {
  const Global dQ("dq", shape.dtype, by_heads(shape.dim));
  const Table<float, 4> totals("dq_totals");
  const Scalar<float> scale("softmax_scale");

  const int m = *schedule.get("tile_m");
  work_loop({ceil_divide(dQ.extent(2), m), dQ.extent(1), dQ.extent(0)}, 1,
            [&](Int tile, Int h, Int b) {
              const auto read = [&](Int q, Int d) {
                if (!is_in_groups(sums))
                  return totals(b, h, q, d) * scale;
                const Int row = is_by_dim(sums) ? d : q, column = is_by_dim(sums) ? q : d;
                return scale * totals(b * dQ.extent(1) + h, row / rows_in_group,
                                      row % rows_in_group, column);
              };
              const Boxes &order = shape.tiling.order;
              store(order.empty() ? dQ[b][h] : dQ[b][h].in_boxes(order), tile * m, 0,
                    tabulate({tile * m, m}, {0, shape.dim}, read));
            });
}

void backward_sinks(const BackwardShape &shape, const Sum &sum, Adding adding) {
  const Global O("out", shape.dtype, by_heads(shape.v_dim));
  const Table<float, 3> lse("lse");
  const Table<float, 1> sinks("softmax_sinks");
  const RowTotals totals;

  const Batch batch(shape.packing, O, O);

  // A sink is a score whose value is 0, so its dP is 0.
  const auto of_row = [&](const Int &b, const Int &h, const Int &q) {
    if (!RowTotals::are_all_summed(shape))
      return -exp(sinks(h) - lse(b, h, q)) * totals.delta(b, h, q, 0);
    // The errors of the hardware's `exp` lean one way, and would add up over the rows.
    const auto read = [&](const Table<float, 4> &total) { return Double(total(b, h, q, 0)); };
    const Double p = exp(sinks(h) - read(totals.base)) * read(totals.factor);
    return Float(-p * (read(totals.delta) + read(totals.delta_error)));
  };

  // A tile holds a run of queries, column by column.
  constexpr int m = 128, n = 8;
  work_loop({ceil_divide(O.extent(2), m * n), O.extent(1), O.extent(0)}, 1,
            [&](Int tile, Int h, Int b) {
              const auto gradient = [&](Int row, Int column) {
                const Int q = (tile * n + column) * m + row;
                return select(batch.is_used(Side::queries, q) && sinks(h) > -INFINITY,
                              of_row(b, h, q), 0);
              };
              const Tile terms = tabulate({0, m}, {0, n}, gradient);
              sum.add(adding, {0, 0, terms, {[&](auto...) { return h; }}}, terms);
            });
}

} // namespace kiln::kernels
