// The backward pass over lists of keys: see kernels.h.

#include "kernels/backward/large_rows.h"
#include "kernels/sparse/kernels.h"
#include "kernels/sparse/key_list.h"

namespace kiln::kernels {
namespace {

/// One work item: some heads of one query, and a piece of a gradient's columns.
struct ListedHeads {
  /// Their rows of a tensor that is [batch, q_len, heads, dim].
  Global of(const Global &tensor) const {
    const Span &span = sequence.queries;
    return tensor[span.batch][span.first + sequence.first_token].rows(heads.first, count());
  }
  /// Their rows of a matrix that has one for each head of the group.
  Global in_group(const Global &matrix) const { return matrix.rows(first_member, heads.size); }
  /// A packed batch has tiles with no query.
  Int count() const { return Int(sequence.first_token < sequence.queries.length) * heads.size; }

  /// The rows of `tensor` for the keys at these places, and zeros where there is none.
  Tile gather(const Global &tensor, const Range &places, const Range &columns) const {
    return in.batch.load_keys(tensor, sequence, kv_head, places, columns, nullptr);
  }

  const BackwardInputs &in;
  const KeyList &list;
  Sequence sequence;
  Int number; ///< The index of its list among those of this launch.
  Int kv_head, first_member;
  Range heads;
  Int piece;
};

/// Each piece has its turn for all the queries, so that its columns of the keys, or of their sums,
/// stay in the L2 cache.
void for_each_list(const BackwardInputs &in, int heads, int pieces,
                   const std::function<void(const ListedHeads &)> &work,
                   const Bool &is_needed = true) {
  const Scalar<int32_t> first("round_first"), queries("round_queries");
  const int64_t group = in.backward.shape.group;
  const Int tokens = in.batch.tiles(Side::queries, 1), kv_heads = in.K.extent(1);

  const auto item = [&](Int head_tile, Int query, Int kv_head, Int piece) {
    const Int problem = quotient(first + query, tokens);
    const Int token = clamp(first + query - problem * tokens, 0, longest_sequence);
    const Int member = head_tile * heads, head = kv_head * group + member;
    const Int number = query * kv_heads + kv_head, own_piece = pieces == 1 ? Int(0) : piece;
    const KeyList list(in.batch, in.batch.locate(Side::queries, 1, token, problem), kv_head, head,
                       in.backward.variant.mask);
    work({in, list, list.sequence(), number, kv_head, member, {head, heads}, own_piece});
  };
  work_loop({group / heads, select(is_needed, queries, 0), kv_heads, pieces}, 1, item);
}

/// The rows of Q or dO, as the left operand of products with listed keys or values.
class QueryRows {
public:
  QueryRows(const ListedHeads &item, const std::string &name, int dim, const Schedule &schedule)
      : item_(item), step_(schedule.get("tile_k")), rows_{0, *schedule.get("tile_m")},
        matrix_(item.of(Global(name, item.in.Q.dtype(), by_heads(dim)))),
        whole_(load(matrix_, rows_, padded(dim, mma_depth(matrix_.dtype())))) {}

  Range dims() const { return {0, whole_.columns()}; }

  /// `gathered` has the whole rows of `tensor` at these places. A schedule with a `tile_k` has no
  /// room for them, and loads both sides a few columns at a time.
  Tile times(const Tile &gathered, const Global &tensor, const Range &places, Care care) const {
    const auto product = [&](const Tile &rows, const Tile &keys, const std::optional<Tile> &sum) {
      const int terms = item_.in.backward.shape.terms;
      return dot_rows(Terms::of(rows, terms), Terms::of(keys, terms), Side::queries, care, sum);
    };
    if (!step_)
      return product(whole_, gathered, {});
    return loop(tiles(whole_.columns(), *step_), zeros(rows_.size, places.size),
                [&](const Columns &dims, const Tile &sum) {
                  return product(load(matrix_, rows_, dims), item_.gather(tensor, places, dims),
                                 sum);
                });
  }

private:
  const ListedHeads &item_;
  std::optional<int> step_;
  Range rows_;
  Global matrix_;
  Tile whole_;
};

/// The products of one work item's Q and dO with the keys and values at some places.
class ListedProducts {
public:
  ListedProducts(const ListedHeads &item, const Schedule &schedule)
      : item_(item), q_(item, "q_by_token", item.in.backward.shape.dim, schedule),
        dout_(item, "dout_by_token", item.in.backward.shape.v_dim, schedule) {}

  std::pair<Tile, Tile> at(const Range &places) const {
    const BackwardInputs &in = item_.in;
    const Tile k = item_.gather(in.K, places, q_.dims());
    const Tile v = in.backward.shape.has_values_in_keys
                       ? slice(k, 0, 0, places.size, dout_.dims().size)
                       : item_.gather(in.V, places, dout_.dims());
    return {q_.times(k, in.K, places, Care::most), dout_.times(v, in.V, places, Care::usual)};
  }

private:
  const ListedHeads &item_;
  QueryRows q_, dout_;
};

/// A gradient of `dim` columns, cut into pieces of whole panels that suit the registers.
struct GradientPieces {
  GradientPieces(int dim, int widest)
      : count(ceil_divide(dim, widest)),
        width(padded(ceil_divide(dim, count), count == 1 ? 16 : 64).size) {}

  Range of(const ListedHeads &item) const { return {item.piece * width, width}; }

