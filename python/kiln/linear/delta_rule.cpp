// The gated delta rule. For each head, a state S of [key_dim, value_dim] takes one token at a time:
//
//   S = exp(g) S;   x = v - S^T k;   S = S + beta k x^T;   out = scale S^T q
//
// Chunks of 64 tokens turn that into products of matrices. With G the running sum of g within a
// chunk, Decay[i, j] = exp(G[i] - G[j]) for j <= i, and S the state before the chunk:
//
//   T      = (I + strictly_lower(K K^T Decay) beta)^-1
//   Scores = scale (Q K^T Decay) beta
//   X      = T (V - exp(G) K S)
//   Out    = scale exp(G) Q S + Scores X
//   S'     = exp(G[63]) S + K^T (exp(G[63] - G) beta X)
//
// Only the errors X and S' go from chunk to chunk. They are held transposed, so that each is the
// left operand of the next product and stays in registers. Memory bounds these kernels, so each
// stores as little as it can. Both dims are multiples of 64.

#include <kiln/faults.h>
#include <kiln/routine.h>

using namespace kiln;

namespace {

constexpr int side = 64; // The tokens of a chunk, and the columns of a block of keys or values.
const Range whole{0, side}, one{0, 1};

const Scalar<int> heads("heads"), tokens("tokens"), sequences("sequences"), chunks("chunks");
const Scalar<float> scale("scale");
const Table<float, 3> g("g"), beta("beta"); // [heads, tokens, 1]
const Table<float, 4> initial("initial");   // [sequences, heads, value_dim, key_dim]
const Table<int64_t, 1> offsets("offsets"); // Of the sequences among the tokens.
const Table<int64_t, 1> starts("starts");   // Of the sequences among the chunks.
const Table<int, 1> owners("owners");       // Each chunk's sequence.
const Table<float, 3> gates("gates");       // G, and then beta, as [chunks, heads, 2 * 64].

const Fault wrong_offset("cu_seqlens[i] must rise from 0 to the number of tokens; i, its value",
                         [](std::span<const int64_t>) { return "cu_seqlens is wrong"; });

/// One head's part of one chunk. Its vectors are functions of a token's place in the chunk.
struct Chunk {
  Int index, head;
  Int sequence = owners(index);
  Int first = offsets(sequence) + (index - starts(sequence)) * side;
  Int length = clamp(offsets(sequence + 1) - first, 0, side);

  Global rows_of(const Global &by_token) const { return by_token.rows(first, length); }
  Global part_of(const Global &by_chunk) const { return by_chunk[index][head]; }
  Tile square(const Global &by_chunk) const { return load(part_of(by_chunk), whole, whole); }

  Float gate(const Int &i) const { return gates(index, head, i); }
  Float strength(const Int &i) const { return gates(index, head, side + i); }
  Float since_start(const Int &i) const { return exp(gate(i)); }
  Float until_end(const Int &i) const { return exp(gate(side - 1) - gate(i)); }
  Float lasting_strength(const Int &i) const { return strength(i) * until_end(i); }

  using Vector = Float (Chunk::*)(const Int &) const;
  Tile column(Vector vector) const {
    return tabulate(whole, [&](Int i) { return (this->*vector)(i); });
  }
  Tile row(Vector vector) const {
    return tabulate(one, whole, [&](Int, Int j) { return (this->*vector)(j); });
  }

  Tile decay() const {
    return tabulate(whole, whole,
                    [&](Int i, Int j) { return select(j <= i, exp(gate(i) - gate(j)), 0); });
  }
};

Tile with_diagonal(const Tile &tile, float fill) {
  return map_at(0, 0, tile, [&](Float x, Int i, Int j) { return select(i == j, fill, x); });
}

/// (I + A)^-1 for a strictly lower A. The inverse of [P 0; R Q] has -Q^-1 R P^-1 in its corner, so
/// each step doubles the diagonal blocks that are inverted. A series in powers of A would need as
/// many products, but its terms grow huge and cancel where keys are alike. f16 keeps as many bits
/// as TF32, and these entries are small.
Tile invert(const Tile &a) {
  const auto minus_corners = [](const Tile &tile, int block) {
    return map_at(0, 0, tile,
                  [&](Float x, Int i, Int j) { return x * select((i ^ j) / block == 1, -1.0, 0); });
  };
  const Tile lower = cast(a, DType::f16);
  Tile inverse = with_diagonal(minus_corners(a, 1), 1);
  for (int block = 2; block < side; block *= 2) {
    const Tile blocks = cast(inverse, DType::f16);
    inverse = dot(cast(minus_corners(dot(blocks, lower), block), DType::f16), blocks, inverse);
  }
  return inverse;
}

struct DeltaRule {
  DType dtype;
  int key_dim, value_dim;

