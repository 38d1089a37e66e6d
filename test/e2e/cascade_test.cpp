// A cascade, against the reference's attention over the whole sequences.

#include "serving_harness.h"

#include <kiln/cache.h>
#include <kiln/export.h>
#include <kiln/stats.h>

#include <cfloat>
#include <filesystem>
#include <unistd.h>

namespace kiln::test {
namespace {

/// It reads every field of a Position, in a way that any mistake in one would change.
Variant telling_variant() {
  return {.mask = [](Position p) { return p.k <= p.q_pos && (p.k + p.b + p.q) % 5 != 0; },
          .score =
              [](Float s, Position p) {
                return s + sin(Float(p.k * (p.h + 1) + 3 * p.k_len + 2 * p.q_len));
              }};
}

class CascadeAttention : public testing::Test {
protected:
  static constexpr int64_t heads = 4, kv_heads = 2, dim = 64, shared = 150, own = 40;

  /// Whole sequences that have these many keys after the prefix, and NaN after those. Both e4m3 and
  /// bf16 hold the prefix exactly.
  void make(const Dims &q, const std::vector<int64_t> &lengths, Layout layout = Layout::dense) {
    std::vector<int64_t> totals = lengths;
    for (int64_t &total : totals)
      total += shared;
    const auto keys = [&] {
      const Values first(memory,
                         memory.input(DType::e4m3, {1, kv_heads, shared, dim}, memory.normal()));
      return memory.input(DType::bf16, {std::ssize(lengths), kv_heads, shared + own, dim},
                          [&, normal = memory.normal()](const Dims &i) {
                            return i[2] < shared ? first(i) : i[2] < totals[i[0]] ? normal(i) : NAN;
                          });
    };
    whole = {.q = memory.input(DType::bf16, q, memory.normal(), layout),
             .k = keys(),
             .v = keys(),
             .out = memory.output(DType::bf16, q, Layout::padded),
             .lse = memory.output(DType::f32, {q[0], q[1], q[2]}),
             .sequences = {.k_lengths = integers(memory, totals)}};
    prefix = {whole.k.sliced(0, 0, 1).sliced(2, 0, shared),
              whole.v.sliced(0, 0, 1).sliced(2, 0, shared)};
    suffix = whole;
    suffix.k = whole.k.sliced(2, shared, own);
    suffix.v = whole.v.sliced(2, shared, own);
    suffix.sequences.k_lengths = integers(memory, lengths);
  }

  /// Moves the keys and values into pages of 8, in falling order.
  template <class Part>
  void page(Part &part) {
    const Dims shape = part.k.shape();
    const int64_t pages = (shape[2] + 7) / 8, last = shape[0] * pages - 1;
    for (Tensor *tensor : {&part.k, &part.v})
      *tensor = memory.input(DType::bf16, {last + 1, kv_heads, 8, dim},
                             [&, plain = Values(memory, *tensor)](const Dims &i) {
                               const int64_t n = last - i[0], key = n % pages * 8 + i[2];
                               return key < shape[2] ? plain({n / pages, i[1], key, i[3]}) : NAN;
                             });
    part.sequences.page_table = memory.input(
        DType::i32, {shape[0], pages}, [&](const Dims &i) { return last - i[0] * pages - i[1]; });
  }

  void expect_right(const Variant &variant, const std::vector<Binding> &bindings = {}) {
    Cascade(variant).forward(prefix, suffix, bindings);
    EXPECT_TRUE(call.holds_result_of(variant, bindings));
  }

