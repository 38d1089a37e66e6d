// The forward pass over lists of keys. It is a decode, in which every query is on its own.

#include "kernels/forward/flash.h"
#include "kernels/forward/split_output.h"
#include "kernels/sparse/kernels.h"
#include "kernels/sparse/key_list.h"

#include <kiln/faults.h>

namespace kiln::kernels {

void attend_to_lists(const Variant &variant, const ShapeClass &shape, TileRows rows,
                     const Schedule &schedule) {
  const ForwardInputs in(shape);
  const SplitOutput output(shape);
  const Int splits = clamp(Scalar<int32_t>("split_count"), 1, most_splits);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const int width = padded(ceil_divide(shape.v_dim, rows.pieces), 8).size;

  const auto work = [&](Int head_tile, Int piece, Int split, Int token, Int kv_head, Int problem) {
    const Int first_head = kv_head * shape.group + head_tile * rows.heads;
    const KeyList list = KeyList(in.batch, in.batch.locate(Side::queries, 1, token, problem),
                                 kv_head, first_head, variant.mask)
                             .part(split, splits, n);
    const Sequence sequence = list.sequence();
    const Queries queries{in, sequence, first_head, rows};
    const Tiles places = list.places(n);
    const Score score = list.hiding(variant.score);
    const Range v_dims{rows.pieces == 1 ? Int(0) : piece * width, width};
    const Attended attended = flash_attention(shape, {queries, m, schedule}, places,
                                              {queries, places, v_dims}, {queries, score});

    const Span &span = sequence.queries;
    const Int q_len = in.O.extent(2);
    const Part part{splits > 1, split, span.batch * in.O.extent(1) * q_len + span.first, q_len};
    output.store_part(queries, part, v_dims.first, Partial::of(attended));
    SplitOutput::store_result(queries, part, v_dims.first, attended);
  };
  // The items that gather the same keys run side by side, so that only one of them misses L2.
  work_loop({shape.group / rows.heads, rows.pieces, splits, in.batch.tiles(Side::queries, 1),
             in.K.extent(1), in.batch.problems(Side::queries)},
            1, work);
}

void find_listed_stray_read(const ShapeClass &shape,
                            const std::function<StrayRead(const Position &)> &stray_at,
                            bool by_head) {
  constexpr int m = 512;
  const ForwardInputs in(shape);
  const Scalar<int64_t> fault("table_fault");
  const int64_t step = by_head ? 1 : shape.group;

  const auto work = [&](Int token, Int head, Int problem) {
    const Int h = head * step;
    const KeyList list(in.batch, in.batch.locate(Side::queries, 1, token, problem), h / shape.group,
                       h, {});
    loop(list.places(m), std::tuple(), [&](const Columns &places) {
      const auto check = [&](const Int &row) {
        const Position at = list.position(h, list.key(places.first + row));
        const auto [is_stray, number, value, extent] = stray_at(at);
        return in.O[0][0].rows(0, checked(0, is_stray && list.is_key(at.k), fault,
                                          {number, value, extent, at.b, h, at.q, at.k}));
      };
      store_rows(check, 0, zeros(m, 1)); // It writes no rows, but keeps the check.
      return std::tuple();
    });
  };
  work_loop(
      {in.batch.tiles(Side::queries, 1), in.O.extent(1) / step, in.batch.problems(Side::queries)},
      1, work);
}

} // namespace kiln::kernels
