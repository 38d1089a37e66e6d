// FlashAttention's backward pass: the two kernels that hold its matrix products.

#include "kernels/backward/head_rows.h"
#include "kernels/backward/work.h"
#include "kernels/tiling.h"

#include <numeric>

namespace kiln::kernels {
namespace {

int warps_per_row(const Schedule &schedule) {
  return 1 << schedule.get("split_columns").value_or(0);
}

/// The rows of a product are dealt to the consumers 64 at a time. Warps that share rows each take
/// at least two blocks of 16, or they would load as much as warps that do not.
int row_multiple(const Schedule &schedule) {
  return 64 * *schedule.get("consumers") / std::max(warps_per_row(schedule) / 2, 1);
}

/// An MMA sums 16 products at a time, and each warp that shares a row takes as many columns.
int column_multiple(const Schedule &schedule) { return 16 * warps_per_row(schedule); }

int token_bytes(const BackwardShape &shape) {
  return size_of(shape.dtype) * (shape.dim + shape.v_dim);
}

Tile finite_or_zero(const Tile &tile) {
  return cast(map([](const Float &x) { return select(abs(x) < INFINITY, x, 0); }, tile),
              tile.dtype());
}

/// Adds `tile` to one head's matrix in "dq_sums", from (`row`, `column`).
void add_dq(const BackwardInputs &in, DqSums sums, const Sequence &sequence, const Int &h,
            const Int &row, const Int &column, const Tile &tile) {
  const BackwardShape &shape = in.backward.shape;
  const Global dQ("dq_sums", DType::f32, by_heads(is_by_dim(sums) ? dynamic : shape.dim));
  const Int &b = sequence.b;
  if (!is_in_groups(sums))
    return store_add(shape.packing.packs_queries ? sequence.queries.of(dQ, h) : dQ[b][h], row,
                     column, tile);
  const auto find = [&](const Int &i) {
    return dQ[b * in.Q.extent(1) + h][row / rows_in_group + i / rows_in_group].rows(
        i % rows_in_group, 1);
  };
  store_add_rows(find, column, tile);
}

/// Writes the deltas of a tile of queries, and returns them.
Tile write_delta(const BackwardInputs &in, const WorkItem &item, const Tile &dout) {
  const BackwardShape &shape = in.backward.shape;
  const Global O("out", shape.dtype, by_heads(shape.v_dim)),
      Delta("delta_found", DType::f32, by_heads(1));
  const Table<float, 3> lse("lse");
  const Span &span = item.sequence.queries;
  const Int first = item.sequence.first_token;

  const Tile out = load(span.of(O, item.head), {first, dout.rows()}, {0, dout.columns()});
  const auto finish = [&](Float sum, Int row, Int) {
    const Int &b = span.batch, &h = item.head, q = span.first + item.sequence.position(h, row, 0).q;
    const Float own =
        shape.has_dlse ? RowTotals::less_dlse(sum, lse(b, h, q), in.dlse(b, h, q)) : sum;
    const Float summed_again = in.totals.delta(b, h, q, 0);
    return select(summed_again == summed_again, summed_again, own);
  };
  const Tile delta = map_at(first, 0, diagonal_of(dot(dout, transpose(out))), finish);
  store(span.of(Delta, item.head), first, 0, delta);
  return delta;
}

} // namespace

DqSums choose_dq_sums(bool has_tma, bool divides_columns, const BackwardShape &shape,
                      const Schedule &schedule) {
  // Rows of queries are quicker to round. But dividing their columns takes a register, which the
  // loop over a group's heads leaves none of.
  const int multiple = divides_columns && shape.group == 1 ? 64 : row_multiple(schedule);
  if (shape.packing.packs_queries || *schedule.get("tile_n") % multiple == 0)
    return has_tma ? DqSums::by_query : DqSums::by_query_in_groups;
  return has_tma ? DqSums::by_dim : DqSums::by_dim_in_groups;
}

void backward_by_keys(const BackwardClass &backward, KeysJob job, const std::optional<Parts> &parts,
                      const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const bool transposed = is_by_dim(job.dq), adds_dq = job.dq != DqSums::none;

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  // Where a product's tokens are too few for the consumers to divide, they divide its dims.
  const auto pad = [&](int dim, bool is_divided) {
    return padded(dim,
                  std::lcm(is_divided ? row_multiple(schedule) : 1, column_multiple(schedule)));
  };
  const bool has_few_keys = m % row_multiple(schedule) != 0;
  const bool has_few_queries = (adds_dq || job.stores_dq) && n % row_multiple(schedule) != 0;
  const Range dims = pad(shape.dim, has_few_keys || has_few_queries),
              v_dims = pad(shape.v_dim, has_few_keys);

  const auto work = [&](const WorkItem &item) {
    const Sequence &sequence = item.sequence;
    const Range keys{sequence.first_token, m};
    const Range dk_dims = item.columns_of(dims), dv_dims = item.columns_of(v_dims);
    const HeadRows k(in.k_terms, sequence, Side::keys, item.head, keys, dims, schedule);
    const HeadRows v(in.v_terms, sequence, Side::keys, item.head, keys, v_dims, schedule);
    // A hidden block's keys may be NaN, which a dS of 0 would not keep out of dQ. A NaN in a
    // visible key still reaches dQ, through dS.
    const Tile dq_keys =
        backward.has_blocks_within(m) ? finite_or_zero(k.columns(dims).high) : k.columns(dims).high;

    const auto add_head = [&](const Int &h, const Tile &dk, const Tile &dv) {
      const BackwardPairs pairs(in, sequence, h, Side::keys, m, item.share);
      const auto step = [&](const Columns &queries, const Tile &dk, const Tile &dv) {
        const HeadRows q(in.q_terms, sequence, Side::queries, h, queries, dims, schedule);
        const HeadRows dout(in.dout_terms, sequence, Side::queries, h, queries, v_dims, schedule);
        const Tile s = k.dot_rows(q, Care::most);
        const Tile weights = pairs.weights(queries, s);
        const Tile p = job.rounds_early ? cast(weights, shape.dtype) : weights;
        const Tile ds = pairs.gradients(queries, s, p, v.dot_rows(dout, Care::usual), job.tables);
        if (transposed)
          add_dq(in, job.dq, sequence, h, 0, queries.first, dot(transpose(dq_keys), ds));
        else if (adds_dq)
          add_dq(in, job.dq, sequence, h, queries.first, 0, dot(transpose(ds), dq_keys));
        else if (job.stores_dq)
          store(Global("dq", shape.dtype, by_heads(shape.dim))[sequence.b][h], queries.first, 0,
                dot(transpose(ds), dq_keys) * in.scale);
        return std::tuple{job.dk ? add_weighted(dk, ds, q.columns(dk_dims)) : dk,
                          job.dv ? add_weighted(dv, pairs.kept(p), dout.columns(dv_dims)) : dv};
      };
      return loop(pairs.visible_tiles(n), std::tuple{dk, dv}, step);
    };
    const auto [dk, dv] =
        item.over_heads({zeros(m, dk_dims.size), zeros(m, dv_dims.size)}, add_head);

    // The keys past the length get zero gradients, unless those rows are the next sequence's.
    Span written = sequence.keys;
    written.varies = shape.packing.packs_keys;
    if (job.dv)
      item.write("dv", shape.v_dim, written, dv_dims, shape.drops ? dv * in.dropout.scale() : dv);
    if (job.dk)
      item.write("dk", shape.dim, written, dk_dims, dk * in.scale);
  };
  // Blocks go through a group's heads roughly in step, so only one head's queries need the cache.
  const int query_bytes = token_bytes(shape) + (adds_dq ? 4 * shape.dim : 0);
  for_each_item(in, Side::keys, job.dk ? shape.dim : shape.v_dim, parts, {query_bytes, 1}, schedule,
                work);
}

void backward_by_queries(const BackwardClass &backward, QueriesJob job,
                         const std::optional<Parts> &parts, const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims = padded(shape.dim, mma_depth(shape.dtype)),
              v_dims = padded(shape.v_dim, mma_depth(shape.dtype));

  const auto work = [&](const WorkItem &item) {
    const Sequence &sequence = item.sequence;
    const Range queries{sequence.first_token, m}, dq_dims = item.columns_of(dims);
    const Int kv_head = item.head / shape.group;
    const BackwardPairs pairs(in, sequence, item.head, Side::queries, m, item.share);
    const HeadRows q(in.q_terms, sequence, Side::queries, item.head, queries, dims, schedule);
    const HeadRows dout(in.dout_terms, sequence, Side::queries, item.head, queries, v_dims,
                        schedule);
    std::optional<Tile> delta;
    if (job.delta)
      delta = write_delta(in, item, dout.columns(v_dims).high);

    const auto step = [&](const Columns &keys, const Tile &dq) {
      const HeadRows k(in.k_terms, sequence, Side::keys, kv_head, keys, dims, schedule);
      const Tile s = q.dot_rows(k, Care::most);
      const Tile dp = dout.dot_rows(
          {in.v_terms, sequence, Side::keys, kv_head, keys, v_dims, schedule}, Care::usual);
      const Tile ds = pairs.gradients(keys, s, pairs.weights(keys, s), dp, job.tables, delta);
      return add_weighted(dq, ds, k.columns(dq_dims));
    };
    const Tile dq = loop(pairs.visible_tiles(n), zeros(m, dq_dims.size), step);
    item.write("dq", shape.dim, sequence.queries, dq_dims, dq * in.scale);
  };
  for_each_item(in, Side::queries, shape.dim, parts, {token_bytes(shape), shape.group}, schedule,
                work);
}

} // namespace kiln::kernels
