// FlashAttention's forward pass. `flash_attention` is the algorithm, and `prefill`, `decode` and
// `follow_work_list` are three ways to divide the work among blocks. Cache hides where the keys
// live and in what format, and ForwardPairs what the variant does to each pair.

#include "kernels/forward/flash.h"

#include "kernels/forward/chunks.h"
#include "kernels/forward/split_output.h"
#include "kernels/forward/work_list.h"
#include "kernels/tiling.h"

namespace kiln::kernels {

Attended flash_attention(const ShapeClass &shape, const QueryTile &q, const Tiles &visible,
                         const Cache &cache, const ForwardPairs &pairs) {
  // The state is computed in tuple order, so `largest` reads the scores before the softmax does.
  const auto step = [&](const Columns &keys, Tile largest, Tile acc, OnlineSoftmax softmax,
                        Float log_scale) {
    const Terms k = cache.keys(keys);
    const auto [s, scale] = pairs.scores(keys, q.times(k, cache, keys), cache.score_scale(keys));
    const auto [p, rescale] = softmax.step(s, scale);
    const Float next = cache.log_value_scale(keys, log_scale);
    acc = acc * cache.convert(rescale, log_scale, next);
    return std::tuple{raise_to_scores(shape, largest, s, scale),
                      add_weighted(acc, pairs.kept(keys, p), cache.values(keys, k)), softmax, next};
  };
  const std::tuple start{zeros(q.rows, 1) - INFINITY, zeros(q.rows, cache.v_dims.size),
                         OnlineSoftmax(q.rows), Float(0)};
  const auto [largest, acc, softmax, log_scale] = loop(visible, start, step);
  const Float gain = cache.gain(log_scale) * pairs.gain();
  if (shape.keeps_denominators())
    return Attended::over({largest, softmax.finish().sum}, acc, gain, largest);
  return {acc, gain, softmax.finish(), softmax.lse_remainder(), largest};
}

namespace {

/// The chunks from the first visible key's to the last one's.
std::pair<Int, Int> visible_chunks(const Tiles &visible) {
  const Int count = visible_count(visible);
  return {chunk_of(nth_visible(visible, 0)),
          select(count > 0, chunk_of(nth_visible(visible, max(count - 1, 0))) + 1, 0)};
}

/// Runs `flash_attention` on each of `chunks`, and merges in order. `keep` gets each chunk's
/// result.
Attended attend_by_chunks(const ShapeClass &shape, const QueryTile &q, const Tiles &visible,
                          const Cache &cache, const ForwardPairs &pairs,
                          const std::pair<Int, Int> &chunks,
                          const std::function<void(const Int &, const Partial &)> &keep = {}) {
  const auto step = [&](const Columns &number, const auto &...state) {
    const Int chunk = chunks.first + number.first;
    const Tiles own = within(visible, first_key_of(chunk), first_key_of(chunk + 1));
    const Partial partial = Partial::of(flash_attention(shape, q, own, cache, pairs));
    if (keep)
      keep(chunk, partial);
    return Partial{state...}.merged_with(partial).state();
  };
  const auto merged = loop(tiles(chunks.second - chunks.first, 1),
                           Partial::empty(q.rows, cache.v_dims.size).state(), step);
  return std::make_from_tuple<Partial>(merged).attended(shape);
}

/// Each work item is a tile of one head's queries, and visits all the keys that they see.
void prefill(const Variant &variant, const ShapeClass &shape, const Schedule &schedule) {
  const ForwardInputs in(shape);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");

  const auto work = [&](const Sequence &sequence, const Int &h) {
    const Queries queries{in, sequence, h, {m}};
    const Tiles visible = queries.visible_keys(variant.mask, n);
    const QueryTile q(queries, m, schedule);
    const Cache cache(queries, visible, {0, shape.v_dim});
    const ForwardPairs pairs(queries, variant.score);
    const Attended attended =
        shape.is_batch_invariant
            ? attend_by_chunks(shape, q, visible, cache, pairs, visible_chunks(visible))
            : flash_attention(shape, q, visible, cache, pairs);

    const auto [factor, lse] = queries.normalize(attended.totals, attended.base);
    const auto write = [&](const Global &tensor, const Tile &rows) {
      store(sequence.queries.of(tensor, h), sequence.first_token, 0, rows);
    };
    in.write_columns(attended, lse, write); // Going first, they free their registers.
    write(in.O, attended.acc * (factor * attended.gain));
  };
  in.batch.for_each_tile(Side::queries, m,
                         {size_of(shape.dtype) * (shape.dim + shape.v_dim), shape.group}, schedule,
                         work);
}

/// One work item: the queries' attention to a range of `keys`, for one piece of the values.
void attend_to_split(const Variant &variant, const Schedule &schedule, const Queries &queries,
                     const std::pair<Int, Int> &keys, const Int &piece, const SplitOutput &output,
                     const Part &part) {
  const ShapeClass &shape = queries.in.shape;
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n"), pieces = queries.rows.pieces;
  const int width = ceil_divide(shape.v_dim, 8 * pieces) * 8;
  const Range v_dims{pieces == 1 ? Int(0) : piece * width, width};
  const Tiles visible = queries.visible_keys(variant.mask, n, keys);
  const QueryTile q(queries, m, schedule);
  const Cache cache(queries, visible, v_dims);
  const ForwardPairs pairs(queries, variant.score);
  if (!shape.is_batch_invariant) {
    const Attended attended = flash_attention(shape, q, visible, cache, pairs);
    output.store_part(queries, part, v_dims.first, Partial::of(attended));
    return SplitOutput::store_result(queries, part, v_dims.first, attended);
  }

  // Each chunk of a split is a part of its own, even if none of its keys is visible.
  const auto keep = [&](const Int &chunk, const Partial &partial) {
    Part own = part;
    own.first_row += chunk * part.rows_per_head * queries.in.O.extent(1);
    output.store_part(queries, own, v_dims.first, partial);
  };
  const auto [first, end] = visible_chunks(visible);
  const std::pair chunks{
      select(part.exists, count_chunks(keys.first), first),
      select(part.exists, count_chunks(min(keys.second, queries.sequence.keys.length)), end)};
  SplitOutput::store_result(queries, part, v_dims.first,
                            attend_by_chunks(shape, q, visible, cache, pairs, chunks, keep));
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
  work_loop({in.batch.tiles(Side::queries, rows.tokens), rows.pieces, heads / rows.heads, splits,
             in.batch.problems(Side::queries)},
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
  work_loop({list.item_count(), rows.pieces}, rows.pieces, work);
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
