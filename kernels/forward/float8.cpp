// FlashAttention on the 8-bit tensor cores. They keep only about 13 bits of a sum, so each tile's
// product with the values starts from zero and is added to the accumulator in f32. That, and an
// accumulator in two halves, is why this loop is not the one in flash.cpp.

#include "kernels/forward/cache.h"
#include "kernels/forward/pairs.h"
#include "kernels/tiling.h"

#include <kiln/attention.h>

namespace kiln::kernels {
namespace {

/// The weights are multiplied by 2^8, the largest power of two in e4m3, to use all of its range.
constexpr int boost = 8;
/// A wider product would not fit in registers beside the accumulator.
constexpr int widest_product = 128;

/// Both the weights and the values have each 16 keys in the order in which lanes hold a product's
/// columns. So the weights become the next product's operand with no shuffle.
int key_at(int place) { return (place & ~14) + (place & 12) / 2 + (place & 2) * 4; }

Global values_operand(const ShapeClass &shape) {
  return {"v_operand", DType::e4m3, {dynamic, dynamic, shape.v_dim, dynamic}};
}

} // namespace

void attention_float8(const Variant &variant, const ShapeClass &shape, const Schedule &schedule) {
  const ForwardInputs in(shape);
  const Global Vt = values_operand(shape);

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const bool has_halves = shape.v_dim > widest_product;
  const int width = has_halves ? widest_product : shape.v_dim;

  const auto work = [&](const Sequence &sequence, const Int &h) {
    const Int &b = sequence.b;
    const Range rows{sequence.first_token, m};
    const Queries queries{in, sequence, h, {m}};
    const Tiles visible = queries.visible_keys(variant.mask, n);
    const Cache cache(queries, visible, {0, shape.v_dim});
    const ForwardPairs pairs(queries, variant.score);
    const Terms q = queries.load(m, in.dims);
    const Tile q_scales =
        tabulate(rows, [&](Int row) { return in.q_scales(b, h, row) * in.scale; });

    const auto step = [&](const Columns &keys, const Tile &largest, const Tile &low,
                          const Tile &high, OnlineSoftmax softmax, const Float &log_scale) {
      const Tile products = dot_rows(q, cache.keys(keys), Side::queries, Care::most);
      const auto [s, scales] = pairs.scores(keys, products, q_scales * cache.key_scale(keys));
      const auto [p, rescale] = softmax.step(s, scales, boost);
      const Float next = cache.log_value_scale(keys, log_scale);
      const Tile weights = permute_columns(pairs.kept(keys, p), key_at);
      const Tile factor = cache.convert(rescale, log_scale, next);
      const auto add = [&](const Tile &acc, int first) {
        return acc * factor +
               dot(weights, transpose(load(Vt[b][cache.head], {first, width}, keys)));
      };
      return std::tuple{raise_to_scores(shape, largest, s, scales), add(low, 0),
                        has_halves ? add(high, width) : high, softmax, next};
    };
    const std::tuple start{zeros(m, 1) - INFINITY, zeros(m, width), zeros(m, width),
                           OnlineSoftmax(m), Float(0)};
    const auto [largest, low, high, softmax, log_scale] = loop(visible, start, step);

    const auto [factor, lse] = queries.normalize(softmax.finish());
    store(in.O[b][h], rows.first, 0, low * (factor * cache.gain(log_scale)));
    if (has_halves)
      store(in.O[b][h], rows.first, width, high * (factor * cache.gain(log_scale)));
    if (shape.writes_lse)
      store(in.LSE[b][h], rows.first, 0, lse);
    if (shape.writes_max_scores)
      store(max_scores_tensor()[b][h], rows.first, 0, largest);
  };
  in.batch.for_each_tile(Side::queries, m, {shape.dim + shape.v_dim, shape.group}, schedule, work);
}

void arrange_values(const ShapeClass &shape) {
  const ForwardInputs in(shape);
  const Global Vt = values_operand(shape);

  constexpr int m = 128, n = Scales::block;
  work_loop({ceil_divide(shape.v_dim, m), Vt.extent(1), Vt.extent(3) / n, Vt.extent(0)}, 1,
            [&](Int piece, Int head, Int block, Int b) {
              const Span keys = in.batch.locate(Side::keys, n, block, b).keys;
              const Tile values = load(keys.of(in.V, head), {block * n, n}, {piece * m, m});
              store(Vt[b][head], piece * m, block * n, permute_columns(transpose(values), key_at));
            });
}

} // namespace kiln::kernels
