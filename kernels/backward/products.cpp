// FlashAttention's backward pass: the two kernels that hold its matrix products.

#include "kernels/backward/pairs.h"
#include "kernels/checks.h"
#include "kernels/schedules.h"

#include <numeric>

namespace kiln::kernels {
namespace {

int sharers_of_row(const Schedule &schedule) {
  return 1 << schedule.get("split_columns").value_or(0);
}

/// The rows of a product are dealt to the consumers 64 at a time. Warps that share rows each take
/// at least two blocks of 16, or they would load as much as warps that do not.
int row_unit(const Schedule &schedule) {
  return 64 * *schedule.get("consumers") / std::max(sharers_of_row(schedule) / 2, 1);
}

/// An MMA sums 16 at a time, and each warp that shares a row takes as many columns.
int column_unit(const Schedule &schedule) { return 16 * sharers_of_row(schedule); }

Range padded(int dim, int unit) { return {0, ceil_divide(dim, unit) * unit}; }

/// Adds to one head's matrix in `sums`, from (`row`, `column`).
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
  if (*schedule.get("tile_n") % row_unit(schedule) == 0)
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
  const Int batch = in.batch.problems(Side::keys), kv_heads = in.K.extent(1);
  const Range dims =
      padded(shape.dim, std::lcm(transposed ? row_unit(schedule) : 1, column_unit(schedule)));
  const Range v_dims = padded(shape.v_dim, column_unit(schedule));
  const int64_t query_bytes = 2 * (shape.dim + shape.v_dim) + (adds_dq ? 4 * shape.dim : 0);
  // Blocks go through a group's heads roughly in step, so only one of them is in use.
  const Int section = heads_in_l2(in.batch.typical_length(Side::queries) * query_bytes, 1,
                                  kv_heads * batch, schedule);

  work_loop(
      {in.batch.tiles(Side::keys, m), kv_heads, batch}, section, [&](Int tile, Int kv_head, Int b) {
        const Sequence sequence = in.batch.locate(Side::keys, m, tile, b);
        const Range keys{sequence.first_token, m};
        const Tile k = load(sequence.keys.of(in.K, kv_head), keys, dims);
        const Tile v = load(sequence.keys.of(in.V, kv_head), keys, v_dims);

        const auto add_head = [&](const Int &h, const Tile &dk, const Tile &dv) {
          const Pairs pairs(in, sequence, h, Side::keys, m);
          const auto step = [&](const Columns &queries, const Tile &dk, const Tile &dv) {
            const Tile q = load(sequence.queries.of(in.Q, h), queries, dims);
            const Tile dout = load(sequence.queries.of(in.dO, h), queries, v_dims);
            const Tile s = dot(k, transpose(q));
            const Tile weights = pairs.weights(queries, s);
            const Tile p = job.rounds_early ? cast(weights, shape.dtype) : weights;
            const Tile ds = pairs.gradients(queries, s, p, dot(v, transpose(dout)), job.tables);
            if (transposed)
              add_dq(in, job.dq, b, h, 0, queries.first, dot(transpose(k), ds));
            else if (adds_dq)
              add_dq(in, job.dq, b, h, queries.first, 0, dot(transpose(ds), k));
            return std::tuple{job.dk ? dot(ds, q, dk) : dk,
                              job.dv ? dot(pairs.kept(p), dout, dv) : dv};
          };
          return loop(pairs.visible_tiles(n), std::tuple{dk, dv}, step);
        };
        const std::tuple none{zeros(m, dims.size), zeros(m, v_dims.size)};
        const auto [dk, dv] =
            shape.group == 1
                ? add_head(kv_head, get<0>(none), get<1>(none))
                : loop(tiles(shape.group, 1), none,
                       [&](const Columns &member, const auto &...sums) {
                         return add_head(kv_head * shape.group + member.first, sums...);
                       });

        // Unless they are another sequence's, the keys past the length get zeros.
        Span written = sequence.keys;
        written.varies = shape.layout.packs_keys;
        if (job.dv)
          store(written.of(dV, kv_head), keys.first, 0, shape.drops ? dv * in.dropout.scale() : dv);
        if (job.dk)
          store(written.of(dK, kv_head), keys.first, 0, dk * in.scale);
      });
}

void backward_by_queries(const BackwardClass &backward, Adding tables, const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const Global dQ("dq", shape.dtype, by_heads(shape.dim));

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Int batch = in.batch.problems(Side::queries), heads = in.Q.extent(1);
  const Range dims = padded(shape.dim, 16), v_dims = padded(shape.v_dim, 16);
  const Int section =
      heads_in_l2(in.batch.typical_length(Side::keys) * (2 * (shape.dim + shape.v_dim)),
                  shape.group, heads * batch, schedule);

  work_loop({in.batch.tiles(Side::queries, m), heads, batch}, section, [&](Int tile, Int h, Int b) {
    const Sequence sequence = in.batch.locate(Side::queries, m, tile, b);
    const Range queries{sequence.first_token, m};
    const Int kv_head = h / shape.group;
    const Pairs pairs(in, sequence, h, Side::queries, m);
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
  });
}

} // namespace kiln::kernels
