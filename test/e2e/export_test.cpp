// Exported files. test/host runs one from an earlier release, and one in the small library.

#include "gradients.h"
#include "serving_call.h"

#include <kiln/cache.h>
#include <kiln/export.h>
#include <kiln/stats.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <unistd.h>

namespace kiln::test {
namespace {

class Export : public testing::Test {
protected:
  Export() { std::filesystem::create_directories(folder); }
  ~Export() override { forbid_compiling(false); }

  std::string contents() const {
    return (std::stringstream() << std::ifstream(path).rdbuf()).str();
  }
  auto loading(const std::string &bytes) const {
    return [=, this] {
      std::ofstream(path) << bytes;
      Attention::load(path);
    };
  }

  /// From here on, nothing may be compiled.
  Attention reloaded(const Attention &attention, const std::vector<ExampleCall> &calls) const {
    attention.export_to(path, calls);
    forbid_compiling();
    return Attention::load(path);
  }

  const std::string folder = list_cache().folder + "/" + std::to_string(getpid());
  const std::string path = folder + "/exported.kiln";
  const Attention causal{{.mask = masks::causal()}};
};

TEST_F(Export, ALoadedFileRunsForwardAndBackwardAndCompilesNothing) {
  const Table<int, 2> doc("doc");
  const Table<float, 1> slope("slope");
  Call example({.heads = 2, .kv_heads = 1, .q_len = 8});
  const Binding slopes = slope = example.memory.input(DType::f32, {2}, all(0.25));
  Attention({masks::documents(doc), scores::alibi(slope)})
      .export_to(path, {{example.arguments, Gradients(example, {slopes}).arguments}},
                 {device().target()});

  forbid_compiling();
  const Stats before = stats();
  const Attention loaded = Attention::load(path);
  Call call({.batch = 2, .heads = 2, .kv_heads = 1, .q_len = 70, .k_len = 150});
  const std::vector<Binding> bindings{
      slope = call.memory.input(DType::f32, {2}, all(0.25)),
      doc = call.memory.input(DType::i32, {2, 150}, [](auto &at) { return at[1] / 99; })};
  EXPECT_TRUE(call.is_right(loaded, bindings));
  call.poison_outputs();
  const Plan plan = loaded.plan(call.arguments, bindings);
  loaded.forward(plan, call.arguments, bindings);
  EXPECT_TRUE(call.holds_result_of(loaded.variant(), bindings));
  EXPECT_TRUE(Gradients(call, {bindings[0]}).are_right(loaded, bindings));
  EXPECT_EQ(stats().disk_hits, before.disk_hits);

  EXPECT_THAT([&] { loaded.forward(call.arguments, {bindings[0]}); },
              throws(ErrorKind::argument, "exported.kiln", "'doc' is not bound"));
  EXPECT_THAT([&] { Gradients(call).compute(loaded, bindings); },
              throws(ErrorKind::argument, "no kernel", "the gradient of 'slope'"));
}

TEST_F(Export, APackedBatchRunsForwardAndBackward) {
  ServingCall example({.q_lens = {200}});
  const Attention loaded = reloaded(causal, {{example.arguments, Gradients(example).arguments}});
  ServingCall call({.q_lens = {150, 0, 90}, .k_lens = {150, 7, 130}});
  EXPECT_TRUE(call.is_right(loaded));
  EXPECT_TRUE(Gradients(call).are_right(loaded));
  EXPECT_TRUE(serves(loaded, {.q_lens = {1, 2}, .k_lens = {70, 9}}));
  EXPECT_THAT([&] { serves(loaded, {.q_lens = {9}, .keys = Keys::lengths}); },
              throws(ErrorKind::argument, "q_offsets, k_lengths", "q_offsets, k_offsets"));
}

TEST_F(Export, PagesAndSplitsAreKept) {
  Batch batch{
      .q_lens = {1, 1}, .k_lens = {300, 40}, .queries = Queries::plain, .keys = Keys::paged};
  const Attention split(causal.variant(), {.splits = 3});
  ServingCall call(batch);
  split.forward(call.arguments);
  const std::vector<float> lse = call.memory.values(*call.arguments.lse);

  const Attention loaded = reloaded(split, {{call.arguments}});
  call.poison_outputs();
  EXPECT_TRUE(call.is_right(loaded));
  EXPECT_EQ(call.memory.values(*call.arguments.lse), lse);
  batch.q_lens = {70, 70};
  EXPECT_TRUE(serves(loaded, batch));
  batch.page_size = 3;
  EXPECT_THAT([&] { serves(loaded, batch); },
              throws(ErrorKind::argument, "no kernel", "pages of a multiple of 16"));
}

TEST_F(Export, BothKindsOfE4m3CallRun) {
  Batch cache{.q_lens = {2, 2},
              .k_lens = {200, 40},
              .queries = Queries::plain,
              .keys = Keys::lengths,
              .kv_dtype = DType::e4m3};
  Batch all = cache;
  all.dtype = DType::e4m3;
  const Attention loaded =
      reloaded(causal, {{ServingCall(cache).arguments}, {ServingCall(all).arguments}});
  cache.scaling = all.scaling = Scaling::per_block;
  EXPECT_TRUE(serves(loaded, cache));
  EXPECT_TRUE(serves(loaded, all));
  cache.keys = Keys::paged;
  EXPECT_THAT([&] { serves(loaded, cache); },
              throws(ErrorKind::argument, "e4m3 keys and values", "e4m3 inputs"));
}

TEST_F(Export, RefusesACallThatTheFileHasNoKernelFor) {
  Call call({});
  causal.export_to(path, {{call.arguments}, {call.arguments}});
  const Attention loaded = Attention::load(path);
  EXPECT_THAT([&] { loaded.forward(Call({.dim = 128}).arguments); },
              throws(ErrorKind::argument, "no kernel for this call (forward in bf16, dim 128",
                     "It has:\n  forward in bf16, dim 64"));
  EXPECT_THAT([&] { loaded.kernel(call.arguments).stages(); },
              throws(ErrorKind::argument, "only its PTX"));
  call.arguments.scale = -1;
  EXPECT_THAT([&] { loaded.forward(call.arguments); },
              throws(ErrorKind::argument, "no kernel", "a positive scale"));
}

TEST_F(Export, RefusesDamagedNewerAndForeignFiles) {
  causal.export_to(path, {{Call({}).arguments}});
  const std::string whole = contents();
  for (size_t at = 13; at < whole.size(); at += 1 + at / 4) {
    std::string flipped = whole;
    flipped[at] ^= 0x40;
    EXPECT_THAT(loading(flipped), throws(ErrorKind::argument, "is damaged")) << at;
    EXPECT_THAT(loading(whole.substr(0, at)), throws(ErrorKind::argument, "is damaged")) << at;
  }
  EXPECT_THAT(loading(whole + "\n"), throws(ErrorKind::argument, "is damaged"));
  EXPECT_THAT(loading("kiln export 3" + whole.substr(13)),
              throws(ErrorKind::argument, "has version 3", "update Kiln"));
  EXPECT_THAT(loading(""), throws(ErrorKind::argument, "not an exported file"));
  EXPECT_THAT([&] { Attention::load(folder); }, throws(ErrorKind::argument, "cannot read"));
}

TEST_F(Export, CallsAreNotRunAndLeaveNoFileIfOneFails) {
  Call call({});
  call.poison_outputs();
  export_calls(path, [&] { causal.forward(call.arguments); });
  EXPECT_FALSE(call.holds_result_of(causal.variant()));
  EXPECT_TRUE(call.is_right(Attention::load(path)));

  std::filesystem::remove(path);
  const auto exporting_with = [&](const Attention &other) {
    return [&, other] {
      export_calls(path, [&] {
        causal.forward(call.arguments);
        other.forward(call.arguments);
      });
    };
  };
  EXPECT_THAT(exporting_with(Attention()), throws(ErrorKind::argument, "different variants"));
  EXPECT_THAT(exporting_with(Attention(causal.variant())),
              throws(ErrorKind::argument, "two objects"));
  EXPECT_FALSE(std::filesystem::exists(path));
  call.poison_outputs();
  EXPECT_TRUE(call.is_right(causal));
}

TEST_F(Export, RefusesWhatItCannotWrite) {
  const Call call({});
  const std::vector<ExampleCall> calls{{call.arguments}};
  EXPECT_THAT([&] { causal.export_to(path, calls, {"sm90", "sm75"}); },
              throws(ErrorKind::argument, "'sm75'", "sm80, sm86, sm90, sm100"));
  EXPECT_THAT([&] { causal.export_to(path, {}); },
              throws(ErrorKind::argument, "nothing to export"));
  EXPECT_THAT([&] { causal.export_to(folder + "/no/such", calls); },
              throws(ErrorKind::argument, "cannot write"));
  EXPECT_THAT([&] { Attention({}, {.specialize = true}).export_to(path, calls); },
              throws(ErrorKind::argument, "specialize"));
}

} // namespace
} // namespace kiln::test