  Global by_token(const char *name) const { return {name, dtype, {dynamic, dynamic}}; }
  Global by_chunk(const char *name, int rows, int columns, DType type) const {
    return {name, type, {dynamic, dynamic, rows, columns}};
  }
  /// A block of a head's columns. TMA stores only from a column that provably does not overflow.
  static Range columns(const Int &head, int dim, const Range &block) {
    return {min(head * dim + block.first, INT32_MAX / side * side), block.size};
  }
  Tile keys(const Chunk &chunk, const Global &tensor, const Range &block) const {
    return load(chunk.rows_of(tensor), whole, columns(chunk.head, key_dim, block));
  }
  Tile values(const Chunk &chunk, const Global &tensor, const Range &block) const {
    return load(chunk.rows_of(tensor), whole, columns(chunk.head, value_dim, block));
  }
  static void put(const Chunk &chunk, const Global &tensor, int dim, const Range &block,
                  const Tile &tile) {
    store(chunk.rows_of(tensor), 0, columns(chunk.head, dim, block).first, tile);
  }

  const Range all_keys{0, key_dim};
  const Global Q = by_token("q"), K = by_token("k"), V = by_token("v"), Out = by_token("out");
  const Global Final = by_chunk("final", value_dim, key_dim, DType::f32);
  const Global Gates{"gates", DType::f32, {dynamic, dynamic, 2 * side}};
  const Global T = by_chunk("t", side, side, dtype), Scores = by_chunk("scores", side, side, dtype);
  /// What rounding T loses. Where keys are alike, the backward would magnify that.
  const Global TRest = by_chunk("t_rest", side, side, dtype);

  /// Not the default, because the rows of tokens have a dynamic width.
  static Schedule by_tma() { return {{"staged_store", 2}}; }

  /// A chunk's work is one long chain, so two blocks share each multiprocessor and hide each
  /// other's waits. Their consumers get all the registers that the producer can spare.
  template <class Body>
  static Kernel for_chunks(const char *name, int blocks, const Body &body) {
    const auto item = [&](Int block, Int head, Int index) {
      body(Chunk{index, head}, Range{block * side, side});
    };
    return Kernel(
        name, [&] { work_loop({blocks, heads, chunks}, 1, item); },
        by_tma().set("occupancy", 2).set("stages", 1).set("producer_registers", 24));
  }

  /// Takes a block of the rows of a transposed state through each sequence's chunks.
  template <class Step>
  Kernel scan(const char *name, const Table<float, 4> &from, const Global &To, bool is_reversed,
              const Step &step) const {
    const auto offset = [](const Int &i) {
      const Bool is_wrong = offsets(i) < offsets(max(i - 1, 0)) || (i == 0 && offsets(i) != 0) ||
                            (i == sequences && offsets(i) != tokens);
      return checked(offsets(i), is_wrong, wrong_offset.code(), {i, offsets(i)});
    };
    const auto item = [&](Int block, Int head, Int sequence) {
      const Range rows{block * side, side};
      const Int length = clamp(offset(sequence + 1) - offset(sequence), 0, tokens);
      const Int start = clamp(starts(sequence), 0, chunks);
      const Int begin = clamp(offsets(sequence), 0, tokens);
      const auto visit = [&](const Columns &range, const Tile &state) {
        const Int count = is_reversed ? (length - 1 - range.first) / side : range.first / side;
        const Chunk chunk{start + count, head, sequence, begin + count * side,
                          min(length - count * side, side)};
        return step(chunk, rows, state);
      };
      // The `min` keeps this read from getting a ring, whose room the loop's stores need.
      const Tile first = tabulate(rows, all_keys, [&](Int i, Int j) {
        return from(sequence, head, min(i, value_dim - 1), j);
      });
      store(To[sequence][head], rows.first, 0, loop(tiles(length, side), first, visit));
    };
    // A wider state leaves no registers for products that start early.
    return Kernel(
        name, [&] { work_loop({value_dim / side, heads, sequences}, 1, item); },
        by_tma().set("early_mmas", key_dim <= 128 ? 2 : 0));
  }

