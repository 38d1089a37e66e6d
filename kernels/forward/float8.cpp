// FlashAttention in e4m3. The tensor cores keep only about 13 bits of such a sum, so each tile's
// product starts from zero and is added to the accumulator in f32.

#include "kernels/forward/inputs.h"
#include "kernels/tiling.h"

#include <kiln/attention.h>

#include <cmath>

namespace kiln::kernels {
namespace {

/// Weights reach 2^8, which is the largest power of two in e4m3.
constexpr int boost = 8;
/// A wider product would not fit in registers beside the accumulator.
constexpr int widest_product = 128;

Global values_operand(const ShapeClass &shape) {
  return {"v_operand", DType::e4m3, {dynamic, dynamic, shape.v_dim, dynamic}};
}

} // namespace

void attention_float8(const Variant &variant, const ShapeClass &shape, const Schedule &schedule) {
  const ForwardInputs in(shape);
  const Global Vt = values_operand(shape);

  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Range dims{0, ceil_divide(shape.dim, 32) * 32};
  const bool halves = shape.v_dim > widest_product;
  const int width = halves ? widest_product : shape.v_dim;
  const Int batch = in.O.extent(0), heads = in.O.extent(1);
  const Int section =
      heads_in_l2(in.K.extent(2) * (shape.dim + shape.v_dim), shape.group, heads * batch, schedule);

  work_loop({in.batch.tiles(Side::queries, m), heads, batch}, section, [&](Int tile, Int h, Int b) {
    const Sequence sequence = in.batch.locate(Side::queries, m, tile, b);
    const Range rows{sequence.first_token, m};
    const Int kv_head = h / shape.group;
    const Tile q = load(sequence.queries.of(in.Q, h), rows, dims);
    const Tile q_scales = map_at(rows.first, 0, zeros(m, 1), [&](Float, Int q, Int) {
      return in.q_scales(b, h, q) * in.scale;
    });

    // The accumulators count in exp(`unit`), which is the scale of the last tile's values.
    const auto step = [&](const Columns &keys, const Tile &low, const Tile &high,
                          OnlineSoftmax softmax, const Float &unit) {
      Tile s = dot(q, transpose(load(sequence.keys.of(in.K, kv_head), keys, dims)));
      const Tile scales = q_scales * in.k_scales(b, kv_head, keys.first);
      if (!shape.folds_scale)
        s = map_at(rows.first, keys.first, s * scales, [&](Float x, Int q, Int k) {
          return variant.score(x, sequence.position(h, q, k));
        });
      const auto exponent_scale = [&](const Float &scale) {
        return shape.folds_scale ? max(scale, least_folded_scale) : Float(1);
      };
      const auto [p, rescale] =
          softmax.step(keys.mask(s, -INFINITY), map(exponent_scale, scales), boost);

      const Tile weights = interleave(cast(p, DType::e4m3));
      const Float next_unit = log(in.v_scales(b, kv_head, keys.first));
      const Tile kept = rescale * exp(unit - next_unit);
      const auto add = [&](const Tile &acc, int first) {
        return acc * kept + dot(weights, transpose(load(Vt[b][kv_head], {first, width}, keys)));
      };
      return std::tuple{add(low, 0), halves ? add(high, width) : high, softmax, next_unit};
    };
    const auto [low, high, softmax, unit] =
        loop(in.visible_keys(variant.mask, sequence, h, rows, n),
             std::tuple{zeros(m, width), zeros(m, width), OnlineSoftmax(m), Float(0)}, step);

    const auto [factor, lse] = in.finish(softmax.finish(), [&](const Int &) { return h; });
    store(in.O[b][h], rows.first, 0, low * (factor * exp(unit)));
    if (halves)
      store(in.O[b][h], rows.first, width, high * (factor * exp(unit)));
    if (shape.writes_lse)
      store(in.LSE[b][h], rows.first, 0, lse);
  });
}

void arrange_values(const ShapeClass &shape) {
  const ForwardInputs in(shape);
  const Global Vt = values_operand(shape);
  const Table<Float8, 4> values("v");

  constexpr int m = 128, n = Scales::block;
  work_loop({ceil_divide(shape.v_dim, m), Vt.extent(1), Vt.extent(3) / n, Vt.extent(0)}, 1,
            [&](Int piece, Int head, Int block, Int b) {
              const Int length = in.batch.locate(Side::keys, n, block, b).keys.length;
              const auto read = [&](Float, Int dim, Int j) {
                // The inverse of `interleave`.
                const Int key = block * n + (j & ~14) + (j & 12) / 2 + (j & 2) * 4;
                return select(key < length, values(b, head, key, dim), 0);
              };
              store(Vt[b][head], piece * m, block * n, map_at(piece * m, 0, zeros(m, n), read));
            });
}

} // namespace kiln::kernels
