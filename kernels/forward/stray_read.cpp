#include "kernels/forward/inputs.h"
#include "kernels/tiling.h"

#include <kiln/faults.h>

namespace kiln::kernels {

void find_stray_read(const ShapeClass &shape, int tokens,
                     const std::function<StrayRead(const Position &)> &stray_at, bool by_head) {
  constexpr int n = 128;
  const ForwardInputs in(shape);
  const Scalar<int64_t> fault("table_fault");
  const Mask is_stray = [&](const Position &at) { return stray_at(at).exists; };
  const Int heads = by_head ? in.O.extent(1) : 1;

  // The planner finds the tiles with a stray read, so a sound call visits none.
  const auto work = [&](Int tile, Int h, Int problem) {
    const Sequence sequence = in.batch.locate(Side::queries, tokens, tile, problem);
    const auto search = [&](const Columns &keys) {
      const auto search_row = [&](const Int &row) {
        const Int q = sequence.first_token + row;
        const auto at = [&](const Int &i) { return sequence.position(h, q, keys.first + i); };
        const Int count =
            select(q < sequence.queries.length, min(sequence.keys.length - keys.first, n), 0);
        const Int found = find_first(count, [&](const Int &i) { return is_stray(at(i)); });
        const StrayRead read = stray_at(at(found));
        return in.O[0][0].rows(0, checked(0, found >= 0, fault,
                                          {read.number, read.value, read.extent, sequence.b, h, q,
                                           keys.first + found}));
      };
      // A check is kept only if a store depends on it. This store writes no rows.
      store_rows(search_row, 0, zeros(padded(tokens, 128).size, 1));
      return std::tuple();
    };
    loop(Queries{in, sequence, h, {tokens}}.visible_keys(is_stray, n), std::tuple(), search);
  };
  work_loop({in.batch.tiles(Side::queries, tokens), heads, in.batch.problems(Side::queries)}, 1,
            work);
}

} // namespace kiln::kernels
