// Calls through the C API.

#include "test/e2e/gradients.h"
#include "test/e2e/serving_call.h"
#include "test/helpers/c_call.h"

#include <kiln/saved_variant.h>

#include <future>

namespace kiln::test {
namespace {

class CApi : public testing::Test {
protected:
  CApi() {
    const kiln_options options{.size = sizeof options, .deterministic = 1};
    EXPECT_EQ(kiln_variant_parse(to_text(variant).c_str(), &c_variant), KILN_OK);
    EXPECT_EQ(kiln_attention_create(c_variant, &options, &attention), KILN_OK);
  }
  ~CApi() override {
    kiln_attention_destroy(attention);
    kiln_variant_destroy(c_variant);
  }

  const Table<int, 2> doc{"doc"};
  const Table<float, 1> slope{"slope"};
  const Scalar<int> window{"window"};
  const Scalar<float> cap{"cap"};
  const Variant variant{masks::documents(doc) && masks::sliding_window(window),
                        chain(scores::alibi(slope), scores::soft_cap(cap))};
  Call call{{.heads = 2, .kv_heads = 1, .q_len = 70, .layout = Layout::padded}};
  const std::vector<Binding> bindings{
      slope = call.memory.input(DType::f32, {2}, all(0.125)), window = 30, cap = 7.5,
      doc = call.memory.input(DType::i32, {1, 70}, [](auto &at) { return at[1] / 40; })};
  kiln_variant *c_variant = nullptr;
  kiln_attention *attention = nullptr;
};

TEST_F(CApi, RunsForwardAndBackwardWithEveryOption) {
  call.add_sinks();
  call.arguments.scale = 0.2F;
  call.arguments.dropout = {0.25F, 99};
  Gradients gradients(call, {bindings[0]});
  gradients.add_dlse();
  CCall c(attention, call.arguments, bindings);
  c.add(gradients.arguments);
  ASSERT_OK(kiln_forward(&c));
  EXPECT_TRUE(call.holds_result_of(variant, bindings));

  ASSERT_OK(kiln_workspace_bytes(&c, &c.workspace_bytes));
  const Buffer workspace(device(), DType::boolean, {static_cast<int64_t>(c.workspace_bytes--)});
  c.workspace = workspace.tensor().data();
  EXPECT_FAILS(kiln_backward(&c), ARGUMENT, "the workspace has");
  ++c.workspace_bytes;
  ASSERT_OK(kiln_backward(&c));
  EXPECT_TRUE(gradients.are_accurate(variant, bindings));

  // C++ finds the same kernels compiled.
  kiln_counters before{.size = sizeof before}, after = before;
  ASSERT_OK(kiln_stats(&before));
  const std::vector<float> from_c = gradients.values();
  gradients.compute(Attention(variant, {.deterministic = true}), bindings);
  EXPECT_EQ(gradients.values(), from_c);
  ASSERT_OK(kiln_stats(&after));
  EXPECT_EQ(after.compiles + after.disk_hits, before.compiles + before.disk_hits);
  EXPECT_GT(after.memory_hits, before.memory_hits);
}

TEST_F(CApi, KeepsAPlanAndHonoursAByteOffset) {
  CCall c(attention, call.arguments, bindings);
  kiln_tensor shifted = *c.q;
  shifted.data = static_cast<char *>(shifted.data) - 32;
  shifted.byte_offset = 32;
  c.q = &shifted;
  kiln_plan *plan = nullptr;
  ASSERT_OK(kiln_plan_create(&c, &plan));
  c.plan = plan;
  ASSERT_OK(kiln_forward(&c));
  EXPECT_TRUE(call.holds_result_of(variant, bindings));
  c.k->shape[2] = c.v->shape[2] = 60;
  EXPECT_FAILS(kiln_forward(&c), ARGUMENT, "the plan was made");
  ASSERT_OK(kiln_plan_destroy(plan));
  EXPECT_FAILS(kiln_forward(&c), ARGUMENT, "'plan' has been destroyed");
}

TEST_F(CApi, ListsParametersAndChecksIndices) {
  const kiln_parameter *parameters = nullptr;
  size_t count = 0;
  ASSERT_OK(kiln_variant_parameters(c_variant, &parameters, &count));
  ASSERT_EQ(count, 4);
  EXPECT_STREQ(parameters[0].name, "doc");
  EXPECT_EQ(parameters[0].dtype, KILN_I32);
  EXPECT_EQ(parameters[0].rank, 2);

  CCall c(attention, call.arguments, call.memory.on_host(bindings));
  ASSERT_OK(kiln_check_indices(&c, 0));
  c.bindings[3].tensor->shape[1] = 50;
  EXPECT_FAILS(kiln_check_indices(&c, 0), ARGUMENT, "table 'doc' has extent 50");
}

TEST_F(CApi, GivesTheDropoutPattern) {
  bool keep[2][3][5][4];
  CCall c(attention, call.arguments);
  const Tensor tensor(&keep, DType::boolean, {2, 3, 5, 4});
  ASSERT_OK(kiln_dropout_pattern(0.5F, 7, c.convert(tensor.transposed(2, 3))));
  for (int i = 0; i < 120; ++i) {
    const int b = i / 60, h = i / 20 % 3, k = i / 4 % 5, q = i % 4;
    EXPECT_EQ(keep[b][h][k][q], (Dropout{0.5F, 7}.keeps(b, h, q, k)));
  }
  EXPECT_FAILS(kiln_dropout_pattern(1, 7, c.convert(tensor)), ARGUMENT, "probability");
  EXPECT_FAILS(kiln_dropout_pattern(0.5F, 7, c.q), ARGUMENT, "must be bool");
}

TEST_F(CApi, RefusesNullStaleAndMalformedArguments) {
  const CCall good(attention, call.arguments, bindings);
  const auto with = [&](const auto &change) {
    kiln_call c = good;
    kiln_tensor q = *c.q;
    c.q = &q;
    change(c, q);
    return kiln_forward(&c);
  };
#define REFUSES(change, why) EXPECT_FAILS(with([&](auto &c, auto &q) { change; }), ARGUMENT, why)
  REFUSES(c.size = 0, "has the size 0");
  REFUSES(c.attention = nullptr, "'attention' is null");
  REFUSES(c.attention = reinterpret_cast<kiln_attention *>(c_variant), "not a handle of that kind");
  REFUSES(c.k = nullptr, "'k' is null");
  REFUSES(c.bindings = nullptr, "'bindings' is null");
  REFUSES(c.binding_count = 1, "is not bound");
  REFUSES(q.data = nullptr, "null address");
  REFUSES(q.shape = nullptr, "shape of 'q' is null");
  REFUSES(q.ndim = -1, "-1 dimensions");
  REFUSES(q.dtype.bits = 64, "DLPack dtype");
  REFUSES(q.device.device_type = 10, "DLPack device type 10");
  REFUSES((q.device.device_type = KILN_DL_CUDA, q.data = &c), "the driver has no memory");
  EXPECT_FAILS(kiln_forward(nullptr), ARGUMENT, "'call' is null");
  EXPECT_FAILS(kiln_backward(&good), ARGUMENT, "'dout' is null");
  EXPECT_FAILS(kiln_attention_create(nullptr, nullptr, nullptr), ARGUMENT, "'result' is null");
  const kiln_options options{.size = sizeof options, .schedule = "speed=11"};
  EXPECT_FAILS(kiln_attention_create(nullptr, &options, &attention), SCHEDULE, "speed");

  ASSERT_OK(kiln_attention_destroy(attention));
  EXPECT_FAILS(kiln_forward(&good), ARGUMENT, "has been destroyed");
  EXPECT_FAILS(kiln_attention_destroy(attention), ARGUMENT, "has been destroyed");
  EXPECT_EQ(std::async(std::launch::async, [] { return std::string(kiln_last_error()); }).get(),
            "");
}

TEST_F(CApi, AcceptsStructsOfTheirFirstSizes) {
  const kiln_options options{.size = offsetof(kiln_options, splits), .splits = -1};
  kiln_attention *made = nullptr;
  ASSERT_OK(kiln_attention_create(nullptr, &options, &made));
  ASSERT_OK(kiln_attention_destroy(made));

  CCall c(attention, call.arguments, bindings);
  c.page_table = c.q;
  EXPECT_FAILS(kiln_forward(&c), ARGUMENT, "'page_table' needs");
  c.size = offsetof(kiln_call, k_offsets);
  EXPECT_FAILS(kiln_forward(&c), ARGUMENT, "has the size");
  c.size = offsetof(kiln_call, q_offsets);
  ASSERT_OK(kiln_forward(&c));
  EXPECT_TRUE(call.holds_result_of(variant, bindings));
}

// test/python runs each of the other serving calls, through this API.
TEST_F(CApi, ServesSplitPagesOfE4m3) {
  const kiln_options options{.size = sizeof options, .splits = 3};
  kiln_attention *made = nullptr;
  ASSERT_OK(kiln_attention_create(nullptr, &options, &made));
  ServingCall paged({.q_lens = {1, 2},
                     .k_lens = {300, 40},
                     .keys = Keys::paged,
                     .kv_dtype = DType::e4m3,
                     .scaling = Scaling::per_block});
  const CCall c(made, paged.arguments);
  ASSERT_OK(kiln_forward(&c));
  EXPECT_TRUE(paged.holds_result_of({}));
  ASSERT_OK(kiln_attention_destroy(made));
}

TEST_F(CApi, RefusesMalformedServingCalls) {
  CCall c(attention, call.arguments, bindings);
  const kiln_append_call append{.size = sizeof append, .new_k = c.k, .k = c.k, .cos = c.lse};
  EXPECT_FAILS(kiln_append(&append), ARGUMENT, "'sin' is null");
  const kiln_rotate_call rotate{.size = sizeof rotate, .q = c.q};
  EXPECT_FAILS(kiln_rotate_queries(&rotate), ARGUMENT, "'out' is null");
  const kiln_merge_call merge{};
  EXPECT_FAILS(kiln_merge(&merge), ARGUMENT, "has the size 0");
  EXPECT_FAILS(kiln_merge_backward(nullptr), ARGUMENT, "'call' is null");
  EXPECT_FAILS(kiln_quantize(nullptr), ARGUMENT, "'call' is null");

  kiln_cascade *cascade = nullptr;
  ASSERT_OK(kiln_cascade_create(c_variant, nullptr, &cascade));
  const kiln_prefix prefix{.size = sizeof prefix, .k = c.k, .v = c.v};
  EXPECT_FAILS(kiln_cascade_forward(cascade, &prefix, &c), ARGUMENT, "set them to null");
  c.attention = nullptr;
  EXPECT_FAILS(kiln_cascade_forward(cascade, nullptr, &c), ARGUMENT, "'prefix' is null");
  ASSERT_OK(kiln_cascade_destroy(cascade));
  EXPECT_FAILS(kiln_cascade_forward(cascade, &prefix, &c), ARGUMENT, "has been destroyed");

  c.k_lengths = c.convert(Tensor(nullptr, DType::i32, {1}));
  EXPECT_FAILS(kiln_check_sequences(&c), ARGUMENT, "'k_lengths' has a null address");
}

TEST_F(CApi, AcceptsALargerStructWhoseNewFieldsAreZero) {
  struct {
    kiln_options options{.size = sizeof(kiln_options) + sizeof(int64_t)};
    int64_t later = 1;
  } larger;
  kiln_attention *made = nullptr;
  EXPECT_FAILS(kiln_attention_create(nullptr, &larger.options, &made), ARGUMENT, "update Kiln");
  larger.later = 0;
  ASSERT_OK(kiln_attention_create(nullptr, &larger.options, &made));

  CCall c(made, Call({.dim = 40, .v_dim = 8}).arguments);
  const kiln_call *example = &c;
  kiln_forbid_compiling(1);
  EXPECT_FAILS(kiln_export(&example, 1, "sm90", "/no/such"), COMPILE, "forbids");
  kiln_forbid_compiling(0);
  ASSERT_OK(kiln_attention_destroy(made));
}

} // namespace
} // namespace kiln::test