  Kernel sum_gates() const {
    return Kernel("sum_gates", [&] {
      work_loop({(heads + side - 1) / side, chunks}, 1, [&](Int block, Int index) {
        const Chunk chunk{index, 0};
        const auto read = [&](const Table<float, 3> &by_token) {
          return tabulate({block * side, side}, whole, [&](Int head, Int i) {
            return select(i < chunk.length, by_token(head, chunk.first + i, 0), 0);
          });
        };
        // Any gate below -128 forgets everything, and would only cost the later sums their digits.
        const Tile bounded = map([](Float x) { return clamp_min(x, -128); }, read(g));
        store(Gates[index], block * side, 0, join_columns(row_prefix_sums(bounded), read(beta)));
      });
    });
  }

  /// All that does not depend on the state.
  Kernel solve_chunks() const {
    return for_chunks("solve_chunks", 1, [&](const Chunk &chunk, const Range &) {
      const Tile k = keys(chunk, K, all_keys);
      const Tile weights = chunk.decay() * chunk.row(&Chunk::strength);
      store(chunk.part_of(Scores), 0, 0,
            dot(keys(chunk, Q, all_keys), transpose(k)) * weights * scale);
      const Tile t = invert(with_diagonal(dot(k, transpose(k)) * weights, 0));
      const Tile rounded = cast(t, dtype);
      store(chunk.part_of(T), 0, 0, rounded);
      store(chunk.part_of(TRest), 0, 0, t - rounded);
    });
  }

  /// `use` gets each chunk's S and X, transposed and rounded.
  template <class Use>
  Kernel carry_states(const char *name, const Use &use) const {
    const auto step = [&](const Chunk &chunk, const Range &rows, const Tile &state) {
      const Tile k = keys(chunk, K, all_keys), rounded = cast(state, dtype);
      const Tile t = transpose(chunk.square(T));
      const Tile recalled = dot(rounded, transpose(k)) * (chunk.row(&Chunk::since_start) * -1);
      const Tile x = dot(cast(recalled, dtype), t, dot(transpose(values(chunk, V, rows)), t));
      use(chunk, rows, rounded, cast(x, dtype));
      return dot(cast(x * chunk.row(&Chunk::lasting_strength), dtype), k,
                 state * chunk.since_start(side - 1));
    };
    return scan(name, initial, Final, /*is_reversed=*/false, step);
  }

  /// Writing the states for a later kernel would double the forward's traffic.
  Kernel read_out() const {
    const auto use = [&](const Chunk &chunk, const Range &rows, const Tile &s, const Tile &x) {
      const Tile earlier = dot(keys(chunk, Q, all_keys), transpose(s));
      put(chunk, Out, value_dim, rows,
          dot(chunk.square(Scores), transpose(x),
              earlier * (chunk.column(&Chunk::since_start) * scale)));
    };
    return carry_states("read_out", use);
  }

  // The backward keeps T and Scores from the forward, and computes X and the states again.

  const Global DOut = by_token("dout"), DQ = by_token("dq"), DK = by_token("dk"),
               DV = by_token("dv");
  const Table<float, 4> dfinal{"dfinal"};
  const Global DInitial = by_chunk("dinitial", value_dim, key_dim, DType::f32);
  // Each block of the keys' columns writes a part of these two, and PyTorch sums the parts.
  const Global DG{"dg", DType::f32, {dynamic, dynamic, dynamic, 1}},
      DBeta{"dbeta", DType::f32, {dynamic, dynamic, dynamic, 1}};
  const Global States = by_chunk("states", value_dim, key_dim, dtype);
  const Global DStates = by_chunk("dstates", value_dim, key_dim, dtype);
  const Global Errors = by_chunk("errors", value_dim, side, dtype);

  Kernel keep_states() const {
    const auto use = [&](const Chunk &chunk, const Range &rows, const Tile &s, const Tile &x) {
      store(chunk.part_of(States), rows.first, 0, s);
      store(chunk.part_of(Errors), rows.first, 0, x);
    };
    return carry_states("keep_states", use);
  }

