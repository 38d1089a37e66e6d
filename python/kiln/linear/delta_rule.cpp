// The gated delta rule. For each head, a state S of [key_dim, value_dim] takes one token at a time:
//
//   S = exp(g) S;   u = beta (v - S^T k);   S = S + k u^T;   out = scale S^T q
//
// Chunks of 64 tokens turn that into products of matrices. With G the running sum of g within a
// chunk, Decay[i, j] = exp(G[i] - G[j]) for j <= i, and S the state before the chunk:
//
//   T   = (I + strictly_lower(beta K K^T Decay))^-1
//   U   = T beta (V - exp(G) K S) = T beta V - W S
//   Out = scale (exp(G) Q S + (Q K^T Decay) U)
//   S'  = exp(G[63]) S + K^T (exp(G[63] - G) U)
//
// Only U and S' go from chunk to chunk. They are held transposed, so that each is the left operand
// of the next product and stays in registers. Both dims are multiples of 64.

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
const Table<int, 1> starts("starts");       // Each sequence's first chunk.
const Table<int, 2> spans("spans");         // Each chunk's first token and its length.
const Table<float, 3> gates("gates");       // G, as [chunks, heads, 64].

const Fault wrong_offset("cu_seqlens[i] must rise from 0 to the number of tokens; i, its value",
                         [](std::span<const int64_t>) { return "cu_seqlens is wrong"; });

/// One head's part of one chunk. Its vectors are functions of a token's place in the chunk.
struct Chunk {
  Int index, head;
  Int first = spans(index, 0), length = spans(index, 1);

  Global rows_of(const Global &by_token) const { return by_token.rows(first, length); }
  Global part_of(const Global &by_chunk) const { return by_chunk[index][head]; }
  Float read(const Table<float, 3> &by_token, const Int &i) const {
    return select(i < length, by_token(head, first + i, 0), 0);
  }

  Float strength(const Int &i) const { return read(beta, i); }
  Float gate(const Int &i) const { return gates(index, head, i); }
  Float since_start(const Int &i) const { return exp(gate(i)); }
  Float until_end(const Int &i) const { return exp(gate(side - 1) - gate(i)); }

  using Vector = Float (Chunk::*)(const Int &) const;
  Tile column(Vector vector) const {
    return tabulate(whole, [&](Int i) { return (this->*vector)(i); });
  }
  Tile row(Vector vector) const {
    return tabulate(one, whole, [&](Int, Int j) { return (this->*vector)(j); });
  }

  /// `pairs` times Decay, and zero above the diagonal, or with `gap` = 1 also on it.
  Tile decayed(const Tile &pairs, int gap) const {
    return map_at(0, 0, pairs, [&](Float x, Int i, Int j) {
      return select(j + gap <= i, x * exp(gate(i) - gate(j)), 0);
    });
  }
};

/// The sum of each element and those below it.
Tile suffix_sums(const Tile &x) { return column_sums(x) - column_prefix_sums(x) + x; }

/// (I + A)^-1 for a strictly lower A. The inverse of [P 0; R Q] has -Q^-1 R P^-1 in its corner, so
/// each step doubles the diagonal blocks that are inverted. A series in powers of A would need as
/// many products, but its terms grow huge and cancel where keys are alike. f16 keeps as many bits
/// as TF32, and these entries are small.
Tile invert(const Tile &a) {
  const auto in_corner = [](const Int &i, const Int &j, const Int &level) {
    return (i ^ j) >> level == 1;
  };
  const auto pair_up = [&](Float x, Int i, Int j) {
    return select(i == j, 1, select(in_corner(i, j, 0), -x, 0));
  };
  const Tile lower = cast(a, DType::f16);
  const auto double_blocks = [&](const Columns &step, const Tile &inverse) {
    const Tile blocks = cast(inverse, DType::f16);
    const Tile corners = map_at(0, 0, dot(blocks, lower), [&](Float x, Int i, Int j) {
      return select(in_corner(i, j, 1 + step.first / 16), -x, 0);
    });
    return dot(cast(corners, DType::f16), blocks, inverse);
  };
  return loop(tiles(5 * 16, 16), map_at(0, 0, a, pair_up), double_blocks);
}

