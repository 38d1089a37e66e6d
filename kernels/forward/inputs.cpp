#include "kernels/forward/inputs.h"

#include "kernels/tiling.h"

#include <kiln/attention.h>

#include <cmath>

namespace kiln::kernels {
namespace {

/// log(exp(a) + exp(b)), for any two that are not NaN.
Float log_add_exp(const Float &a, const Float &b) {
  return max(a, b) + log(1 + exp(select(a == b, 0, -abs(a - b))));
}

/// The part of a softmax that its keys keep beside a sink.
Float share_of_keys(const Float &lse, const Float &sink) {
  return select(sink == -INFINITY, 1, sigmoid(lse - sink));
}

DType cache_dtype(const ShapeClass &shape) {
  return shape.float8 == Float8Inputs::none ? shape.dtype : DType::e4m3;
}

} // namespace

Float ScaleTable::operator()(const Int &b, const Int &head, const Int &token) const {
  const Float scale = table_(b, head, token / Scales::block);
  return select(scale == 0, 1, scale);
}

ForwardInputs::ForwardInputs(const ShapeClass &shape)
    : shape(shape),
      Q("q", shape.float8 == Float8Inputs::all ? DType::e4m3 : shape.dtype, by_heads(shape.dim)),
      K("k", cache_dtype(shape), by_heads(shape.dim)),
      V("v", cache_dtype(shape), by_heads(shape.v_dim)),
      O("out", shape.dtype, by_heads(shape.v_dim)), LSE("lse", DType::f32, by_heads(1)),
      batch(shape.packing, O, K) {}

Tiles ForwardInputs::visible_keys(const Mask &mask, const Sequence &sequence, const Int &h,
                                  const Range &rows, int width,
                                  const std::optional<std::pair<Int, Int>> &within) const {
  // The lengths are part of the predicate, because a plan is sized from shapes alone.
  const auto visible = [&](Int q, Int k) {
    Bool sees = mask(sequence.position(h, q, k));
    if (sequence.queries.varies)
      sees = sees && q < sequence.queries.length;
    if (sequence.keys.varies)
      sees = sees && k < sequence.keys.length;
    return within ? sees && within->first <= k && k < within->second : sees;
  };
  Tiles tiles =
      visible_tiles(visible, rows, sequence.queries.length, batch.capacity(Side::keys), width);
  // An e4m3 tile has one scale. A cache's tiles keep to the range's edge, before which its memory
  // may have been given up.
  const bool is_cache = shape.has_few_queries || shape.packing.page_divisor != 0;
  tiles.aligned = shape.float8 != Float8Inputs::none || (shape.block != 0 && !is_cache);
  return batch.fit_to_pages(tiles);
}

ForwardInputs::Finished ForwardInputs::finish(const OnlineSoftmax::Totals &totals,
                                              const std::function<Int(const Int &)> &head) const {
  if (!shape.has_sinks)
    return {1 / totals.sum, totals.lse};
  const Tile sink = map_at(0, 0, totals.lse, [&](Float, Int row, Int) { return sinks(head(row)); });
  return {map(share_of_keys, totals.lse, sink) / totals.sum, map(log_add_exp, totals.lse, sink)};
}

void find_sequences(const ShapeClass &shape, int tokens) {
  ForwardInputs(shape).batch.find_sequences(Side::queries, tokens);
}

} // namespace kiln::kernels
