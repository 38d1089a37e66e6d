// FlashAttention's forward pass, for many queries and for few.

#include "kernels/checks.h"
#include "kernels/dropout.h"
#include "kernels/forward/inputs.h"
#include "kernels/schedules.h"

#include <cmath>
#include <numeric>

namespace kiln::kernels {
namespace {

/// The queries of one work item.
struct Queries {
  Int token(const Int &row) const { return sequence.first_token + row / rows.heads; }
  Int head(const Int &row) const { return first_head + row % rows.heads; }
  Bool exists(const Int &row) const {
    return row < rows.tokens * rows.heads && token(row) < sequence.queries.length;
  }

  Tile load_from(const Global &Q, int m, const Range &dims) const {
    const Span &span = sequence.queries;
    if (rows.heads == 1)
      return load(span.of(Q, first_head), {sequence.first_token, m}, dims);
    const auto find = [&](const Int &row) {
      return Q[span.batch][span.first + token(row)].rows(head(row), Int(exists(row)) * rows.heads);
    };
    return rows.tokens == 1 ? load(find(0), {0, m}, dims)
                            : load_runs(find, {0, m}, std::gcd(rows.heads, m), dims);
  }

  /// The tile of `element(value, Position)`.
  template <class Element>
  Tile map_pairs(const Columns &keys, const Tile &tile, const Element &element) const {
    return map_at(0, keys.first, tile, [&](Float x, Int row, Int k) {
      return element(x, sequence.position(head(row), token(row), k));
    });
  }

  const Sequence &sequence;
  TileRows rows;
  Int first_head;
};

/// The end of a work item with few queries: its part if the keys are split, and else the result.
class SplitOutput {
public:
  explicit SplitOutput(const ForwardInputs &in)
      : in_(in), part_out_("part_out", DType::f32, {dynamic, dynamic, in.shape.v_dim}) {}

  Int count() const { return clamp(count_, 1, most_splits); }

  void store_part(const Queries &queries, const Int &split, const Int &column, const Tile &out,
                  const Tile &lse, const Tile &remainder) const {
    const Span &span = queries.sequence.queries;
    const auto in = [&](const Global &part) {
      return [&](const Int &row) {
        const Int head = span.batch * in_.O.extent(1) + queries.head(row);
        return part[split].rows(head * in_.O.extent(2) + span.first + queries.token(row),
                                Int(queries.exists(row) && count_ > 1));
      };
    };
    store_rows(in(part_lse_), 0, lse);
    store_rows(in(part_remainder_), 0, remainder);
    store_rows(in(part_out_), column, out);
  }