  /// Stores dV, and the gradient of the state *after* each chunk.
  Kernel carry_gradients() const {
    const auto step = [&](const Chunk &chunk, const Range &rows, const Tile &dstate) {
      const Tile k = keys(chunk, K, all_keys), dout = values(chunk, DOut, rows);
      const Tile rounded = cast(dstate, dtype);
      const Tile later = dot(rounded, transpose(k)) * chunk.row(&Chunk::lasting_strength);
      const Tile dx = cast(dot(transpose(dout), chunk.square(Scores), later), dtype);
      const Tile t = chunk.square(T), rest = chunk.square(TRest);
      store(chunk.part_of(DStates), rows.first, 0, rounded);
      put(chunk, DV, value_dim, rows,
          dot(transpose(t), transpose(dx), dot(transpose(rest), transpose(dx))));

      const Tile reading = dout * (chunk.column(&Chunk::since_start) * scale);
      const Tile recalling = dot(dx, t, dot(dx, rest)) * (chunk.row(&Chunk::since_start) * -1);
      return dot(cast(recalling, dtype), k,
                 dot(transpose(cast(reading, dtype)), keys(chunk, Q, all_keys),
                     dstate * chunk.since_start(side - 1)));
    };
    return scan("carry_gradients", dfinal, DInitial, /*is_reversed=*/true, step);
  }

  /// dOut X^T and dV X^T; then dOut S^T, dV S^T and X dS'^T for a block of the keys' columns; and
  /// last a column whose sum is that of the block's S dS', by element.
  auto sum_over_values(const Chunk &chunk, const Range &block) const {
    const auto step = [&](const Columns &rows, const Tile &dout_x, const Tile &dv_x,
                          const Tile &dout_s, const Tile &dv_s, const Tile &x_ds,
                          const Tile &s_ds) {
      const Tile dout = values(chunk, DOut, rows), dv = values(chunk, DV, rows);
      const Tile x = load(chunk.part_of(Errors), rows, whole);
      const Tile s = load(chunk.part_of(States), rows, block);
      const Tile ds = load(chunk.part_of(DStates), rows, block);
      return std::tuple{dot(dout, x, dout_x),        dot(dv, x, dv_x),
                        dot(dout, s, dout_s),        dot(dv, s, dv_s),
                        dot(transpose(x), ds, x_ds), s_ds + row_sums(s * ds)};
    };
    const Tile none = zeros(side, side);
    return loop(tiles(value_dim, side), std::tuple{none, none, none, none, none, zeros(side, 1)},
                step);
  }

