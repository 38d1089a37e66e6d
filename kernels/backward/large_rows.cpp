// Finds again, to full precision, the softmax totals that a large LSE cannot hold: see RowTotals.

#include "kernels/backward/pairs.h"
#include "kernels/bounds/intervals.h"
#include "kernels/checks.h"

#include <kiln/faults.h>

#include <cmath>
#include <numbers>

namespace kiln::kernels {

Rebasing choose_rebasing(const Score &score) {
  const Interval range = score.empty() ? Interval() : range_of(*score.traced().region());
  if (std::max(-range.low, range.high) <= RowTotals::large_lse / 2)
    return Rebasing::never;
  return derivative(score).empty() ? Rebasing::if_large : Rebasing::always;
}

void backward_large_rows(const BackwardClass &backward, const Schedule &schedule) {
  const BackwardInputs in(backward);
  const Table<float, 3> lse("lse");
  const Global Base("row_base", DType::f32, by_heads(1)),
      Shift("row_shift", DType::f32, by_heads(1));

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims{0, ceil_divide(backward.shape.dim, 16) * 16};

  const auto work = [&](Int tile, Int h, Int b) {
    const Sequence sequence = in.batch.locate(Side::queries, m, tile, b);
    const Span &span = sequence.queries;
    const Int first = sequence.first_token;
    const auto given_at = [&](const Int &q) { return lse(span.batch, h, span.first + q); };
    const Int large_row = find_first(min(span.length - first, m), [&](const Int &i) {
      return RowTotals::is_large(given_at(first + i));
    });

    const Tile q = load(span.of(in.Q, h), {first, m}, dims);
    const auto step = [&](const Columns &keys, OnlineSoftmax softmax) {
      const Tile k = load(sequence.keys.of(in.K, h / backward.shape.group), keys, dims);
      // Asking for the visible tiles would have every call plan them.
      const auto score = [&](Float s, Int row, Int column) {
        const Position at = sequence.position(h, row, column);
        return select(backward.variant.mask(at), backward.variant.score(s * in.scale, at),
                      -INFINITY);
      };
      softmax.step(keys.mask(map_at(first, keys.first, dot(q, transpose(k)), score), -INFINITY));
      return std::tuple{softmax};
    };
    const auto [softmax] = loop(tiles(select(large_row >= 0, sequence.keys.length, 0), n),
                                std::tuple{OnlineSoftmax(m)}, step);

    const Tile given =
        map_at(first, 0, zeros(m, 1), [&](Float, Int row, Int) { return given_at(row); });
    const auto write = [&](const Global &column, const auto &from_total) {
      const auto element = [&](Float theirs, Float own, Float remainder) {
        // An LSE that is more than rounding above these keys' also counts others, or a sink.
        const Bool is_replaced =
            RowTotals::is_large(theirs) && theirs - own <= abs(theirs) * 0x1p-22F;
        return from_total(select(is_replaced, own, theirs), select(is_replaced, remainder, 0));
      };
      store(span.of(column, h), first, 0,
            map(element, given, softmax.finish().lse, softmax.lse_remainder()));
    };
    write(Base, [](Float total, Float) { return select(total == -INFINITY, 0, total); });
    write(Shift, [](Float total, Float remainder) {
      return select(total == -INFINITY, INFINITY, remainder * std::numbers::log2e_v<float>);
    });
  };
  const Int count = select(in.totals.has_large_rows(), in.batch.tiles(Side::queries, m), 0);
  work_loop({count, in.Q.extent(1), in.batch.problems(Side::queries)}, 1, work);
}

} // namespace kiln::kernels
