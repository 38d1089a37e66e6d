// Finds again, to full precision, the softmax totals that a large LSE cannot hold: see RowTotals.

#include "kernels/backward/head_rows.h"
#include "kernels/backward/pairs.h"
#include "kernels/tiling.h"

#include <kiln/faults.h>

#include <cmath>

namespace kiln::kernels {

std::pair<Tile, Tile> refine_totals(const BackwardShape &shape, const Tile &given,
                                    const OnlineSoftmax &softmax) {
  const auto column_of = [&](const auto &from_total) {
    const auto element = [&](Float theirs, Float own, Float remainder) {
      // A given LSE that exceeds these keys' own by more than rounding also counts other keys, or
      // a sink, and so it stays.
      const Bool is_replaced =
          RowTotals::is_large(theirs) && theirs - own <= abs(theirs) * 0x1p-22F;
      return from_total(select(is_replaced, own, theirs), select(is_replaced, remainder, 0));
    };
    return map(element, given, softmax.finish().lse, softmax.lse_remainder());
  };
  return {column_of([](Float total, Float) { return select(total == -INFINITY, 0, total); }),
          column_of([&](Float total, Float remainder) {
            return select(total == -INFINITY, INFINITY, remainder * RowTotals::shift_unit(shape));
          })};
}

void backward_large_rows(BackwardClass backward, const Schedule &schedule) {
  backward.shape.tiling = {}; // This kernel visits every key, so reordering would save nothing.
  const BackwardInputs in(backward);
  const Table<float, 3> lse("lse");
  const Global Base("row_base", DType::f32, by_heads(1)),
      Shift("row_shift", DType::f32, by_heads(1));

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims = padded(backward.shape.dim, mma_depth(backward.shape.dtype));

  const auto work = [&](Int tile, Int h, Int b) {
    const Sequence sequence = in.batch.locate(Side::queries, m, tile, b);
    const Span &span = sequence.queries;
    const Int first = sequence.first_token;
    const auto given_at = [&](const Int &q) { return lse(span.batch, h, span.first + q); };
    const Int large_row = find_first(min(span.length - first, m), [&](const Int &i) {
      return RowTotals::is_large(given_at(first + i));
    });

    const HeadRows q(in.q_terms, sequence, Side::queries, h, {first, m}, dims, schedule);
    const auto step = [&](const Columns &keys, OnlineSoftmax softmax) {
      const HeadRows k(in.k_terms, sequence, Side::keys, h / backward.shape.group, keys, dims,
                       schedule);
      // The mask is applied pair by pair, since a loop over visible tiles would make every call
      // plan.
      const auto score = [&](Float s, Int row, Int column) {
        const Position at = sequence.position(h, row, column);
        return select(backward.variant.mask(at), backward.variant.score(s * in.scale, at),
                      -INFINITY);
      };
      softmax.step(keys.mask(map_at(first, keys.first, q.dot_rows(k), score), -INFINITY));
      return std::tuple{softmax};
    };
    const auto [softmax] = loop(tiles(select(large_row >= 0, sequence.keys.length, 0), n),
                                std::tuple{OnlineSoftmax(m)}, step);

    const auto [base, shift] =
        refine_totals(backward.shape, tabulate({first, m}, given_at), softmax);
    store(span.of(Base, h), first, 0, base);
    store(span.of(Shift, h), first, 0, shift);
  };
  const Int count = select(in.totals.has_large_rows(), in.batch.tiles(Side::queries, m), 0);
  work_loop({count, in.Q.extent(1), in.batch.problems(Side::queries)}, 1, work);
}

} // namespace kiln::kernels