struct DeltaRule {
  DType dtype;
  int key_dim, value_dim;

  Global by_token(const char *name) const { return {name, dtype, {dynamic, dynamic}}; }
  Global by_chunk(const char *name, int rows, int columns, DType type) const {
    return {name, type, {dynamic, dynamic, rows, columns}};
  }
  Range keys(const Int &head) const { return {head * key_dim, key_dim}; }
  Range values(const Int &head, const Int &first) const { return {head * value_dim + first, side}; }

  const Range all_keys{0, key_dim};
  const Global Q = by_token("q"), K = by_token("k"), V = by_token("v"), Out = by_token("out");
  const Global Final = by_chunk("final", value_dim, key_dim, DType::f32);
  const Global Gates{"gates", DType::f32, {dynamic, dynamic, side}};
  const Global T = by_chunk("t", side, side, dtype), TBeta = by_chunk("t_beta", side, side, dtype);
  const Global MinusW = by_chunk("minus_w", side, key_dim, dtype);
  // What the output multiplies the updates and the state by.
  const Global Scores = by_chunk("scores", side, side, dtype);
  const Global Queries = by_chunk("queries", side, key_dim, dtype);
  const Global States = by_chunk("states", value_dim, key_dim, dtype);
  const Global Updates = by_chunk("updates", value_dim, side, dtype);

  /// Not the default, because the rows of tokens have a dynamic width.
  static Schedule by_tma() { return {{"staged_store", 2}}; }

