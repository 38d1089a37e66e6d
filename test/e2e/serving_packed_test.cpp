// Packed batches and key lengths, forward and backward.

#include "gradients.h"
#include "serving_call.h"

namespace kiln::test {
namespace {

using testing::Each;

/// Sequences that end inside tiles and at their edges, with more keys than queries and with fewer.
Batch ragged() { return {.q_lens = {130, 0, 1, 200, 64}, .k_lens = {130, 5, 260, 100, 128}}; }

void expect_both_passes(Gradients gradients, const Attention &attention,
                        const std::vector<Binding> &bindings = {}) {
  EXPECT_TRUE(gradients.are_right(attention, bindings));
  EXPECT_TRUE(gradients.call.holds_result_of(attention.variant(), bindings));
}

TEST(ServingPacked, NoMask) {
  ServingCall call(ragged());
  expect_both_passes(Gradients(call), Attention());
}

TEST(ServingPacked, CausalAndDeterministic) {
  ServingCall call(ragged());
  const Attention attention({masks::causal()}, {.deterministic = true});
  Gradients gradients(call);
  expect_both_passes(gradients, attention);
  const std::vector<float> first = gradients.values();
  gradients.compute(attention);
  EXPECT_EQ(gradients.values(), first);
}

TEST(ServingPacked, AWindowForEachHeadAndAScoreOfTheLengths) {
  const Scalar<int> window("window");
  const Attention attention(
      {[&](const Position &p) { return p.k <= p.q_pos && p.q_pos - p.k < window * (p.h + 1); },
       [](const Float &s, const Position &p) {
         return s * Float(p.b + 1) / 4 + Float(p.k) / Float(p.q_len + p.k_len) * Float(p.q % 5);
       }});
  ServingCall call(ragged());
  expect_both_passes(Gradients(call), attention, {window = 37});
}

TEST(ServingPacked, DocumentsFromATable) {
  const Table<int, 2> doc("doc");
  ServingCall call(ragged());
  const Tensor ids = call.memory.input(DType::i32, {5, 260},
                                       [](const Dims &i) { return i[1] / (40 + 45 * i[0]); });
  // A sequence with more queries than keys has some at a negative q_pos, which causality hides.
  expect_both_passes(Gradients(call), Attention({masks::causal() && masks::documents(doc)}),
                     {doc = ids});
  EXPECT_THAT(
      [&] {
        Attention({masks::documents(doc)}).forward(call.arguments, {doc = ids});
        check();
      },
      throws(ErrorKind::argument, "table 'doc'", "at index -"));
}

TEST(ServingPacked, SinksDropoutAndATablesGradient) {
  const Table<float, 2> bias("bias");
  ServingCall call(ragged());
  call.add_sinks();
  call.arguments.dropout = {0.25, 7};
  const std::vector<Binding> table{bias = call.memory.input(DType::f32, {4, 41}, noise(4))};
  expect_both_passes(Gradients(call, table),
                     Attention({masks::causal(), scores::relative_bias(bias, 20)}), table);
}

TEST(ServingPacked, LatentDimsInF16) {
  ServingCall call({.q_lens = {150, 120},
                    .heads = 1,
                    .kv_heads = 1,
                    .dim = 192,
                    .v_dim = 128,
                    .dtype = DType::f16});
  Gradients gradients(call);
  gradients.add_dlse();
  expect_both_passes(gradients, Attention({masks::causal()}));
}

TEST(ServingPacked, QueriesOverAPlainBatchOfKeys) {
  Batch batch = ragged();
  batch.keys = Keys::lengths;
  ServingCall call(batch);
  expect_both_passes(Gradients(call), Attention({masks::causal()}));
  EXPECT_TRUE(serves(Attention({masks::causal()}),
                     {.q_lens = {140, 9}, .k_lens = {150, 150}, .keys = Keys::plain}));
}

TEST(ServingLengths, CutTheKeysOfPlainQueries) {
  ServingCall call({.q_lens = {70, 70, 70, 70},
                    .k_lens = {0, 33, 128, 270},
                    .queries = Queries::plain,
                    .keys = Keys::lengths});
  Gradients gradients(call);
  expect_both_passes(gradients, Attention({masks::causal()}));
  EXPECT_THAT(call.rows(gradients.arguments.dk.sliced(0, 1, 1), 33, 240), Each(0));
  EXPECT_THAT(call.rows(gradients.arguments.dv.sliced(0, 0, 1), 0, 273), Each(0));
}

TEST(ServingPacked, NanInTheNextSequenceChangesNothing) {
  for (const int64_t length : {13, 100}) {
    const auto first_sequence = [&](double next) {
      Batch batch{.q_lens = {length, length}};
      for (Filler *filler : {&batch.q, &batch.k, &batch.v})
        *filler = [next, own = *filler](const Dims &i) { return i[0] == 0 ? own(i) : next; };
      ServingCall call(batch);
      Gradients gradients(call);
      call.memory.refill(gradients.arguments.dout, [&, own = noise(4)](const Dims &i) {
        return i[2] < length ? own(i) : next;
      });
      gradients.compute(Attention({}, {.deterministic = true}));
      std::vector<std::vector<float>> results{call.rows(call.arguments.out, 0, length)};
      for (const Tensor &gradient : gradients.outputs())
        results.push_back(call.rows(gradient, 0, length));
      return results;
    };
    EXPECT_TRUE(first_sequence(NAN) == first_sequence(0)) << length;
  }
}

TEST(ServingPacked, EmptySequencesGiveTheirKeysZeroGradients) {
  ServingCall call(
      {.q_lens = {0, 5, 3, 0}, .k_lens = {7, 6, 3, 9}, .kv_heads = 1, .dim = 256, .spare_rows = 0});
  Gradients gradients(call);
  expect_both_passes(gradients, Attention());
  for (const Tensor &gradient : {gradients.arguments.dk, gradients.arguments.dv}) {
    EXPECT_THAT(call.rows(gradient, 0, 7), Each(0));
    EXPECT_THAT(call.rows(gradient, 16, 9), Each(0));
  }
}

TEST(ServingPacked, RowsOfNoSequenceAreZero) {
  for (const int64_t spare : {4, 300}) {
    ServingCall call({.q_lens = {5, 7}, .spare_rows = spare});
    Gradients gradients(call);
    call.memory.refill(gradients.arguments.dout,
                       [own = noise(4)](const Dims &i) { return i[2] < 12 ? own(i) : NAN; });
    expect_both_passes(gradients, Attention());
    EXPECT_THAT(call.rows(call.arguments.out, 12, spare), Each(0));
    EXPECT_THAT(call.rows(*call.arguments.lse, 12, spare), Each(-INFINITY));
    for (const Tensor &gradient : gradients.outputs())
      EXPECT_THAT(call.rows(gradient, 12, spare), Each(0));

    call.set(call.arguments.sequences.q_offsets, {2, 5, 12});
    call.set(call.arguments.sequences.k_offsets, {3, 5, 12});
    expect_both_passes(gradients, Attention());
    EXPECT_THAT(call.rows(call.arguments.out, 0, 2), Each(0));
    EXPECT_THAT(call.rows(gradients.arguments.dk, 0, 3), Each(0));
  }
}

} // namespace
} // namespace kiln::test