  /// A block of dQ and dK, and its part of the gates' gradients.
  Kernel differentiate_keys() const {
    const auto body = [&](const Chunk &chunk, const Range &block) {
      const auto [dout_x, dv_x, dout_s, dv_s, x_ds, s_ds] = sum_over_values(chunk, block);
      const Tile q = keys(chunk, Q, block), k = keys(chunk, K, block);
      const Tile strengths = chunk.column(&Chunk::strength), across = chunk.row(&Chunk::strength);
      const Tile since_start = chunk.column(&Chunk::since_start), decay = chunk.decay();

      // Queries and keys read the state before the chunk, and keys write to the one after it.
      const Tile writing = x_ds * chunk.column(&Chunk::until_end), to_state = row_sums(writing * k);
      const Tile dq = dout_s * (since_start * scale), dk = writing * strengths - dv_s * since_start;
      const Tile from_state = row_sums(dq * q + dk * k) - to_state * strengths;

      // Within the chunk, token i reads what token j wrote.
      const Tile dqk = dout_x * decay * scale, dkk = with_diagonal(dv_x * decay * -1, 0);
      const Tile pairs = dqk * dot(q, transpose(k)) + dkk * dot(k, transpose(k));
      const Tile dbeta = to_state + transpose(column_sums(pairs));

      // exp(G[i]) multiplies what token i reads and divides what it writes, and G[63] decays all of
      // S'. A token's gate is in its own G and in all later ones.
      const Tile dsum = from_state + row_sums(pairs * across) - dbeta * strengths;
      const Tile dlast = to_state * strengths + s_ds * chunk.since_start(side - 1);
      const Tile dg = column_sums(dlast + dsum) - column_prefix_sums(dsum) + dsum;
      store(chunk.rows_of(DG[block.first / side][chunk.head]), 0, 0, dg);
      store(chunk.rows_of(DBeta[block.first / side][chunk.head]), 0, 0, dbeta);

      const Tile by_q = cast(dqk * across, dtype), by_k = cast(dkk * across, dtype);
      put(chunk, DQ, key_dim, block, dot(by_q, k, dq));
      put(chunk, DK, key_dim, block,
          dot(transpose(by_k), k, dot(transpose(by_q), q, dot(by_k, k, dk))));
    };
    return for_chunks("differentiate_keys", key_dim / side, body);
  }
};

DeltaRule rule_for(const Constants &constants) {
  return {constants.dtype("dtype"), constants.integer("key_dim"), constants.integer("value_dim")};
}

Routine chunked(const Constants &constants) {
  const DeltaRule r = rule_for(constants);
  const std::vector<Int> of_keys{tokens, heads * r.key_dim}, of_values{tokens, heads * r.value_dim};
  const std::vector<Int> of_states{sequences, heads, r.value_dim, r.key_dim};
  const std::vector<Int> of_chunks_states{chunks, heads, r.value_dim, r.key_dim};
  const std::vector<Int> of_pairs{chunks, heads, side, side};
  const std::vector<Int> of_parts{r.key_dim / side, heads, tokens, 1};
  const std::vector<Shaped> given{{g, {heads, tokens, 1}},
                                  {beta, {heads, tokens, 1}},
                                  {initial, of_states},
                                  {offsets, {sequences + 1}},
                                  {starts, {sequences + 1}},
                                  {owners, {chunks}},
                                  {r.Q, of_keys},
                                  {r.K, of_keys},
                                  {r.V, of_values}};
  const Shaped summed_gates{r.Gates, {chunks, heads, 2 * side}};
  const Routine backward(
      "delta_rule_backward",
      {.inputs = given,
       .outputs = {{r.DQ, of_keys},
                   {r.DK, of_keys},
                   {r.DV, of_values},
                   {r.DInitial, of_states},
                   {r.DG, of_parts},
                   {r.DBeta, of_parts}},
       .temporaries = {summed_gates,
                       {r.Final, of_states},
                       {r.States, of_chunks_states},
                       {r.DStates, of_chunks_states},
                       {r.Errors, {chunks, heads, r.value_dim, side}}},
       .kernels = {r.sum_gates(), r.keep_states(), r.carry_gradients(), r.differentiate_keys()}});
  return Routine("delta_rule", {.inputs = given,
                                .outputs = {{r.Out, of_values},
                                            {r.Final, of_states},
                                            {r.T, of_pairs},
                                            {r.TRest, of_pairs},
                                            {r.Scores, of_pairs}},
                                .temporaries = {summed_gates},
                                .kernels = {r.sum_gates(), r.solve_chunks(), r.read_out()},
                                .backward = backward});
}

/// The recurrence itself, in f32, for one token of each sequence. Its states are not transposed.
Routine one_token(const Constants &constants) {
  const DeltaRule r = rule_for(constants);
  const Table<float, 3> q("q"), k("k"), v("v");
  const Global Initial = r.by_chunk("initial", r.key_dim, r.value_dim, DType::f32);
  const Global Final = r.by_chunk("final", r.key_dim, r.value_dim, DType::f32);
  const Global Out = r.by_chunk("out", 1, r.value_dim, r.dtype);
  const Kernel kernel("delta_rule_step", [&] {
    work_loop({r.value_dim / side, heads, sequences}, 1, [&](Int block, Int head, Int sequence) {
      const Range columns{block * side, side};
      const auto column = [&](const Table<float, 3> &table) {
        return tabulate(r.all_keys, [&](Int i) { return table(sequence, head, i); });
      };
      const Tile key = column(k);
      const Tile value = tabulate(one, columns, [&](Int, Int j) { return v(sequence, head, j); });
      const Tile decayed =
          load(Initial[sequence][head], r.all_keys, columns) * exp(g(head, sequence, 0));
      const Tile update = (value - column_sums(decayed * key)) * beta(head, sequence, 0);
      const Tile state = decayed + key * update;
      store(Final[sequence][head], 0, columns.first, state);
      store(Out[sequence][head], 0, columns.first, column_sums(state * column(q)) * scale);
    });
  });
  const std::vector<Int> of_states{sequences, heads, r.key_dim, r.value_dim};
  return Routine("delta_rule_step",
                 {.inputs = {{Initial, of_states}},
                  .outputs = {{Out, {sequences, heads, 1, r.value_dim}}, {Final, of_states}},
                  .kernels = {kernel}});
}

} // namespace

KILN_ROUTINE(chunked);
KILN_ROUTINE(one_token);