  template <class Body>
  static Kernel for_chunks(const char *name, int blocks, const Body &body) {
    const auto item = [&](Int block, Int head, Int index) {
      body(Chunk{index, head}, Range{block * side, side});
    };
    return Kernel(name, [&] { work_loop({blocks, heads, chunks}, 1, item); }, by_tma());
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
      const Int start = starts(sequence), begin = clamp(offsets(sequence), 0, tokens);
      const auto visit = [&](const Columns &range, const Tile &state) {
        const Int count = is_reversed ? (length - 1 - range.first) / side : range.first / side;
        const Chunk chunk{start + count, head, begin + count * side,
                          min(length - count * side, side)};
        return step(chunk, rows, state);
      };
      // The `min` keeps this read from getting a ring, whose room the loop's stores need.
      const Tile first = tabulate(rows, all_keys, [&](Int i, Int j) {
        return from(sequence, head, min(i, value_dim - 1), j);
      });
      store(To[sequence][head], rows.first, 0, loop(tiles(length, side), first, visit));
    };
    // A wider state leaves no registers for products that start early. In reverse, ptxas would
    // wait for them at once.
    return Kernel(
        name, [&] { work_loop({value_dim / side, heads, sequences}, 1, item); },
        by_tma().set("early_mmas", key_dim <= 128 && !is_reversed));
  }

  Kernel sum_gates() const {
    return Kernel("sum_gates", [&] {
      work_loop({(heads + side - 1) / side, chunks}, 1, [&](Int block, Int index) {
        // Any gate below this forgets everything, and would only cost the later sums their digits.
        constexpr float least = -128;
        const Tile own = tabulate({block * side, side}, whole, [&](Int head, Int i) {
          return clamp_min(Chunk{index, head}.read(g, i), least);
        });
        store(Gates[index], block * side, 0, row_prefix_sums(own));
      });
    });
  }

  /// All that does not depend on the state.
  Kernel solve_chunks(bool is_backward) const {
    return for_chunks("solve_chunks", 1, [&](const Chunk &chunk, const Range &) {
      const auto q = [&] { return load(chunk.rows_of(Q), whole, keys(chunk.head)); };
      const Tile k = load(chunk.rows_of(K), whole, keys(chunk.head));
      const Tile t =
          invert(chunk.decayed(dot(k, transpose(k)), 1) * chunk.column(&Chunk::strength));
      const Tile t_beta = t * chunk.row(&Chunk::strength);
      store(chunk.part_of(TBeta), 0, 0, t_beta);
      store(chunk.part_of(Scores), 0, 0, chunk.decayed(dot(q(), transpose(k)), 0) * scale);
      if (!is_backward)
        return;
      store(chunk.part_of(T), 0, 0, t);
      store(chunk.part_of(MinusW), 0, 0,
            dot(cast(t_beta * chunk.row(&Chunk::since_start) * -1, dtype), k));
      store(chunk.part_of(Queries), 0, 0, q() * chunk.column(&Chunk::since_start) * scale);
    });
  }

  /// `use` gets each chunk's S and U, transposed and rounded.
  template <class Use>
  Kernel carry_states(const Use &use) const {
    const auto step = [&](const Chunk &chunk, const Range &rows, const Tile &state) {
      const Tile k = load(chunk.rows_of(K), whole, keys(chunk.head));
      const Tile v = load(chunk.rows_of(V), whole, values(chunk.head, rows.first));
      const Tile t_beta = transpose(load(chunk.part_of(TBeta), whole, whole));
      const Tile rounded = cast(state, dtype);
      const Tile recalled = dot(rounded, transpose(k)) * (chunk.row(&Chunk::since_start) * -1);
      const Tile u = dot(cast(recalled, dtype), t_beta, dot(transpose(v), t_beta));
      use(chunk, rows, rounded, cast(u, dtype));
      return dot(cast(u * chunk.row(&Chunk::until_end), dtype), k,
                 state * chunk.since_start(side - 1));
    };
    return scan("carry_states", initial, Final, /*is_reversed=*/false, step);
  }

  /// Writing the states for a later kernel would double the forward's traffic.
  Kernel read_out() const {
    return carry_states([&](const Chunk &chunk, const Range &rows, const Tile &s, const Tile &u) {
      const Tile earlier = dot(load(chunk.rows_of(Q), whole, keys(chunk.head)), transpose(s));
      store(chunk.rows_of(Out), 0, values(chunk.head, rows.first).first,
            dot(load(chunk.part_of(Scores), whole, whole), transpose(u),
                earlier * (chunk.column(&Chunk::since_start) * scale)));
    });
  }

  // The backward computes T, U and the states again. With R = beta (V - exp(G) K S), U is T R.

  const Global DOut = by_token("dout"), DQ = by_token("dq"), DK = by_token("dk"),
               DV = by_token("dv");
  const Table<float, 4> dfinal{"dfinal"};
  const Global DInitial = by_chunk("dinitial", value_dim, key_dim, DType::f32);
  // Each kernel and block writes a part of these two, and PyTorch sums the parts.
  const Global DG{"dg", DType::f32, {dynamic, dynamic, dynamic, 1}},
      DBeta{"dbeta", DType::f32, {dynamic, dynamic, dynamic, 1}};
  const Global DStates = by_chunk("dstates", value_dim, key_dim, dtype);
  const Global DUpdates = by_chunk("dupdates", value_dim, side, dtype);
  const Global DR = by_chunk("dr", side, value_dim, dtype);
  const Global DQK = by_chunk("dqk", side, side, dtype), DKK = by_chunk("dkk", side, side, dtype);

  Kernel keep_states() const {
    return carry_states([&](const Chunk &chunk, const Range &rows, const Tile &s, const Tile &u) {
      store(chunk.part_of(States), rows.first, 0, s);
      store(chunk.part_of(Updates), rows.first, 0, u);
    });
  }

  /// Stores the gradient of the state *after* each chunk.
  Kernel carry_gradients() const {
    const auto step = [&](const Chunk &chunk, const Range &rows, const Tile &dstate) {
      const Tile dout = load(chunk.rows_of(DOut), whole, values(chunk.head, rows.first));
      const Tile rounded = cast(dstate, dtype);
      const Tile later = dot(rounded, transpose(load(chunk.rows_of(K), whole, keys(chunk.head))));
      const Tile du = cast(dot(transpose(dout), load(chunk.part_of(Scores), whole, whole),
                               later * chunk.row(&Chunk::until_end)),
                           dtype);
      store(chunk.part_of(DStates), rows.first, 0, rounded);
      store(chunk.part_of(DUpdates), rows.first, 0, du);
      return dot(du, load(chunk.part_of(MinusW), whole, all_keys),
                 dot(transpose(dout), load(chunk.part_of(Queries), whole, all_keys),
                     dstate * chunk.since_start(side - 1)));
    };
    return scan("carry_gradients", dfinal, DInitial, /*is_reversed=*/true, step);
  }

  void store_part(const Chunk &chunk, const Int &part, const Tile &dg, const Tile &dbeta) const {
    store(chunk.rows_of(DG[part][chunk.head]), 0, 0, dg);
    store(chunk.rows_of(DBeta[part][chunk.head]), 0, 0, dbeta);
  }

  /// dV, and the gradients of Q K^T and K K^T.
  Kernel differentiate_pairs() const {
    return for_chunks("differentiate_pairs", 1, [&](const Chunk &chunk, const Range &) {
      const Tile t = load(chunk.part_of(T), whole, whole);
      const Tile strengths = chunk.column(&Chunk::strength);
      const auto step = [&](const Columns &block, const Tile &by_dout, const Tile &by_dr,
                            const Tile &dbeta) {
        const Range columns = values(chunk.head, block.first);
        const Tile u = load(chunk.part_of(Updates), block, whole);
        const Tile dr = dot(transpose(t), transpose(load(chunk.part_of(DUpdates), block, whole)));
        store(chunk.part_of(DR), 0, block.first, dr);
        store(chunk.rows_of(DV), 0, columns.first, dr * strengths);
        return std::tuple{dot(load(chunk.rows_of(DOut), whole, columns), u, by_dout),
                          dot(cast(dr, dtype), u, by_dr),
                          dbeta + row_sums(dr * load(chunk.rows_of(V), whole, columns))};
      };
      const auto [by_dout, by_dr, dbeta] =
          loop(tiles(value_dim, side),
               std::tuple{zeros(side, side), zeros(side, side), zeros(side, 1)}, step);

      const Tile dqk = chunk.decayed(by_dout, 0) * scale, da = chunk.decayed(by_dr, 1) * -1;
      store(chunk.part_of(DQK), 0, 0, dqk);
      store(chunk.part_of(DKK), 0, 0, da * strengths);
      const Tile k = load(chunk.rows_of(K), whole, keys(chunk.head));
      const Tile by_beta = da * dot(k, transpose(k));
      const Tile by_decay =
          by_beta * strengths +
          dqk * dot(load(chunk.rows_of(Q), whole, keys(chunk.head)), transpose(k));
      // A gate is in the decay of the pairs whose key is before it, and whose query is not.
      const Tile spanning = map_at(0, 0, suffix_sums(by_decay),
                                   [](Float x, Int i, Int j) { return select(j < i, x, 0); });
      store_part(chunk, 0, row_sums(spanning), dbeta + row_sums(by_beta));
    });
  }

  /// A block of dQ and dK.
  Kernel differentiate_keys() const {
    return for_chunks(
        "differentiate_keys", key_dim / side, [&](const Chunk &chunk, const Range &block) {
          const auto step = [&](const Columns &rows, const Tile &by_dout, const Tile &by_dr,
                                const Tile &by_u, const Tile &by_state) {
            // A tile that an MMA reads is loaded apart from one that is used by element.
            const auto state = [&] { return load(chunk.part_of(States), rows, block); };
            const auto dstate = [&] { return load(chunk.part_of(DStates), rows, block); };
            const Tile s = state();
            return std::tuple{
                dot(load(chunk.rows_of(DOut), whole, values(chunk.head, rows.first)), s, by_dout),
                dot(load(chunk.part_of(DR), whole, rows), s, by_dr),
                dot(transpose(load(chunk.part_of(Updates), rows, whole)), dstate(), by_u),
                by_state + row_sums(state() * dstate())};
          };
          const auto sums = [] { return zeros(side, side); };
          const auto [by_dout, by_dr, by_u, by_state] = loop(
              tiles(value_dim, side), std::tuple{sums(), sums(), sums(), zeros(side, 1)}, step);

          const Range columns{keys(chunk.head).first + block.first, side};
          const auto q = [&] { return load(chunk.rows_of(Q), whole, columns); };
          const auto k = [&] { return load(chunk.rows_of(K), whole, columns); };
          const Tile strengths = chunk.column(&Chunk::strength);
          const Tile reading = by_dout * chunk.column(&Chunk::since_start) * scale;
          const Tile erasing = by_dr * chunk.column(&Chunk::since_start) * -1;
          const Tile writing = by_u * chunk.column(&Chunk::until_end);

          const Tile own_keys = k();
          const Tile dbeta = row_sums(erasing * own_keys), written = row_sums(writing * own_keys);
          const Tile dg = suffix_sums(row_sums(reading * q()) + dbeta * strengths) +
                          (column_prefix_sums(written) - written) +
                          column_sums(by_state) * chunk.since_start(side - 1);
          store_part(chunk, 1 + block.first / side, dg, dbeta);

          const Tile dqk = load(chunk.part_of(DQK), whole, whole);
          const Tile dkk = load(chunk.part_of(DKK), whole, whole), right = k();
          const Tile by_pairs =
              dot(dkk, right, dot(transpose(dqk), q(), writing + erasing * strengths));
          store(chunk.rows_of(DQ), 0, columns.first, dot(dqk, right, reading));
          store(chunk.rows_of(DK), 0, columns.first, dot(transpose(dkk), right, by_pairs));
        });
  }
};