  int count, width;
};

Global pairs_of_round(const char *name, DType dtype) {
  return {name, dtype, {dynamic, dynamic, dynamic}};
}

} // namespace

void backward_listed_large_rows(const BackwardClass &backward, int heads,
                                const Schedule &schedule) {
  const BackwardInputs in(backward);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");

  const auto work = [&](const ListedHeads &item) {
    const auto at = [&](const Int &h, const Int &place) {
      return item.list.position(h, item.list.key(place));
    };
    const SummedRows rows{in, item.sequence, {item.heads.first, at}, m};
    const ListedProducts listed(item, schedule);
    const Score score = item.list.hiding(backward.variant.score);
    const auto scaled = [&](const Float &s, const Position &pair) {
      return score(s * in.scale, pair);
    };
    const auto products = [&](const Columns &places) {
      const auto [s, dp] = listed.at(places);
      return SummedRows::Products{rows.positions.map_pairs(places, s, scaled), dp};
    };
    Tiles places = item.list.places(n);
    places.column_end = select(rows.needs_sums(item.count()), places.column_end, 0);
    rows.sum_again(places, products, [&](const std::string &name) {
      return item.of(Global(name + "_by_token", DType::f32, by_heads(1)));
    });
  };
  for_each_list(in, heads, 1, work,
                RowTotals::are_all_summed(backward.shape) ? Bool(true)
                                                          : in.totals.has_large_rows());
}

void backward_listed_pairs(const BackwardClass &backward, int heads, Adding tables,
                           const Schedule &schedule) {
  const BackwardShape &shape = backward.shape;
  const BackwardInputs in(backward);
  const int m = *schedule.get("tile_m"), n = *schedule.get("tile_n");
  const Global P("weight_tiles", shape.dtype, by_heads(n));
  const Global dS("score_gradient_tiles", shape.dtype, by_heads(n));

  for_each_list(in, heads, 1, [&](const ListedHeads &item) {
    const Share whole;
    const BackwardPairs pairs(in, item.sequence, {item.heads.first, m}, whole);
    const ListedProducts products(item, schedule);
    const auto if_listed = [&](Float p, Int row, Int place) {
      const Bool is_key = item.list.is_key(item.list.key(place));
      return select(heads == m ? is_key : is_key && row < heads, p, 0);
    };

    loop(item.list.places(n), std::tuple(), [&](const Columns &places) {
      const auto [s, dp] = products.at(places);
      const Tile p = map_at(0, places.first, pairs.weights(places, s), if_listed);
      const Tile ds = pairs.gradients(places, s, p, dp, tables);
      store(item.in_group(P[item.number][places.first / n]), 0, 0, pairs.kept(p));
      store(item.in_group(dS[item.number][places.first / n]), 0, 0, ds);
      return std::tuple();
    });
  });
}

void backward_listed_sum(const BackwardClass &backward, int heads, Listed tensor, Adding adding) {
  const BackwardShape &shape = backward.shape;
  const int m = shape.terms == 0 ? 128 : 64; // f32 operands take four times the shared memory.
  const BackwardInputs in(backward);
  const bool is_keys = tensor == Listed::keys;
  const int dim = is_keys ? shape.dim : shape.v_dim;
  const Global Pairs = pairs_of_round(is_keys ? "score_gradients" : "weights", shape.dtype);
  const Global Rows(is_keys ? "q_by_token" : "dout_by_token", shape.dtype, by_heads(dim));
  const Float factor = is_keys ? Float(in.scale) : shape.drops ? in.dropout.scale() : Float(1);
  const Range depth = padded(heads, mma_depth(shape.dtype));
  // 128 columns of 32,768 keys take 16 MiB in f32. A scatter needs registers for each element's
  // place, and f32 inputs for their terms.
  const GradientPieces pieces(dim, adding == Adding::floats && shape.terms == 0 ? 128 : 64);

  const auto add = [&](const ListedHeads &item, const Range &places, const Tile &addends) {
    const Int first_column = pieces.of(item).first;
    const auto key_at = [&](const Int &row) {
      return in.batch.find_key(item.sequence, item.list.key(places.first + row));
    };
    if (adding == Adding::floats) {
      const Global Sums(std::string("gradient_of_") + name_of(tensor), DType::f32, by_heads(dim));
      return store_add_rows([&](const Int &row) { return key_at(row).of(Sums, item.kv_head); },
                            first_column, addends);
    }
    const auto if_key = [&](Float x, Int row, Int) { return select(key_at(row).exists, x, 0); };
    const Places where{0,
                       first_column,
                       addends,
                       {[&](Float, Int row, Int) { return key_at(row).entry; },
                        [&](Float, Int, Int) { return item.kv_head; },
                        [&](Float, Int row, Int) { return key_at(row).row; },
                        [&](Float, Int, Int column) { return column; }}};
    Sum(name_of(tensor), shape.dtype).add(adding, where, map_at(0, 0, addends, if_key));
  };
  for_each_list(in, heads, pieces.count, [&](const ListedHeads &item) {
    const Terms rows = Terms::of(load(item.of(Rows), depth, pieces.of(item)), shape.terms);
    const auto add_at = [&](const Range &places) {
      const Tile pairs = load(item.in_group(Pairs[item.number]), depth, places);
      add(item, places, weighted(transpose(pairs), rows) * factor);
      return pairs;
    };
    if (!is_keys || adding == Adding::bound) {
      loop(item.list.places(m), std::tuple(), [&](const Columns &places) {
        add_at(places);
        return std::tuple();
      });
      return;
    }
    // The additions bound this kernel, so dQ's product takes little time beside them.
    const Range columns = pieces.of(item);
    const auto step = [&](const Columns &places, const Tile &dq) {
      const Tile ds = add_at(places);
      return add_weighted(dq, ds, Terms::of(item.gather(in.K, places, columns), shape.terms));
    };
    const Tile dq = loop(item.list.places(m), zeros(depth.size, columns.size), step);
    const Global dQ("dq_by_token", shape.dtype, by_heads(dim));
    store(item.of(dQ), 0, columns.first, dq * in.scale);
  });
}

} // namespace kiln::kernels
