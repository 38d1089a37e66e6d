// FlashAttention's forward pass. `flash_attention` is the algorithm, and `prefill`, `decode` and
// `follow_work_list` are three ways to divide the work among blocks. Cache hides where the keys
// live and in what format, and ForwardPairs what the variant does to each pair.

#include "kernels/forward/cache.h"
#include "kernels/forward/pairs.h"
#include "kernels/forward/split_output.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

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

/// One work item: the queries' attention to a range of `keys`, for one piece of the values.
void attend_to_split(const Variant &variant, const Schedule &schedule, const Queries &queries,
                     const std::pair<Int, Int> &keys, const Int &piece, const SplitOutput &output,
                     const Part &part) {
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const int pieces = value_pieces(queries.in.shape);
  const int width = ceil_divide(queries.in.shape.v_dim, 8 * pieces) * 8;
  const Range v_dims{pieces == 1 ? Int(0) : piece * width, width};
  const Tiles visible = queries.visible_keys(variant.mask, n, keys);
  output.store(queries, part, v_dims.first,
               flash_attention(queries.load(m), visible, Cache(queries, visible, v_dims),
                               ForwardPairs(queries, variant.score)));
}

/// Flash-Decoding. Each work item is a few queries of the heads that share their keys, and visits
/// one split of the keys that they see. The host has chosen one number of splits for all.
void decode(const Variant &variant, const ShapeClass &shape, TileRows rows,
            const Schedule &schedule) {
  const ForwardInputs in(shape);
  const SplitOutput output(shape);
  const Scalar<int32_t> split_count("split_count");
  const Int splits = clamp(split_count, 1, most_splits), heads = in.O.extent(1);

  const auto work = [&](Int tile, Int piece, Int head_tile, Int split, Int problem) {
    const Sequence sequence = in.batch.locate(Side::queries, rows.tokens, tile, problem);
    const Queries queries{in, sequence, head_tile * rows.heads, rows};
    const Tiles all = queries.visible_keys(variant.mask, *schedule.get("tile_n"));
    const Int first = sequence.queries.batch * heads * in.O.extent(2) + sequence.queries.first;
    attend_to_split(variant, schedule, queries, split_keys(all, split, splits), piece, output,
                    {splits > 1, split, first, in.O.extent(2)});
  };
  work_loop({in.batch.tiles(Side::queries, rows.tokens), value_pieces(shape), heads / rows.heads,
             splits, in.batch.problems(Side::queries)},
            1, work);
}

/// Prefills and decodes together. The work items are those that plan_work.cpp has listed.
void follow_work_list(const Variant &variant, const ShapeClass &shape, TileRows rows,
                      const Schedule &schedule) {
  const ForwardInputs in(shape);
  const SplitOutput output(shape);
  const WorkList list;

  // This changes no value, but lets the compiler keep sums of them in 32 bits.
  const auto narrow = [](const Int &index) { return clamp(index, 0, longest_sequence); };
  const auto work = [&](Int place, Int piece) {
    const ListedItem item = list.item(place);
    Sequence sequence = in.batch.segment(item.segment);
    sequence.first_token = narrow(item.first_token);
    const Queries queries{in, sequence, narrow(item.first_head), rows};
    // Only the last stores wait for this check.
    const Int first = checked_plan(item.first_part_row, sequence.b, sequence.queries.length,
                                   sequence.keys.length, item.q_length, item.k_length);
    attend_to_split(variant, schedule, queries, {narrow(item.first_key), narrow(item.end_key)},
                    piece, output, {first >= 0, 0, first, sequence.queries.length});
  };
  work_loop({list.item_count(), value_pieces(shape)}, value_pieces(shape), work);
}

} // namespace

void attention_forward(const Variant &variant, const ShapeClass &shape, TileRows rows,
                       const Schedule &schedule) {
  if (shape.has_work_list)
    follow_work_list(variant, shape, rows, schedule);
  else if (shape.has_few_queries)
    decode(variant, shape, rows, schedule);
  else
    prefill(variant, shape, schedule);
}

} // namespace kiln::kernels
