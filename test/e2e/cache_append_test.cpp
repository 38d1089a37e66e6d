// `append` and `rotate_queries`, against the same moves on the host.

#include "serving_harness.h"

#include <array>
#include <map>

namespace kiln::test {
namespace {

class CacheAppend : public testing::Test {
protected:
  static constexpr int64_t heads = 3, dim = 40, v_dim = 72;
  using Elements = std::map<std::array<int64_t, 4>, double>;

  /// A cache of `parts` sequences or pages that already holds other tokens.
  AppendArguments make(DType cache, int64_t batch, int64_t tokens, int64_t parts, int64_t rows) {
    const auto tensor = [&](DType dtype, const Dims &shape, Layout layout) {
      return memory.input(dtype, shape, memory.normal(), layout);
    };
    const DType fresh = cache == DType::f16 ? cache : DType::bf16;
    return {.new_k = tensor(fresh, {batch, heads, tokens, dim}, Layout::tokens_major),
            .new_v = tensor(fresh, {batch, heads, tokens, v_dim}, Layout::padded),
            .k = tensor(cache, {parts, heads, rows, dim}, Layout::padded),
            .v = tensor(cache, {parts, heads, rows, v_dim}, Layout::tokens_major)};
  }

  Rotary make_rotary(DType dtype, int64_t pairs, bool interleaved) {
    const auto angle = [](const Dims &i) { return static_cast<double>(i[0]) / (1.0 + i[1]); };
    return {memory.input(dtype, {200, pairs}, [&](const Dims &i) { return std::cos(angle(i)); }),
            memory.input(dtype, {200, pairs}, [&](const Dims &i) { return std::sin(angle(i)); }),
            interleaved};
  }

  /// Calls `visit(b, position, first position, indices)` for each element of a sequence.
  template <class Visit>
  void for_each_new(const Tensor &tokens, const Sequences &sequences, const Visit &visit) {
    const std::vector<float> lengths = memory.values(*sequences.k_lengths);
    const std::vector<float> offsets =
        sequences.q_offsets ? memory.values(*sequences.q_offsets) : std::vector<float>();
    for_each_index(tokens.shape(), [&](const Dims &i) {
      for (int64_t b = 0; b < std::ssize(lengths); ++b) {
        const int64_t first = offsets.empty() ? 0 : static_cast<int64_t>(offsets[b]);
        const int64_t end =
            offsets.empty() ? tokens.shape()[2] : static_cast<int64_t>(offsets[b + 1]);
        const int64_t start = static_cast<int64_t>(lengths[b]) - (end - first);
        if (offsets.empty() ? i[0] == b : i[2] >= first && i[2] < end)
          visit(b, start + i[2] - first, start, i);
      }
    });
  }

  /// An element of `tensor` as rotated at a position.
  std::function<double(const Dims &, int64_t)> rotation(const Tensor &tensor,
                                                        const std::optional<Rotary> &rotary) {
    const Values x(memory, tensor);
    if (!rotary)
      return [=](const Dims &i, int64_t) { return x(i); };
    const Values cos(memory, rotary->cos), sin(memory, rotary->sin);
    return [=, pairs = rotary->cos.shape()[1],
            side_by_side = rotary->interleaved](const Dims &i, int64_t position) {
      if (i[3] >= 2 * pairs)
        return x(i);
      const Dims at{position, side_by_side ? i[3] / 2 : i[3] % pairs};
      const int64_t real = side_by_side ? 2 * at[1] : at[1];
      const double re = x({i[0], i[1], i[2], real});
      const double im = x({i[0], i[1], i[2], real + (side_by_side ? 1 : pairs)});
      return i[3] == real ? re * cos(at) - im * sin(at) : re * sin(at) + im * cos(at);
    };
  }

  /// What `cache` should hold after `tokens` are appended to what it holds now.
  Filler appended(const Tensor &tokens, const Tensor &cache, const Sequences &sequences,
                  const std::optional<Tensor> &scales, const std::optional<Rotary> &rotary) {
    const auto &table = sequences.page_table;
    const Filler page_of = table ? Filler(Values(memory, *table)) : nullptr;
    const Filler scale_of = scales ? Filler(Values(memory, *scales)) : all(1);
    const auto value = rotation(tokens, rotary);
    const int64_t rows = cache.shape()[2], capacity = rows * (table ? table->shape()[1] : 1);
    Elements written;
    for_each_new(tokens, sequences, [&](int64_t b, int64_t position, int64_t, const Dims &i) {
      if (position >= 0 && position < capacity)
        written[{table ? static_cast<int64_t>(page_of({b, position / rows})) : b, i[1],
                 position % rows, i[3]}] =
            value(i, position) / scale_of({b, i[1], position / Scales::block});
    });
    return overwritten(cache, written);
  }

