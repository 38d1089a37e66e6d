// Backward calls with too few tiles to fill the device, which divide the work on each.

#include "gradients.h"
#include "serving_call.h"

#include <kiln/cache.h>

#include <filesystem>
#include <unistd.h>

namespace kiln::test {
namespace {

/// How many of a call's gradients are added up from parts.
int64_t count_divided(const Attention &attention, const Gradients &gradients,
                      const std::vector<Binding> &bindings = {}) {
  const auto adds_parts = [](const Kernel &kernel) {
    return kernel.compile().find("add_parts") != std::string::npos;
  };
  return std::ranges::count_if(
      attention.backward_kernels(gradients.call.arguments, gradients.arguments, bindings),
      adds_parts);
}

class BackwardParts : public testing::Test {
protected:
  size_t bytes_for(const Attention &attention) const {
    return attention.workspace_bytes(call.arguments, gradients.arguments);
  }

  const Variant variant{.mask = masks::top_left(masks::causal())};
  const Attention attention{variant}, undivided{variant, {.batch_invariant = true}};
  Call call{{.heads = 6, .kv_heads = 1, .q_len = 600, .k_len = 100, .dim = 40}};
  Gradients gradients{call};
};

TEST_F(BackwardParts, ShareOutTheHeadsOfAGroup) {
  EXPECT_EQ(count_divided(attention, gradients), 2);
  EXPECT_TRUE(gradients.are_right(attention));
}

TEST_F(BackwardParts, UseOnlyTheWorkspaceThatThereIs) {
  ASSERT_GT(bytes_for(attention), bytes_for(undivided));
  for (const size_t bytes : {bytes_for(attention), bytes_for(undivided)}) {
    const Tensor space = call.memory.output(DType::f32, {static_cast<int64_t>(bytes / 4 + 64)});
    const int64_t first = -reinterpret_cast<uintptr_t>(space.data()) % 256 / 4;
    const Tensor used = space.sliced(0, first, static_cast<int64_t>(bytes / 4));
    gradients.arguments.workspace = {static_cast<std::byte *>(used.data()), bytes};
    EXPECT_TRUE(gradients.are_right(attention)) << bytes;
    EXPECT_TRUE(call.memory.has_intact_guards(used)) << bytes;
  }
}

TEST_F(BackwardParts, AreInAFileThatWasExportedForAnyLength) {
  std::filesystem::create_directories(list_cache().folder);
  const std::string path = list_cache().folder + "/parts-" + std::to_string(getpid()) + ".kiln";
  Call small({.heads = 6, .kv_heads = 1, .q_len = 20, .dim = 40});
  attention.export_to(path, {{small.arguments, Gradients(small).arguments}});
  const Attention loaded = Attention::load(path);
  std::filesystem::remove(path);

  EXPECT_EQ(bytes_for(loaded), bytes_for(attention));
  EXPECT_TRUE(gradients.are_right(loaded));
  EXPECT_TRUE(Gradients(small).are_right(loaded));
}

void expect_equal_bits_from_parts(Gradients &gradients, const Variant &variant,
                                  const std::vector<Binding> &bindings, int64_t divided) {
  const Attention attention(variant, {.deterministic = true});
  EXPECT_EQ(count_divided(attention, gradients, bindings), divided);
  EXPECT_TRUE(gradients.are_right(attention, bindings));
  const std::vector<float> first = gradients.values();
  gradients.compute(attention, bindings);
  EXPECT_TRUE(gradients.values() == first);
}

/// The mask is planned, and differs by head, which keeps a group's heads in one part.
TEST(BackwardRanges, OfQueriesGiveEqualBits) {
  REQUIRE_THOROUGH_RUN();
  const Table<int32_t, 1> gap("gap");
  const Table<float, 2> bias("bias");
  Call call({.heads = 2, .kv_heads = 1, .q_len = 2100, .k_len = 40, .dim = 16});
  const Binding biases = bias = call.memory.input(DType::f32, {2, 41}, call.memory.normal());
  const Binding gaps = gap =
      call.memory.input(DType::i32, {2}, [](const Dims &i) { return 3 * i[0]; });
  const Mask mask = [&](const Position &p) { return (p.q + p.k) / 200 != gap(p.h); };
  Gradients gradients(call, {biases});
  expect_equal_bits_from_parts(gradients, {mask, scores::relative_bias(bias, 20)}, {biases, gaps},
                               2);
}

TEST(BackwardRanges, OfKeysGiveEqualBits) {
  Call call({.q_len = 70, .k_len = 4500, .dim = 16});
  Gradients gradients(call);
  expect_equal_bits_from_parts(gradients, {}, {}, 1);
}

TEST(BackwardRanges, AreEachSequencesOwnInAPackedBatch) {
  REQUIRE_THOROUGH_RUN();
  ServingCall call({.q_lens = {4000, 70}, .k_lens = {30, 9}, .heads = 3, .kv_heads = 1, .dim = 16});
  Gradients gradients(call);
  const Attention attention;
  EXPECT_EQ(count_divided(attention, gradients), 2);
  EXPECT_TRUE(gradients.are_right(attention));
}

} // namespace
} // namespace kiln::test