  Call call{{.q_len = 0}};
  Memory &memory = call.memory;
  AttentionArguments &whole = call.arguments;
  AttentionArguments suffix;
  Prefix prefix;
};

TEST_F(CascadeAttention, DecodesWithSinksAndReadsThePrefixOnce) {
  make({8, heads, 1, dim}, std::vector<int64_t>(8, own));
  suffix.sequences = {};
  suffix.sinks = whole.sinks = memory.input(DType::f32, {heads}, all(4));
  reset_emulator_counters();
  expect_right({});
  if (device().is_emulator()) {
    const uint64_t once = (prefix.k.elements() + suffix.k.elements()) * size_of(DType::bf16);
    EXPECT_EQ(emulator_counters().tensors.at("k").bytes_read, once);
  }
}

TEST_F(CascadeAttention, ShowsTheVariantWholeSequences) {
  // No strides make these queries one sequence, and a sequence's first ones lie in the prefix.
  make({3, heads, 5, dim}, {own, 0, 17});
  expect_right(telling_variant());
}

// Beside a huge fill, the two parts' LSEs are equal whatever their lengths.
TEST_F(CascadeAttention, CountsTheKeysOfARowOfFills) {
  make({2, heads, 1, dim}, {own, 7});
  const Scalar<float> fill("fill");
  const Variant variant{.score = [&](Float, Position) { return Float(fill); }};
  for (const int splits : {1, 2}) {
    const Cascade cascade(variant, {.splits = splits});
    for (const float value : {-1e9F, -FLT_MAX}) {
      cascade.forward(prefix, suffix, {fill = value});
      EXPECT_TRUE(call.holds_result_of(variant, {fill = value})) << splits << " splits";
    }
  }
}

TEST_F(CascadeAttention, TakesPackedQueriesAndPages) {
  make({1, heads, 24, dim}, {9, 30, 1, own}, Layout::tokens_major);
  suffix.sequences.q_offsets = whole.sequences.q_offsets = integers(memory, {2, 3, 15, 15, 21});
  page(suffix);
  page(prefix);
  prefix.sequences.k_lengths = integers(memory, {shared});
  const Scalar<int> window("window");
  Variant variant = telling_variant();
  variant.mask = variant.mask && masks::sliding_window(window);
  expect_right(variant, {window = 35});
}

TEST_F(CascadeAttention, TakesPackedKeysAndAnE4m3Prefix) {
  make({1, heads, 7, dim}, {own, 6});
  suffix.sequences = {integers(memory, {0, 4, 7}), integers(memory, {0, own, own + 6})};
  whole.sequences.q_offsets = suffix.sequences.q_offsets;
  for (Tensor *tensor : {&suffix.k, &suffix.v})
    *tensor = memory.input(DType::bf16, {1, kv_heads, 2 * own, dim},
                           [plain = Values(memory, *tensor)](const Dims &i) {
                             return plain({i[2] / own, i[1], i[2] % own, i[3]});
                           });
  for (Tensor *tensor : {&prefix.k, &prefix.v})
    *tensor =
        memory.input(DType::e4m3, tensor->shape(),
                     [plain = Values(memory, *tensor)](const Dims &i) { return 2 * plain(i); });
  prefix.scales.k = prefix.scales.v = memory.input(DType::f32, {1, 1, 1}, all(0.5));
  expect_right({.mask = masks::sliding_window(20)});
}

TEST_F(CascadeAttention, RunsFromAFileWithOtherStridesAndASmallerBatch) {
  std::filesystem::create_directories(list_cache().folder);
  const std::string path = list_cache().folder + "/cascade-" + std::to_string(getpid());
  const auto make_packed = [&] {
    make({1, heads, 7, dim}, {own, 6});
    suffix.sequences.q_offsets = whole.sequences.q_offsets = integers(memory, {0, 4, 7});
  };
  const Cascade cascade(telling_variant());
  export_calls(path, [&] {
    make({2, heads, 1, dim}, {1, 2});
    cascade.forward(prefix, suffix);
    make_packed();
    suffix.k = suffix.v = Tensor(nullptr, DType::bf16, {40, kv_heads, own, dim});
    suffix.sequences = {.q_offsets = Tensor(nullptr, DType::i32, {41}),
                        .k_lengths = Tensor(nullptr, DType::i32, {40})};
    cascade.forward(prefix, suffix);
  });

  const Cascade loaded = Cascade::load(path);
  const uint64_t compiles = stats().compiles;
  make({3, heads, 5, dim}, {own, 0, 17});
  loaded.forward(prefix, suffix);
  EXPECT_TRUE(call.holds_result_of(telling_variant()));
  make_packed();
  loaded.forward(prefix, suffix);
  EXPECT_TRUE(call.holds_result_of(telling_variant()));
  EXPECT_EQ(stats().compiles, compiles);
  suffix.lse.reset();
  EXPECT_THAT([&] { loaded.forward(prefix, suffix); },
              throws(ErrorKind::argument, "no kernel", "a cascade's merge in bf16, lse"));
  std::filesystem::remove(path);
}

TEST_F(CascadeAttention, NamesWhatIsWrong) {
  make({2, heads, 1, dim}, {1, 2});
  const auto forward = [&] { Cascade().forward(prefix, suffix); };
  prefix.k = whole.k;
  EXPECT_THAT(forward, throws(ErrorKind::argument, "in the prefix", "'k'"));
  prefix.sequences.k_offsets = suffix.sequences.k_lengths;
  EXPECT_THAT(forward, throws(ErrorKind::argument, "no offsets"));
  suffix.dropout.probability = 0.5;
  EXPECT_THAT(forward, throws(ErrorKind::argument, "dropout"));
  EXPECT_THAT([] { Cascade({}, {.batch_invariant = true}); },
              throws(ErrorKind::argument, "batch-invariant"));
}

} // namespace
} // namespace kiln::test
