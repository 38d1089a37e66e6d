#include "kernels/backward/work.h"

#include "kernels/tiling.h"

namespace kiln::kernels {

Range WorkItem::columns_of(const Range &dims) const {
  if (!share.piece)
    return dims;
  constexpr int panel = 64; // TMA stores no narrower part of a row.
  const int width = padded(ceil_divide(dims.size, pieces), panel).size;
  return {*share.piece * width, width};
}

void WorkItem::write(const std::string &name, int dim, const Span &rows, const Range &columns,
                     const Tile &tile) const {
  if (sum)
    store_add(rows.of(Global(name + "_parts", DType::f32, by_heads(dim)), *sum),
              sequence.first_token, columns.first, tile);
  else
    store(rows.of(Global(name, in.backward.shape.dtype, by_heads(dim)), head), sequence.first_token,
          columns.first, tile);
}

void for_each_item(const BackwardInputs &in, Side side, int dim, const std::optional<Parts> &parts,
                   Batch::Traffic traffic, const Schedule &schedule,
                   const std::function<void(const WorkItem &)> &work) {
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const int sharers = std::max(*schedule.get("consumers") * 64 / m, 1);
  const int pieces = count_pieces(ceil_divide(dim, sharers), in.backward.shape.dtype);
  if (!parts && pieces == 1)
    return in.batch.for_each_tile(side, m, traffic, schedule,
                                  [&](const Sequence &s, const Int &h) { work({in, s, h}); });

  const int64_t group = in.backward.shape.group;
  const bool by_heads = parts && parts->by_heads;
  const Int ranges = parts ? clamp(Scalar<int32_t>(ranges_name(side)), 1, most_parts) : Int(1);
  const Int members = by_heads ? clamp(Scalar<int32_t>(members_name), 1, group) : Int(group);
  // A slice is a head, or if heads are divided, a run of `members` query heads.
  const Int slices =
      by_heads ? in.Q.extent(1) / members : (side == Side::keys ? in.K : in.Q).extent(1);
  // These kernels have no registers to spare for a further division, or a further work index.
  const auto over_ranges = [fraction = Scalar<int32_t>(fraction_name)](const Int &x) {
    return x * clamp(fraction, 0, whole_side) / whole_side;
  };

  const auto one_item = [&](Int index, Int piece, Int slice, Int problem) {
    // The minimum changes nothing, but keeps the rows provably in range, as TMA's stores need.
    const Int tile = parts ? min(over_ranges(index), (1 << 30) / m) : index;
    const Int first_member = min(slice * members, in.Q.extent(1));
    WorkItem item{in, in.batch.locate(side, m, tile, problem),
                  by_heads ? first_member / group : slice};
    item.pieces = pieces;
    if (pieces > 1)
      item.share.piece = piece;
    if (by_heads)
      item.members = {first_member, members};
    if (parts) {
      const Int range = clamp(index - tile * ranges, 0, most_parts);
      const Int steps = ceil_divide(item.sequence.span(other(side)).length, n);
      const auto edge = [&](const Int &r) { return min(over_ranges(r * steps), steps) * n; };
      item.share.columns = {edge(range), edge(range + 1)};
      item.sum = parts->has_own_sums ? slice * ranges + range : item.head;
    }
    work(item);
  };
  // As in Batch::for_each_tile, the items that run together read no more than fits the L2 cache.
  const Int bytes = max(in.batch.capacity(other(side)) * traffic.bytes, 1);
  const Int together = max(*schedule.get("section_kib") * 1024 / bytes, 1) * traffic.heads * pieces;
  work_loop({in.batch.tiles(side, m) * ranges, pieces, slices, in.batch.problems(side)},
            min(together, INT32_MAX), one_item);
}

void backward_add_parts(DType dtype) {
  const Global Parts("parts_to_add", DType::f32, by_heads(dynamic));
  const Global Total("total_of_parts", dtype, by_heads(dynamic));
  const Int count = Parts.extent(1) / max(Total.extent(1), 1);

  constexpr int m = 64, n = 64;
  work_loop({ceil_divide(Total.extent(3), n), ceil_divide(Total.extent(2), m), Total.extent(1),
             Total.extent(0)},
            1, [&](Int column, Int row, Int h, Int b) {
              const auto add = [&](const Columns &part, const Tile &sum) {
                return sum + load(Parts[b][h * count + part.first], {row * m, m}, {column * n, n});
              };
              store(Total[b][h], row * m, column * n, loop(tiles(count, 1), zeros(m, n), add));
            });
}

} // namespace kiln::kernels