  Filler slotted(const Tensor &tokens, const Tensor &cache, const std::vector<int64_t> &slots,
                 const std::optional<Tensor> &scales) {
    const Values value(memory, tokens);
    const Filler scale_of = scales ? Filler(Values(memory, *scales)) : all(1);
    const int64_t rows = cache.shape()[2];
    Elements written;
    for_each_index(tokens.shape(), [&](const Dims &i) {
      if (const int64_t slot = slots[i[2]]; slot >= 0)
        written[{slot / rows, i[1], slot % rows, i[3]}] = value(i) / scale_of({0, i[1], 0});
    });
    return overwritten(cache, written);
  }

  Filler overwritten(const Tensor &cache, const Elements &written) {
    return [=, before = Values(memory, cache)](const Dims &i) {
      const auto found = written.find({i[0], i[1], i[2], i[3]});
      return found == written.end() ? before(i) : found->second;
    };
  }

  /// The tokens that have a place must be written, even if others are a `fault`.
  void expect_right(const AppendArguments &a, const char *fault = nullptr) {
    const Filler k = appended(a.new_k, a.k, a.sequences, a.scales.k, a.rotary);
    const Filler v = a.v ? appended(*a.new_v, *a.v, a.sequences, a.scales.v, {}) : nullptr;
    expect_cache(a, k, v, fault);
  }

  void expect_right(AppendArguments a, DType dtype, const std::vector<int64_t> &slots,
                    const char *fault = nullptr) {
    a.slots = memory.input(dtype, {std::ssize(slots)},
                           [&](const Dims &i) { return static_cast<double>(slots[i[0]]); });
    expect_cache(a, slotted(a.new_k, a.k, slots, a.scales.k),
                 a.v ? slotted(*a.new_v, *a.v, slots, a.scales.v) : nullptr, fault);
  }

  void expect_cache(const AppendArguments &a, const Filler &k, const Filler &v, const char *fault) {
    if (fault)
      EXPECT_THAT([&] { append(a); }, records(fault));
    else
      append(a);
    EXPECT_TRUE(holds_rounded(memory, a.k, k, a.scales.k ? 1e-4 : 1e-6));
    if (a.v)
      EXPECT_TRUE(holds_rounded(memory, *a.v, v, a.scales.v ? 1e-4 : 0));
  }

  void expect_right(const RotateArguments &a) {
    const auto value = rotation(a.q, a.rotary);
    std::map<std::array<int64_t, 2>, int64_t> positions;
    for_each_new(a.q, a.sequences, [&](int64_t, int64_t position, int64_t first, const Dims &i) {
      positions[{i[0], i[2]}] = a.same_position ? first : position;
    });
    rotate_queries(a);
    const auto exact = [&](const Dims &i) { return value(i, positions[{i[0], i[2]}]); };
    EXPECT_TRUE(holds_rounded(memory, a.out, exact, 1e-6)); // Position 0 turns nothing.
    EXPECT_TRUE(memory.is_written_exactly(a.out));
  }

  Tensor scattered_pages(int64_t batch, int64_t pages) {
    return memory.input(DType::i32, {batch, pages},
                        [&](const Dims &i) { return (i[0] * pages + i[1]) * 7 % (batch * pages); });
  }