DeltaRule rule_for(const Constants &constants) {
  return {constants.dtype("dtype"), constants.integer("key_dim"), constants.integer("value_dim")};
}

Routine chunked(const Constants &constants) {
  const DeltaRule r = rule_for(constants);
  const std::vector<Int> of_keys{tokens, heads * r.key_dim}, of_values{tokens, heads * r.value_dim};
  const std::vector<Int> of_states{sequences, heads, r.value_dim, r.key_dim};
  const std::vector<Int> of_parts{1 + r.key_dim / side, heads, tokens, 1};
  const auto for_each_chunk = [](std::initializer_list<std::tuple<Global, int, int>> tensors) {
    std::vector<Shaped> shaped;
    for (const auto &[tensor, rows, columns] : tensors)
      shaped.push_back({tensor, {chunks, heads, rows, columns}});
    return shaped;
  };
  RoutineParts forward{.inputs = {{g, {heads, tokens, 1}},
                                  {beta, {heads, tokens, 1}},
                                  {initial, of_states},
                                  {offsets, {sequences + 1}},
                                  {starts, {sequences}},
                                  {spans, {chunks, 2}},
                                  {r.Q, of_keys},
                                  {r.K, of_keys},
                                  {r.V, of_values}},
                       .temporaries =
                           for_each_chunk({{r.TBeta, side, side}, {r.Scores, side, side}})};
  forward.temporaries.push_back({r.Gates, {chunks, heads, side}});

  RoutineParts backward = forward;
  backward.outputs = {{r.DQ, of_keys},         {r.DK, of_keys},  {r.DV, of_values},
                      {r.DInitial, of_states}, {r.DG, of_parts}, {r.DBeta, of_parts}};
  backward.temporaries.push_back({r.Final, of_states});
  for (const Shaped &more : for_each_chunk({{r.T, side, side},
                                            {r.MinusW, side, r.key_dim},
                                            {r.Queries, side, r.key_dim},
                                            {r.States, r.value_dim, r.key_dim},
                                            {r.Updates, r.value_dim, side},
                                            {r.DStates, r.value_dim, r.key_dim},
                                            {r.DUpdates, r.value_dim, side},
                                            {r.DR, side, r.value_dim},
                                            {r.DQK, side, side},
                                            {r.DKK, side, side}}))
    backward.temporaries.push_back(more);
  backward.kernels = {r.sum_gates(),       r.solve_chunks(true),    r.keep_states(),
                      r.carry_gradients(), r.differentiate_pairs(), r.differentiate_keys()};

  forward.outputs = {{r.Out, of_values}, {r.Final, of_states}};
  forward.kernels = {r.sum_gates(), r.solve_chunks(false), r.read_out()};
  forward.backward = Routine("delta_rule_backward", backward);
  return Routine("delta_rule", forward);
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