  void store_result(const Queries &queries, const Global &tensor, const Int &column,
                    const Tile &tile) const {
    const Span &span = queries.sequence.queries;
    const auto find = [&](const Int &row) {
      return tensor[span.batch][queries.head(row)].rows(span.first + queries.token(row),
                                                        Int(queries.exists(row) && count_ <= 1));
    };
    store_rows(find, column, tile);
  }

private:
  const ForwardInputs &in_;
  Scalar<int32_t> count_{"split_count"};
  Global part_out_, part_lse_{"part_lse", DType::f32, {dynamic, dynamic, 1}};
  Global part_remainder_{"part_remainder", DType::f32, {dynamic, dynamic, 1}};
};

} // namespace

void attention_forward(const Variant &variant, const ShapeClass &shape, TileRows rows,
                       const Schedule &schedule) {
  const ForwardInputs in(shape);
  const SplitOutput split_output(in);
  const TracedDropout dropout;
  const bool scaled = shape.float8 == Float8Inputs::cache;

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims{0, ceil_divide(shape.dim, 16) * 16}; // An MMA sums 16 at a time; the rest are 0.
  const int pieces = ceil_divide(shape.v_dim, widest_output);
  const int piece_width = ceil_divide(shape.v_dim, 8 * pieces) * 8;
  const Int splits = shape.has_few_queries ? split_output.count() : 1;
  const Int head_tiles = in.O.extent(1) / rows.heads, problems = in.batch.problems(Side::queries);
  const Int key_bytes = in.batch.typical_length(Side::keys) * (2 * (shape.dim + shape.v_dim));
  const Int section = heads_in_l2(key_bytes, shape.group, head_tiles * problems, schedule);

  const auto work = [&](Int tile, Int head_tile, Int problem, Int piece, Int split) {
    const Sequence sequence = in.batch.locate(Side::queries, rows.tokens, tile, problem);
    const Queries queries{sequence, rows, head_tile * rows.heads};
    const Int h = queries.first_head, kv_head = h / shape.group;
    const Range v_dims{piece * piece_width, piece_width};

    const Int share = ceil_divide((sequence.keys.length + splits - 1) / splits, n) * n;
    const auto own_keys = shape.has_few_queries
                              ? std::optional(std::pair(split * share, split * share + share))
                              : std::nullopt;
    const Tiles visible = in.visible_keys(variant.mask, sequence, h,
                                          {sequence.first_token, rows.tokens}, n, own_keys);
    const auto load_keys = [&](const Global &tensor, const Range &keys, const Range &columns) {
      // Pages are checked with the values, by when the wait for their numbers is over.
      const Tiles *readers = &tensor == &in.V ? &visible : nullptr;
      return cast(in.batch.load_keys(tensor, sequence, kv_head, keys, columns, readers),
                  shape.dtype);
    };

    const Tile q = queries.load_from(in.Q, m, dims);
    // With scaled values, the accumulator counts in exp(`unit`), which is the last tile's scale.
    const auto step = [&](const Columns &keys, const Tile &acc, OnlineSoftmax softmax,
                          const Float &unit) {
      const Tile k = load_keys(in.K, keys, dims);
      const Float scale =
          scaled ? in.scale * in.k_scales(sequence.b, kv_head, keys.first) : Float(in.scale);
      Tile s = dot(q, transpose(k));
      if (!shape.folds_scale)
        s = queries.map_pairs(keys, s,
                              [&](Float x, Position at) { return variant.score(x * scale, at); });
      auto [p, rescale] = softmax.step(keys.mask_copies(s, rows.heads, -INFINITY),
                                       !shape.folds_scale ? Float(1)
                                       : scaled           ? max(scale, least_folded_scale)
                                                          : scale);
      if (shape.drops)
        p = queries.map_pairs(keys, p, [&](Float x, Position at) { return dropout.drop(x, at); });
      const Float next_unit = scaled ? log(in.v_scales(sequence.b, kv_head, keys.first)) : unit;
      if (scaled)
        rescale = rescale * exp(unit - next_unit);
      const Tile v = load_keys(in.V, keys, v_dims);
      return std::tuple{dot(cast(p, shape.dtype), v, acc * rescale), softmax, next_unit};
    };

    const auto [acc, softmax, unit] =
        loop(visible, std::tuple{zeros(m, piece_width), OnlineSoftmax(m), Float(0)}, step);

    const Float gain = (scaled ? exp(unit) : Float(1)) * (shape.drops ? dropout.scale() : Float(1));
    const OnlineSoftmax::Totals totals = softmax.finish();
    const auto [factor, lse] = in.finish(totals, [&](const Int &row) { return queries.head(row); });
    const auto write = [&](const Global &tensor, const Int &column, const Tile &result) {
      if (shape.has_few_queries)
        split_output.store_result(queries, tensor, column, result);
      else
        store(sequence.queries.of(tensor, h), sequence.first_token, column, result);
    };
    // The columns go first, which frees their registers for storing the output.
    if (shape.writes_lse)
      write(in.LSE, 0, lse);
    if (shape.has_few_queries)
      split_output.store_part(queries, split, v_dims.first, acc * (gain / totals.sum), totals.lse,
                              softmax.lse_remainder());
    write(in.O, v_dims.first, acc * (factor * gain));
  };

  const Int tiles = in.batch.tiles(Side::queries, rows.tokens);
  if (shape.has_few_queries)
    work_loop({tiles, pieces, head_tiles, splits, problems}, 1,
              [&](Int tile, Int piece, Int head_tile, Int split, Int problem) {
                work(tile, head_tile, problem, pieces == 1 ? Int(0) : piece, split);
              });
  else
    work_loop({tiles, head_tiles, problems}, section,
              [&](Int tile, Int h, Int problem) { work(tile, h, problem, 0, 0); });
}

} // namespace kiln::kernels
