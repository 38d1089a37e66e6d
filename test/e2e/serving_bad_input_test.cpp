// Wrong offsets, lengths and pages, which only kernels see, and the calls that the host refuses.

#include "gradients.h"
#include "serving_call.h"

namespace kiln::test {
namespace {

using Integers = std::vector<int64_t>;

constexpr int64_t least = std::numeric_limits<int32_t>::min();
constexpr int64_t most = std::numeric_limits<int32_t>::max();

/// The lengths of one kernel's queries, and of the other's.
constexpr std::array<int64_t, 2> few_and_many{2, 70};

auto is_refused(const std::string &word) { return throws(ErrorKind::argument, word); }

auto checking(ServingCall &call) {
  return [&] { reference::check_sequences(call.on_host()); };
}

// In these, a read outside a tensor faults on the emulator, and finds NaN on a GPU.

auto forward_of(ServingCall &call, const Mask &mask = {}) {
  return [&call, attention = Attention({mask})] { attention.forward(call.arguments); };
}

TEST(ServingBadValues, WrongOffsetsAreRecordedAndTouchNothingOutside) {
  for (const int64_t queries : few_and_many) {
    ServingCall call({.q_lens = {queries, queries, queries}, .k_lens = {9, 140, 30}, .unused = 1});
    const Sequences &sequences = call.arguments.sequences;
    const Gradients gradients(call);
    const auto backward = [&] { Attention().backward(call.arguments, gradients.arguments); };

    call.set(sequences.k_offsets, {0, 9, 149, 1000});
    EXPECT_THAT(forward_of(call), records("k_offsets[3] is 1000", "from 149 to 182"));
    const std::vector<Integers> wrong{{0, 150, 3, 170},   {most, least, most, least},
                                      {0, most, 0, most}, {5, 4, 3, 2},
                                      {-1, 0, 1, 2},      {0, 1, 2, 1000}};
    for (size_t i = 0; i < wrong.size(); ++i) {
      call.set(sequences.q_offsets, wrong[i]);
      call.set(sequences.k_offsets, wrong[i ^ 1]);
      EXPECT_THAT(checking(call), is_refused("q_offsets["));
      EXPECT_THAT(forward_of(call), records("_offsets["));
      EXPECT_THAT(backward, records("_offsets["));
      for (const Tensor &output : {call.arguments.out, *call.arguments.lse, gradients.arguments.dq,
                                   gradients.arguments.dk, gradients.arguments.dv})
        EXPECT_TRUE(call.memory.has_intact_guards(output)) << queries << " queries, list " << i;
    }
  }
}

TEST(ServingBadValues, WrongLengthsAreRecordedUnlessTheSequenceHasNoQueries) {
  for (const int64_t queries : few_and_many) {
    for (const Queries layout : {Queries::plain, Queries::packed}) {
      ServingCall call({.q_lens = {queries, layout == Queries::plain ? queries : 0},
                        .k_lens = {140, 140},
                        .queries = layout,
                        .keys = Keys::lengths,
                        .unused = 1});
      for (const int64_t length : {most, least, int64_t{144}}) {
        call.set(call.arguments.sequences.k_lengths, {length, 0});
        EXPECT_THAT(checking(call), is_refused("k_lengths[0]"));
        EXPECT_THAT(forward_of(call),
                    records("k_lengths[0] is " + std::to_string(length), "0 to 143"));
      }
      call.set(call.arguments.sequences.k_lengths, {143, layout == Queries::plain ? 0 : most});
      EXPECT_TRUE(call.is_right(Attention()));
    }
  }
}

TEST(ServingBadValues, APageOutsideThePoolIsRecordedOnlyIfAVisiblePairReadsIt) {
  const Mask streaming = masks::streaming(3, 20);
  for (const int64_t queries : few_and_many) {
    for (const int64_t page_size : {16, 3}) {
      ServingCall call({.q_lens = {queries, queries},
                        .k_lens = {200, 200},
                        .queries = Queries::plain,
                        .keys = Keys::paged,
                        .page_size = page_size,
                        .unused = 1});
      const Tensor &table = *call.arguments.sequences.page_table;
      const int64_t pool = call.arguments.k.shape()[0];
      // The first query's window starts on this page, in the middle of a tile.
      const int64_t first_needed = (200 - queries - 19) / page_size;
      const auto free_pages_below = [&](int64_t end, int64_t value) {
        call.memory.refill(table, [&](const Dims &i) {
          return i[0] == 1 && i[1] > 0 && i[1] < end ? value : i[1] % pool;
        });
      };
      for (const int64_t value : {int64_t{-1}, pool, most, least}) {
        free_pages_below(first_needed, value);
        EXPECT_TRUE(call.is_right(Attention({streaming})));
        EXPECT_NO_THROW(check());
        free_pages_below(first_needed + 1, value);
        EXPECT_THAT(forward_of(call, streaming),
                    records("page_table[1, " + std::to_string(first_needed) + "] is " +
                            std::to_string(value)));
      }
    }
  }
}

TEST(ServingBadValues, ALaterCallThrowsTheFaultAndTheOneAfterItWorks) {
  ServingCall call({.q_lens = {2}, .k_lens = {40}, .keys = Keys::lengths, .unused = 1});
  call.set(call.arguments.sequences.k_lengths, {99});
  forward_of(call)();
  device().synchronize();
  call.set(call.arguments.sequences.k_lengths, {40});
  EXPECT_THAT(forward_of(call), throws(argument, "k_lengths[0] is 99", "an earlier call"));
  EXPECT_TRUE(call.is_right(Attention()));
}

/// The forward call of `batch`, after `change` to its arguments.
auto forward_with(const Batch &batch, const std::function<void(AttentionArguments &)> &change) {
  return [=] {
    ServingCall call(batch);
    change(call.arguments);
    Attention().forward(call.arguments);
  };
}

Tensor retyped(const Tensor &tensor, DType dtype) {
  return {tensor.data(), dtype, tensor.shape(), tensor.strides()};
}

TEST(ServingErrors, SequencesThatDoNotFitTogether) {
  const auto expect = [](Keys keys, const char *word, void (*change)(Sequences &)) {
    EXPECT_THAT(forward_with({.q_lens = {2, 2}, .keys = keys},
                             [=](AttentionArguments &a) { change(a.sequences); }),
                is_refused(word));
  };
  expect(Keys::packed, "q_offsets", [](Sequences &s) { s.q_offsets.reset(); });
  expect(Keys::packed, "q_offsets",
         [](Sequences &s) { s.q_offsets = retyped(*s.q_offsets, DType::i64); });
  expect(Keys::packed, "k_offsets",
         [](Sequences &s) { s.k_offsets = s.k_offsets->sliced(0, 0, 2); });
  expect(Keys::packed, "k_lengths",
         [](Sequences &s) { s.k_lengths = s.k_offsets->sliced(0, 0, 2); });
  expect(Keys::paged, "q_offsets",
         [](Sequences &s) { s.q_offsets = s.q_offsets->sliced(0, 0, 0); });
  expect(Keys::paged, "k_lengths", [](Sequences &s) { s.k_lengths.reset(); });
  expect(Keys::paged, "k_lengths", [](Sequences &s) { s.k_lengths = s.q_offsets; });
  expect(Keys::paged, "page_table", [](Sequences &s) { s.page_table = s.k_lengths; });
  EXPECT_THAT([] { Attention({}, {.splits = -1}).forward(Call({}).arguments); },
              is_refused("splits"));
}

TEST(ServingErrors, WhatE4m3CannotDo) {
  Batch batch{.q_lens = {200, 200},
              .queries = Queries::plain,
              .keys = Keys::plain,
              .dtype = DType::e4m3,
              .scaling = Scaling::per_block};
  const auto expect = [&](const char *word, void (*change)(AttentionArguments &)) {
    EXPECT_THAT(forward_with(batch, change), is_refused(word));
  };
  expect("'out'", [](AttentionArguments &a) { a.out = retyped(a.out, DType::e4m3); });
  expect("'v'", [](AttentionArguments &a) { a.v = retyped(a.v, DType::bf16); });
  expect("scales", [](AttentionArguments &a) { a.scales.k = a.scales.q; });
  expect("scales", [](AttentionArguments &a) { a.scales.v = retyped(*a.scales.v, DType::f16); });
  batch.dim = 72;
  expect("16", [](AttentionArguments &) {});
}

TEST(ServingErrors, WhatHasNoBackward) {
  const auto expect = [](const char *word, const Batch &batch) {
    ServingCall call(batch);
    const Gradients gradients(call);
    EXPECT_THAT([&] { Attention().backward(call.arguments, gradients.arguments); },
                is_refused(word));
  };
  expect("page", {.q_lens = {2}, .keys = Keys::paged});
  expect("e4m3", {.q_lens = {2}, .kv_dtype = DType::e4m3});
  expect("512", {.q_lens = {2}, .dim = 576, .v_dim = 512});
}

} // namespace
} // namespace kiln::test
