// A differential fuzzer. Each seed draws a mask, a score function, shapes, dtypes, strides,
// packing, paging and schedules, and holds the forward and the backward to the accuracy rule. The
// target is KILN_TARGET's.

#include "gradients.h"
#include "graph.h"
#include "random_variant.h"
#include "serving_call.h"

namespace kiln::test {
namespace {

Variant draw_variant(Dice &dice, const Parameters &parameters) {
  const int seed = dice.between(0, 1 << 20);
  const Mask random = [&](const Position &p) {
    return Generator(seed, p, parameters).condition(seed % 3);
  };
  const Mask window = masks::sliding_window(dice.between(20, 200));
  const Score bias = [&](const Float &s, const Position &p) {
    return s + Generator(seed, p, parameters).mixture() % 4;
  };
  const Score bend = [&](const Float &s, const Position &p) {
    return select(Generator(seed + 1, p, parameters).condition(0), 3 * tanh(s / 3), s / 2);
  };
  return {
      dice.among<Mask>({{}, masks::causal(), window, random, random, random && masks::causal()}),
      dice.among<Score>({{}, {}, {}, bias, bend})};
}

Batch draw_batch(Dice &dice) {
  Batch batch;
  const int kind = dice.between(0, 9);
  batch.dtype = kind == 0 ? DType::e4m3 : dice.among({DType::f16, DType::bf16});
  batch.kv_dtype = kind <= 1 ? DType::e4m3 : batch.dtype;
  batch.out_dtype = kind == 0 ? DType::bf16 : batch.dtype;
  batch.scaling = dice.among({Scaling::none, Scaling::per_head, Scaling::per_block});
  batch.layout = dice.among({Layout::dense, Layout::tokens_major, Layout::padded});
  batch.page_size = dice.among({1, 3, 16, 24, 64, 256});
  batch.kv_heads = dice.between(1, 2);
  batch.heads = batch.kv_heads * dice.among({1, 1, 2, 3});

  // The 8-bit tensor cores serve neither offsets nor pages. `draw_step` has those with e4m3.
  batch.queries = kind != 0 && dice.one_in(3) ? Queries::packed : Queries::plain;
  batch.keys =
      kind == 0 ? dice.among({Keys::plain, Keys::lengths})
      : kind == 1
          ? dice.among({Keys::plain, Keys::lengths, Keys::paged})
          : dice.among({Keys::plain, Keys::plain, Keys::lengths, Keys::packed, Keys::paged});
  if (batch.keys == Keys::packed)
    batch.queries = Queries::packed;

  const int step = kind <= 1 ? 16 : 8;
  const auto draw_dim = [&] {
    return dice.one_in(2) ? dice.among({64, 128}) : step * dice.between(1, 256 / step);
  };
  batch.dim = draw_dim();
  batch.v_dim = dice.one_in(4) ? draw_dim() : batch.dim;

  const int most_queries = dice.among({1, 8, 150, 300, 300});
  batch.k_lens.clear();
  for (int sequence = dice.between(1, 3); sequence > 0; --sequence) {
    const auto add = [&](std::vector<int64_t> &lengths, bool varies, int least, int most) {
      lengths.push_back(lengths.empty()  ? dice.between(least, most)
                        : !varies        ? lengths[0]
                        : dice.one_in(5) ? 0
                                         : dice.between(1, most));
    };
    add(batch.q_lens, batch.queries == Queries::packed, most_queries / 3 + 1, most_queries);
    add(batch.k_lens, batch.keys != Keys::plain, 30, 330);
  }
  return batch;
}

/// Half of these are empty, and many of the rest do not fit.
Schedule draw_schedule(Dice &dice, bool backward) {
  Schedule schedule;
  if (dice.one_in(2))
    return schedule;
  if (dice.one_in(2)) {
    const int consumers = dice.between(1, 3), pair = !backward && dice.one_in(3);
    schedule.set("consumers", consumers).set("pair", pair);
    schedule.set("tile_m", std::min(64 * consumers * dice.between(1, 2) << pair, 512));
  }
  schedule.set("tile_n", dice.among({16, 32, 32, 48, 64, 64, 128}));
  for (const auto &[name, least, most] : {std::tuple{"stages", 1, 3},
                                          {"outer_stages", 1, 2},
                                          {"lag", 0, 2},
                                          {"early_mmas", 0, 3},
                                          {"early_reads", 0, 2},
                                          {"late_exchange", 0, 1},
                                          {"descending", 0, 1},
                                          {"ping_pong", 0, 1},
                                          {"dynamic_order", 0, 1},
                                          {"register_operand", 0, 1},
                                          {"staged_store", 0, 2},
                                          {"lazy_rescale", 0, 8},
                                          {"polynomial_exp", 0, 8},
                                          {"correction", 0, 1},
                                          {"split", 0, 2}})
    if (dice.one_in(2))
      schedule.set(name, dice.between(least, most));
  if (backward && dice.one_in(2))
    schedule.set("split_columns", dice.between(0, 2));
  return schedule;
}

/// An engine's step: decodes, drafts, prefills and empty slots, of which a few have long caches.
Batch draw_step(Dice &dice) {
  Batch batch{.keys = dice.among({Keys::paged, Keys::paged, Keys::lengths}),
              .page_size = dice.among({1, 16, 16, 48}),
              .kv_heads = dice.between(1, 2),
              .dim = dice.among({32, 64, 128})};
  batch.heads = batch.kv_heads * dice.among({1, 3, 4});
  batch.kv_dtype = dice.one_in(5) ? DType::e4m3 : batch.dtype;
  batch.scaling = dice.among({Scaling::per_head, Scaling::per_block});
  if (batch.kv_dtype == DType::e4m3 && dice.one_in(3))
    batch.dtype = DType::e4m3;
  if (dice.one_in(8)) // The test makes the values a view of these keys.
    std::tie(batch.dim, batch.v_dim, batch.kv_heads) = std::tuple(576, 512, 1);
  const int longest_prompt = dice.among({1, 200, 400});
  for (int sequence = dice.between(1, 7); sequence > 0; --sequence) {
    const int queries =
        dice.among({0, 1, 1, 1, dice.between(2, 5), dice.between(1, longest_prompt)});
    const int cached = dice.among({0, 40, 40, 300, queries > 5 ? 300 : 2500});
    batch.q_lens.push_back(queries);
    batch.k_lens.push_back(dice.one_in(8) ? 0 : queries + dice.between(cached / 2, cached));
  }
  return batch;
}

class Fuzz : public testing::TestWithParam<int> {};

TEST_P(Fuzz, MatchesTheReference) {
  Dice dice(GetParam());
  const Parameters parameters;
  const Variant variant = draw_variant(dice, parameters);
  const Batch batch = draw_batch(dice);
  const bool is_float8 = batch.kv_dtype == DType::e4m3;
  ServingCall call(batch);
  const std::vector<Binding> bindings = parameters.draw(call.memory, dice, batch.k_lens[0]);
  if (dice.one_in(6))
    call.add_sinks();
  if (!is_float8 && dice.one_in(8))
    call.arguments.dropout = {0.2F, static_cast<uint64_t>(GetParam())};
  // Sums of e4m3 products keep too few bits for the LSE's limit.
  if (batch.dtype == DType::e4m3)
    call.arguments.lse.reset();

  AttentionOptions options{
      .schedule = draw_schedule(dice, false),
      .deterministic = dice.one_in(4),
      .backward_schedule = draw_schedule(dice, true),
      .splits = batch.dtype != DType::e4m3 && dice.one_in(8) ? dice.between(1, 5) : 0};
  // A drawn schedule may be refused. The default one must not be.
  const auto expect_with = [&](Schedule &schedule, const auto &judge) {
    SCOPED_TRACE("schedule " + schedule.to_string() +
                 (call.arguments.dropout.probability > 0 ? ", with dropout" : ""));
    try {
      EXPECT_TRUE(judge(Attention(variant, options)));
    } catch (const Error &error) {
      if (error.kind() != ErrorKind::schedule || std::exchange(schedule, {}).to_string().empty())
        throw;
      EXPECT_TRUE(judge(Attention(variant, options))) << "after it was refused";
    }
  };
  expect_with(options.schedule,
              [&](const Attention &attention) { return call.is_right(attention, bindings); });
  if (is_float8 || batch.keys == Keys::paged || dice.one_in(2))
    return;
  Gradients gradients(call);
  expect_with(options.backward_schedule,
              [&](const Attention &attention) { return gradients.are_right(attention, bindings); });
}

class FuzzSteps : public testing::TestWithParam<int> {};

TEST_P(FuzzSteps, AReplayFollowsTheRenewedPlan) {
  Dice dice(GetParam());
  const Parameters parameters;
  const Attention attention(draw_variant(dice, parameters), {.batch_invariant = dice.one_in(5)});
  Batch batch = draw_step(dice);
  ServingCall call(batch);
  if (batch.v_dim != batch.dim)
    call.arguments.v = call.arguments.k.sliced(3, 0, batch.v_dim);
  const std::vector<Binding> bindings =
      parameters.draw(call.memory, dice, std::ranges::max(batch.k_lens));
  if (dice.one_in(4))
    call.add_sinks();
  EXPECT_TRUE(call.is_right(attention, bindings));

  const Plan plan = attention.plan(call.arguments, bindings, nullptr,
                                   dice.among({PlanScope::work, PlanScope::work_and_tiles}));
  const Graph graph(
      [&](Stream stream) { attention.forward(plan, call.arguments, bindings, stream); });
  for (int64_t &length : batch.k_lens)
    length = dice.between(0, static_cast<int>(length));
  call.set(call.arguments.sequences.k_lengths, batch.k_lens);
  call.poison_outputs();
  attention.renew(plan, call.arguments, bindings);
  graph.replay();
  EXPECT_TRUE(call.holds_result_of(attention.variant(), bindings));
}

INSTANTIATE_TEST_SUITE_P(, FuzzSteps, seeds(3), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Fuzz, seeds(8), testing::PrintToStringParamName());
// NVIDIA's assembler mistranslates these unless the code is shaped for it: a kept operand for sm90,
// and a remainder for sm80. Only a GPU can show that.
INSTANTIATE_TEST_SUITE_P(Assembler, Fuzz, testing::Values(40428, 70341),
                         testing::PrintToStringParamName());

} // namespace
} // namespace kiln::test
