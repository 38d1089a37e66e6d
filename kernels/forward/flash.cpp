// FlashAttention's forward pass. `flash_attention` is the algorithm, and `prefill` and `decode` are
// two ways to divide the work among blocks. Cache hides where the keys live and in what format, and
// ForwardPairs what the variant does to each pair.

#include "kernels/forward/cache.h"
#include "kernels/forward/pairs.h"
#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

/// Attention over some keys, before normalization: its output is acc * gain / the softmax's sum.
struct Attended {
  Tile acc;
  Float gain;
  OnlineSoftmax softmax;
};

Attended flash_attention(const Tile &q, const Tiles &visible, const Cache &cache,
                         const ForwardPairs &pairs) {
  const auto step = [&](const Columns &keys, Tile acc, OnlineSoftmax softmax, Float log_scale) {
    const Tile products = dot(q, transpose(cache.keys(keys)));
    const auto [s, scale] = pairs.scores(keys, products, cache.score_scale(keys));
    const auto [p, rescale] = softmax.step(s, scale);
    const Float next = cache.log_value_scale(keys, log_scale);
    acc = acc * cache.convert(rescale, log_scale, next);
    return std::tuple{dot(pairs.kept(keys, p), cache.values(keys), acc), softmax, next};
  };
  const std::tuple start{zeros(q.rows(), cache.v_dims.size), OnlineSoftmax(q.rows()), Float(0)};
  const auto [acc, softmax, log_scale] = loop(visible, start, step);
  return {acc, cache.gain(log_scale) * pairs.gain(), softmax};
}

/// Each work item is a tile of one head's queries, and visits all the keys that they see.
void prefill(const Variant &variant, const ShapeClass &shape, const Schedule &schedule) {
  const ForwardInputs in(shape);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");

  const auto work = [&](const Sequence &sequence, const Int &h) {
    const Queries queries{in, sequence, h, {m}};
    const Tiles visible = queries.visible_keys(variant.mask, n);
    const auto [acc, gain, softmax] =
        flash_attention(queries.load(m), visible, Cache(queries, visible, {0, shape.v_dim}),
                        ForwardPairs(queries, variant.score));

    const auto [factor, lse] = queries.normalize(softmax.finish());
    if (shape.writes_lse) // Storing it first frees its registers for the output.
      store(sequence.queries.of(in.LSE, h), sequence.first_token, 0, lse);
    store(sequence.queries.of(in.O, h), sequence.first_token, 0, acc * (factor * gain));
  };
  in.batch.for_each_tile(Side::queries, m, {2 * (shape.dim + shape.v_dim), shape.group}, schedule,
                         work);
}

/// Where a work item of `decode` writes: to the result if it has all the keys, and otherwise to its
/// split's part, for `merge_splits`.
class SplitOutput {
public:
  explicit SplitOutput(const ShapeClass &shape)
      : part_out_("part_out", DType::f32, {dynamic, dynamic, shape.v_dim}) {}

  Int splits() const { return clamp(splits_, 1, most_splits); }

  void store(const Queries &queries, const Int &split, const Int &column,
             const Attended &attended) const {
    const ForwardInputs &in = queries.in;
    const Span &span = queries.sequence.queries;
    const auto in_result = [&](const Global &tensor) {
      return [&](const Int &row) {
        return tensor[span.batch][queries.head(row)].rows(span.first + queries.token(row),
                                                          Int(queries.exists(row) && splits_ <= 1));
      };
    };
    const auto in_part = [&](const Global &tensor) {
      return [&](const Int &row) {
        const Int head = span.batch * in.O.extent(1) + queries.head(row);
        return tensor[split].rows(head * in.O.extent(2) + span.first + queries.token(row),
                                  Int(queries.exists(row) && splits_ > 1));
      };
    };

    const auto &[acc, gain, softmax] = attended;
    const OnlineSoftmax::Totals totals = softmax.finish();
    const auto [factor, lse] = queries.normalize(totals);
    if (in.shape.writes_lse)
      store_rows(in_result(in.LSE), 0, lse);
    const Tile part = acc * (gain / totals.sum), remainder = softmax.lse_remainder();
    store_rows(in_part(part_lse_), 0, totals.lse);
    store_rows(in_part(part_remainder_), 0, remainder);
    store_rows(in_part(part_out_), column, part);
    store_rows(in_result(in.O), column, acc * (factor * gain));
  }

private:
  Scalar<int32_t> splits_{"split_count"};
  Global part_out_, part_lse_{"part_lse", DType::f32, {dynamic, dynamic, 1}};
  Global part_remainder_{"part_remainder", DType::f32, {dynamic, dynamic, 1}};
};

/// Flash-Decoding. Each work item is a few queries of the heads that share their keys, and visits
/// one split of those keys. Values too wide for the registers are also cut into pieces.
void decode(const Variant &variant, const ShapeClass &shape, TileRows rows,
            const Schedule &schedule) {
  const ForwardInputs in(shape);
  const SplitOutput output(shape);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const int pieces = ceil_divide(shape.v_dim, widest_output);
  const int piece_width = ceil_divide(shape.v_dim, 8 * pieces) * 8;
  const Int splits = output.splits();

  const auto work = [&](Int tile, Int piece, Int head_tile, Int split, Int problem) {
    const Sequence sequence = in.batch.locate(Side::queries, rows.tokens, tile, problem);
    const Queries queries{in, sequence, head_tile * rows.heads, rows};
    const Int keys_per_split = ceil_divide((sequence.keys.length + splits - 1) / splits, n) * n;
    const Int first = split * keys_per_split;
    const Tiles visible = queries.visible_keys(variant.mask, n, {{first, first + keys_per_split}});
    const Range v_dims{pieces == 1 ? Int(0) : piece * piece_width, piece_width};
    output.store(queries, split, v_dims.first,
                 flash_attention(queries.load(m), visible, Cache(queries, visible, v_dims),
                                 ForwardPairs(queries, variant.score)));
  };
  work_loop({in.batch.tiles(Side::queries, rows.tokens), pieces, in.O.extent(1) / rows.heads,
             splits, in.batch.problems(Side::queries)},
            1, work);
}

} // namespace

void attention_forward(const Variant &variant, const ShapeClass &shape, TileRows rows,
                       const Schedule &schedule) {
  if (shape.has_few_queries)
    decode(variant, shape, rows, schedule);
  else
    prefill(variant, shape, schedule);
}

} // namespace kiln::kernels