  Memory memory;
};

TEST_F(CacheAppend, WritesTheLastTokensAndNothingForALengthOfZero) {
  AppendArguments arguments = make(DType::bf16, 4, 15, 4, 50);
  arguments.sequences.k_lengths = integers(memory, {15, 50, 0, 31});
  expect_right(arguments);
}

TEST_F(CacheAppend, RecordsATokenThatHasNoPlace) {
  AppendArguments arguments = make(DType::bf16, 2, 15, 2, 50);
  for (const auto &[length, fault] :
       std::map<int64_t, const char *>{{51, "k_lengths[1] is 51, but it must be from 0 to 50"},
                                       {1 << 30, "k_lengths[1] is 1073741824"},
                                       {4, "k_lengths[1] is 4, but the sequence has 15 new tokens"},
                                       {INT32_MIN, "k_lengths[1] is -2147483648"}}) {
    arguments.sequences.k_lengths = integers(memory, {20, length});
    expect_right(arguments, fault);
  }
  arguments = make(DType::bf16, 2, 15, 2, 0);
  arguments.sequences.k_lengths = integers(memory, {15, 15});
  EXPECT_THAT([&] { append(arguments); }, throws(argument, "no room"));
}

TEST_F(CacheAppend, RecordsAPositionPastTheRotaryTable) {
  AppendArguments arguments = make(DType::bf16, 2, 1, 2, 300);
  arguments.rotary = make_rotary(DType::f32, 16, true);
  arguments.sequences.k_lengths = integers(memory, {200, 0});
  expect_right(arguments);

  arguments.sequences.k_lengths = integers(memory, {7, 201});
  const char *fault = "sequence 1 has a token at position 200, but 'cos' and 'sin' have 200 rows";
  EXPECT_THAT([&] { append(arguments); }, records(fault));
  const RotateArguments queries{.q = arguments.new_k,
                                .out = memory.output(DType::bf16, arguments.new_k.shape()),
                                .rotary = *arguments.rotary,
                                .sequences = arguments.sequences};
  EXPECT_THAT([&] { rotate_queries(queries); }, records(fault));
}

TEST_F(CacheAppend, RotatesKeysIntoPagesOfAnySize) {
  for (const int64_t page_size : {1, 5, 16}) {
    AppendArguments arguments = make(DType::f16, 4, 3, 4 * 20, page_size);
    arguments.sequences = {.k_lengths =
                               integers(memory, {3, 17, std::min<int64_t>(20 * page_size, 200), 0}),
                           .page_table = scattered_pages(4, 20)};
    arguments.rotary = make_rotary(DType::f16, page_size == 1 ? dim / 2 : 12, false);
    if (page_size == 16)
      memory.refill(*arguments.sequences.k_lengths, [](const Dims &i) { return 16 * i[0] + 17; });
    expect_right(arguments);
  }
}

TEST_F(CacheAppend, ScalesAPackedBatchIntoE4m3AndRecordsBadPages) {
  AppendArguments arguments = make(DType::e4m3, 1, 70, 15, 64);
  arguments.sequences = {.q_offsets = integers(memory, {2, 2, 52, 53, 53, 66}),
                         .k_lengths = integers(memory, {9, 150, 64, 0, 70}),
                         .page_table = scattered_pages(5, 3)};
  const auto scale = [](const Dims &i) {
    return 0.02 + 0.01 * static_cast<double>(i[0] + i[1] + i[2]);
  };
  arguments.scales = {.k = memory.input(DType::f32, {5, heads, 2}, scale),
                      .v = memory.input(DType::f32, {1, heads, 1}, scale)};
  arguments.rotary = make_rotary(DType::f32, 16, true);
  expect_right(arguments);

  memory.refill(arguments.new_k, memory.normal());
  memory.refill(*arguments.sequences.page_table, [](const Dims &i) {
    return i[1] == 1 ? i[0] : i[1] == 0 ? -1 : 15;
  });
  expect_right(arguments, "outside the pool of 15 pages");

  // Falling offsets have no right answer, and the emulator faults at any access out of bounds.
  arguments.sequences.q_offsets = integers(memory, {60, INT32_MAX, 3, INT32_MIN, 71, 0});
  EXPECT_THAT([&] { append(arguments); }, records(""));
}

TEST_F(CacheAppend, TakesKeysAloneAndNoTokens) {
  for (const int64_t tokens : {1, 0}) {
    AppendArguments arguments = make(DType::bf16, 2, tokens, 2, 8);
    arguments.new_v = arguments.v = std::nullopt;
    arguments.sequences.k_lengths = integers(memory, {8, 1});
    expect_right(arguments);
  }
}

TEST_F(CacheAppend, WritesEachTokenToItsSlot) {
  std::vector<int64_t> slots(70);
  for (int64_t token = 0; token < std::ssize(slots); ++token)
    slots[token] = token % 9 == 4 ? -1 - token : token * 37 % 100;
  expect_right(make(DType::f16, 1, 70, 20, 5), DType::i32, slots);

  // Keys and values share their rows, as in vLLM's cache.
  for (const DType dtype : {DType::bf16, DType::e4m3}) {
    const Tensor both =
        memory.input(dtype, {7, heads, 16, 128}, memory.normal(), Layout::tokens_major);
    const auto tokens = [&] {
      return memory.input(DType::bf16, {1, heads, 70, 64}, memory.normal(), Layout::tokens_major);
    };
    AppendArguments arguments{tokens(), tokens(), both.sliced(3, 0, 64), both.sliced(3, 64, 64)};
    if (dtype == DType::e4m3)
      arguments.scales = {
          .k = memory.input(DType::f32, {1, heads, 1},
                            [](const Dims &i) { return 0.02 + 0.01 * static_cast<double>(i[1]); }),
          .v = memory.input(DType::f32, {1, 1, 1}, all(0.03))};
    expect_right(arguments, DType::i64, slots);
  }
}

TEST_F(CacheAppend, RecordsASlotPastThePool) {
  const AppendArguments latent{.new_k = memory.input(DType::bf16, {1, 1, 3, 576}, memory.normal()),
                               .k = memory.input(DType::bf16, {2, 1, 16, 576}, memory.normal())};
  expect_right(latent, DType::i64, {31, -(int64_t{1} << 40), 0});
  expect_right(latent, DType::i64, {1, 32, 2}, "slots[1] is 32, but the cache has only 32 slots");
  expect_right(latent, DType::i64, {3, 4, int64_t{1} << 36}, "slots[2] is 68719476736");
}

TEST_F(CacheAppend, RotatesQueriesAtTheirPlacesOrAllAtTheFirst) {
  const auto queries = [&](const Dims &shape) {
    return RotateArguments{.q = memory.input(DType::bf16, shape, memory.normal()),
                           .out = memory.output(DType::bf16, shape, Layout::padded)};
  };
  RotateArguments plain = queries({2, heads, 4, dim});
  plain.rotary = make_rotary(DType::bf16, 16, true);
  plain.sequences.k_lengths = integers(memory, {4, 133});
  plain.same_position = true;
  expect_right(plain);
  plain.out = plain.q;
  EXPECT_THAT([&] { rotate_queries(plain); }, throws(ErrorKind::argument, "in place"));

  std::vector<int64_t> offsets{1}; // More sequences than the shortest search finds.
  for (int b = 0; b < 40; ++b)
    offsets.push_back(offsets.back() + b % 3);
  RotateArguments packed = queries({1, heads, offsets.back() + 2, dim});
  packed.rotary = make_rotary(DType::f32, dim / 2, false);
  packed.sequences = {.q_offsets = integers(memory, offsets),
                      .k_lengths = memory.input(DType::i32, {40}, memory.uniform(2, 200))};
  expect_right(packed);
}

TEST_F(CacheAppend, NamesWhatIsWrong) {
  AppendArguments right = make(DType::bf16, 2, 1, 2, 8);
  right.sequences.k_lengths = integers(memory, {8, 1});
  const auto expect_refused = [&](const char *message, const auto &spoil) {
    AppendArguments arguments = right;
    spoil(arguments);
    EXPECT_THAT([&] { append(arguments); }, throws(ErrorKind::argument, message));
  };
  using A = AppendArguments;
  expect_refused("'k_lengths'", [](A &a) { a.sequences = {}; });
  expect_refused("both 'new_v' and 'v'", [](A &a) { a.v.reset(); });
  expect_refused("'k' must", [](A &a) { a.k = a.k.sliced(1, 0, 2); });
  expect_refused("in a packed batch", [](A &a) { a.sequences.q_offsets = a.sequences.k_lengths; });
  expect_refused("'page_table' must", [](A &a) { a.sequences.page_table = a.sequences.k_lengths; });
  expect_refused("only an e4m3 cache", [](A &a) { a.scales.k = a.k; });
  expect_refused("rotary_dim of at most 40",
                 [&](A &a) { a.rotary = make_rotary(DType::f32, 21, false); });

  const Tensor slots = integers(memory, {0, 1});
  expect_refused("give only one", [&](A &a) { a.slots = slots; });
  right = make(DType::e4m3, 1, 2, 2, 8);
  right.slots = slots;
  expect_refused("[1, heads, tokens, dim]", [](A &a) { a.new_k = a.new_k.transposed(0, 2); });
  expect_refused("'slots' must have the shape", [&](A &a) { a.slots = slots.sliced(0, 0, 1); });
  expect_refused("'slots' must be i64", [&](A &a) { a.slots = memory.output(DType::f32, {2}); });
  expect_refused("at most 2147483647 slots", [](A &a) {
    a.k = Tensor(a.k.data(), DType::e4m3, {1 << 28, heads, 8, dim});
    a.new_v = a.v = std::nullopt;
  });
  expect_refused("rotate the keys", [&](A &a) { a.rotary = make_rotary(DType::f32, 8, false); });
  expect_refused("'scales.k' must",
                 [&](A &a) { a.scales.k = memory.output(DType::f32, {2, 1, 1}); });
}

} // namespace
} // namespace kiln::test
