#include "kernels/forward/inputs.h"

#include "kernels/lse.h"
#include "kernels/tiling.h"

#include <kiln/attention.h>

#include <cmath>
#include <numeric>

namespace kiln::kernels {

Float ScaleTable::operator()(const Int &b, const Int &head, const Int &token) const {
  const Float scale = table_(b, head, token / Scales::block);
  return select(scale == 0, 1, scale);
}

/// A pair of e4m3 becomes f16 in one instruction, and bf16 in four. The weights that f16 flushes
/// are too small to matter among values of one scale.
static bool widens_values_to_f16(const ShapeClass &shape) {
  return shape.float8 == Float8Inputs::cache && shape.dtype == DType::bf16 &&
         !shape.has_block_scales && !shape.has_values_in_keys;
}

ForwardInputs::ForwardInputs(const ShapeClass &shape)
    : shape(shape), operands(shape.float8 == Float8Inputs::all ? DType::e4m3 : shape.dtype),
      value_operands(widens_values_to_f16(shape) ? DType::f16 : operands),
      Q("q", shape.widens_queries ? DType::e4m3 : operands, by_heads(shape.dim)),
      K("k", shape.float8 == Float8Inputs::none ? shape.dtype : DType::e4m3, by_heads(shape.dim)),
      V("v", K.dtype(), by_heads(shape.v_dim)), O("out", shape.dtype, by_heads(shape.v_dim)),
      LSE("lse", DType::f32, by_heads(1)), dims(padded(shape.dim, mma_depth(operands))),
      batch(shape.packing, O, K, shape.tiling) {}

ForwardInputs::Normalization
ForwardInputs::normalize(const OnlineSoftmax::Totals &totals, const std::optional<Tile> &base,
                         const std::function<Int(const Int &)> &head) const {
  if (!shape.has_sinks)
    return {1 / totals.sum, totals.lse};
  const Tile sink = tabulate({0, totals.lse.rows()}, [&](Int row) { return sinks(head(row)); });
  if (base) {
    const Denominator all = Denominator{*base, totals.sum}.with(sink);
    return {all.weights(*base), all.lse()};
  }
  const auto share = [](Float keys, Float s) {
    return select(s == -INFINITY, 1, share_of(keys, s));
  };
  return {map(share, totals.lse, sink) / totals.sum, map(merged_lse, totals.lse, sink)};
}

void ForwardInputs::write_columns(
    const Attended &attended, const Tile &lse,
    const std::function<void(const Global &, const Tile &)> &write) const {
  if (shape.writes_lse)
    write(LSE, lse);
  if (shape.writes_lse_remainder)
    write({"lse_remainder", DType::f32, by_heads(1)}, attended.lse_remainder);
  if (shape.writes_max_scores)
    write(max_scores_tensor(), attended.largest);
}

Terms Queries::load(int m, const Range &dims) const {
  const Span &span = sequence.queries;
  const auto read = [&](const Global &tensor) {
    if (rows.heads == 1)
      return kiln::load(span.of(tensor, first_head), {sequence.first_token, m}, dims);
    const auto find = [&](const Int &row) {
      return tensor[span.batch][span.first + token(row)].rows(head(row),
                                                              Int(exists(row)) * rows.heads);
    };
    return rows.tokens == 1 ? kiln::load(find(0), {0, m}, dims)
                            : load_runs(find, {0, m}, std::gcd(rows.heads, m), dims);
  };
  Terms terms = in.q_terms.load(
      read, span, m, [this](const Int &row) { return std::pair{head(row), token(row)}; });
  if (in.shape.widens_queries)
    terms.high = cast(terms.high, in.operands);
  return terms;
}

Tiles Queries::visible_keys(const Mask &mask, int width,
                            const std::optional<std::pair<Int, Int>> &within) const {
  // The lengths go into the predicate and not into the column bound, because a plan is sized from
  // shapes alone.
  const auto visible = [&](Int q, Int k) {
    Bool sees = mask(sequence.position(first_head, q, k));
    if (sequence.queries.varies || sequence.queries.has_gaps())
      sees = sees && sequence.queries.has(q);
    if (sequence.keys.varies || sequence.keys.has_gaps())
      sees = sees && sequence.keys.has(k);
    return within ? sees && within->first <= k && k < within->second : sees;
  };
  Tiles tiles = visible_tiles(visible, {sequence.first_token, rows.tokens}, sequence.queries.length,
                              in.batch.capacity(Side::keys), width);
  // An aligned tile has one e4m3 scale, and reaches into no hidden block. But a cache's tiles start
  // at the first visible key, because the memory before that key may have been freed.
  const ShapeClass &shape = in.shape;
  const bool is_cache = shape.has_few_queries || shape.packing.page_divisor != 0;
  tiles.aligned = shape.is_batch_invariant || shape.float8 != Float8Inputs::none ||
                  (shape.block != 0 && !is_cache) || sequence.keys.order;
  return in.batch.fit_to_pages(tiles);
}

std::pair<Int, Int> split_keys(const Tiles &visible, const Int &split, const Int &splits,
                               const std::optional<Int> &tiles) {
  const int n = visible.width, alignment = visible.aligned ? n : tile_alignment;
  const Int tiles_each =
      tiles ? *tiles : quotient(ceil_divide(visible_count(visible), n) + splits - 1, splits);
  const auto cut = [&](const Int &i) {
    return nth_visible(visible, i * tiles_each * n) / alignment * alignment;
  };
  return {select(split == 0, 0, cut(split)),
          select(split + 1 >= splits, longest_sequence, cut(split + 1))};
}

void find_sequences(const ShapeClass &shape, int tokens) {
  ForwardInputs(shape).batch.find_sequences(Side::queries, tokens);
}

} // namespace kiln::kernels
