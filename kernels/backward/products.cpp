// FlashAttention's backward pass: the two kernels that hold its matrix products.

#include "kernels/backward/pairs.h"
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

/// Adds `tile` to one head's matrix in "dq_sums", from (`row`, `column`).
void add_dq(const BackwardInputs &in, DqSums sums, const Int &b, const Int &h, const Int &row,
            const Int &column, const Tile &tile) {
  const Global dQ("dq_sums", DType::f32,
                  by_heads(is_by_dim(sums) ? dynamic : in.backward.shape.dim));
  if (!is_in_groups(sums))
    return store_add(dQ[b][h], row, column, tile);
  const auto find = [&](const Int &i) {
    return dQ[b * in.Q.extent(1) + h][row / rows_in_group + i / rows_in_group].rows(
        i % rows_in_group, 1);
  };
  store_add_rows(find, column, tile);
}

} // namespace

DqSums choose_dq_sums(bool has_tma, const Schedule &schedule) {
  if (*schedule.get("tile_n") % row_multiple(schedule) == 0)
    return has_tma ? DqSums::by_query : DqSums::by_query_in_groups;
  return has_tma ? DqSums::by_dim : DqSums::by_dim_in_groups;
}

void backward_by_keys(const BackwardClass &backward, KeysJob job, const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const bool transposed = is_by_dim(job.dq), adds_dq = job.dq != DqSums::none;
  const Global dK("dk", shape.dtype, by_heads(shape.dim));
  const Global dV("dv", shape.dtype, by_heads(shape.v_dim));

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims = padded(
      shape.dim, std::lcm(transposed ? row_multiple(schedule) : 1, column_multiple(schedule)));
  const Range v_dims = padded(shape.v_dim, column_multiple(schedule));

  const auto work = [&](const Sequence &sequence, const Int &kv_head) {
    const Range keys{sequence.first_token, m};
    const Tile k = load(sequence.keys.of(in.K, kv_head), keys, dims);
    const Tile v = load(sequence.keys.of(in.V, kv_head), keys, v_dims);

    const auto add_head = [&](const Int &h, const Tile &dk, const Tile &dv) {
      const BackwardPairs pairs(in, sequence, h, Side::keys, m);
      const auto step = [&](const Columns &queries, const Tile &dk, const Tile &dv) {
        const Tile q = load(sequence.queries.of(in.Q, h), queries, dims);
        const Tile dout = load(sequence.queries.of(in.dO, h), queries, v_dims);
        const Tile s = dot(k, transpose(q));
        const Tile weights = pairs.weights(queries, s);
        const Tile p = job.rounds_early ? cast(weights, shape.dtype) : weights;
        const Tile ds = pairs.gradients(queries, s, p, dot(v, transpose(dout)), job.tables);
        if (transposed)
          add_dq(in, job.dq, sequence.b, h, 0, queries.first, dot(transpose(k), ds));
        else if (adds_dq)
          add_dq(in, job.dq, sequence.b, h, queries.first, 0, dot(transpose(ds), k));
        return std::tuple{job.dk ? dot(ds, q, dk) : dk, job.dv ? dot(pairs.kept(p), dout, dv) : dv};
      };
      return loop(pairs.visible_tiles(n), std::tuple{dk, dv}, step);
    };
    const std::tuple none{zeros(m, dims.size), zeros(m, v_dims.size)};
    const auto [dk, dv] =
        shape.group == 1
            ? add_head(kv_head, get<0>(none), get<1>(none))
            : loop(tiles(shape.group, 1), none, [&](const Columns &member, const auto &...sums) {
                return add_head(kv_head * shape.group + member.first, sums...);
              });

    // The keys past the length get zero gradients, unless those rows are the next sequence's.
    Span written = sequence.keys;
    written.varies = shape.packing.packs_keys;
    if (job.dv)
      store(written.of(dV, kv_head), keys.first, 0, shape.drops ? dv * in.dropout.scale() : dv);
    if (job.dk)
      store(written.of(dK, kv_head), keys.first, 0, dk * in.scale);
  };
  // Blocks go through a group's heads roughly in step, so only one head's queries need the cache.
  const int query_bytes = 2 * (shape.dim + shape.v_dim) + (adds_dq ? 4 * shape.dim : 0);
  in.batch.for_each_tile(Side::keys, m, {query_bytes, 1}, schedule, work);
}

void backward_by_queries(const BackwardClass &backward, Adding tables, const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const Global dQ("dq", shape.dtype, by_heads(shape.dim));

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims = padded(shape.dim, mma_depth(shape.dtype)),
              v_dims = padded(shape.v_dim, mma_depth(shape.dtype));

  const auto work = [&](const Sequence &sequence, const Int &h) {
    const Range queries{sequence.first_token, m};
    const Int kv_head = h / shape.group;
    const BackwardPairs pairs(in, sequence, h, Side::queries, m);
    const Tile q = load(sequence.queries.of(in.Q, h), queries, dims);
    const Tile dout = load(sequence.queries.of(in.dO, h), queries, v_dims);

    const auto step = [&](const Columns &keys, const Tile &dq) {
      const Tile k = load(sequence.keys.of(in.K, kv_head), keys, dims);
      const Tile s = dot(q, transpose(k));
      const Tile dp = dot(dout, transpose(load(sequence.keys.of(in.V, kv_head), keys, v_dims)));
      return dot(pairs.gradients(keys, s, pairs.weights(keys, s), dp, tables), k, dq);
    };
    const Tile dq = loop(pairs.visible_tiles(n), zeros(m, dims.size), step);
    store(sequence.queries.of(dQ, h), queries.first, 0, dq * in.scale);
  };
  in.batch.for_each_tile(Side::queries, m, {2 * (shape.dim + shape.v_dim), shape.group}, schedule,
                         work);
}

} // namespace kiln::kernels
