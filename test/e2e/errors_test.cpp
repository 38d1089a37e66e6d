// Each bad call gets an error that names its cause, and writes nothing.

#include "harness.h"

#include <kiln/gemm.h>

namespace kiln::test {
namespace {

class Errors : public testing::Test {
protected:
  /// A call whose arguments `change` has spoiled.
  auto calling_with(const std::function<void(AttentionArguments &)> &change) {
    AttentionArguments arguments = call.arguments;
    change(arguments);
    return [=] { Attention().forward(arguments); };
  }

  auto calling(const Mask &mask, const std::vector<Binding> &bindings) {
    return [=, this] { Attention({.mask = mask}).forward(call.arguments, bindings); };
  }

  void TearDown() override {
    EXPECT_THAT(call.out(), testing::Each(untouched));
    EXPECT_TRUE(call.is_right(Attention())) << "a good call after the bad ones";
  }

  Call call{{.heads = 4, .q_len = 10, .k_len = 12}};
  float untouched = call.out().front();
};

Tensor as(DType dtype, const Tensor &tensor) { return {tensor.data(), dtype, tensor.shape()}; }

TEST_F(Errors, MismatchedShapes) {
  EXPECT_THAT(calling_with([](auto &x) { x.q = Tensor(x.q.data(), DType::bf16, {4, 10, 64}); }),
              throws(argument, "'q'", "[batch, heads, q_len, dim]", "[4, 10, 64]"));
  EXPECT_THAT(calling_with([](auto &x) { x.k = x.k.sliced(3, 0, 32); }),
              throws(argument, "'k'", "[1, 4, 12, 64]", "[1, 4, 12, 32]"));
  EXPECT_THAT(calling_with([](auto &x) { x.v = x.v.sliced(2, 0, 11); }),
              throws(argument, "'v'", "[1, 4, 11, 64]"));
  EXPECT_THAT(calling_with([](auto &x) { x.out = x.out.transposed(1, 2); }),
              throws(argument, "'out'", "[1, 10, 4, 64]"));
  EXPECT_THAT(calling_with([](auto &x) { x.out = {}; }), throws(argument, "'out'"));
  EXPECT_THAT(calling_with([](auto &x) { x.lse = x.lse->sliced(2, 0, 9); }),
              throws(argument, "'lse'", "[1, 4, 9]"));
  EXPECT_THAT(calling_with([](auto &x) { x.k = x.v = x.k.sliced(1, 0, 3); }),
              throws(argument, "3 heads", "divide the 4"));
  EXPECT_THAT(calling_with([](auto &x) { x.q = x.k = x.v = x.out = x.q.sliced(3, 0, 20); }),
              throws(argument, "multiple of 8", "20"));
}

TEST_F(Errors, MismatchedDtypes) {
  EXPECT_THAT(calling_with([](auto &x) { x.q = as(DType::f64, x.q); }),
              throws(argument, "'q'", "f16, bf16 or f32", "f64"));
  EXPECT_THAT(calling_with([](auto &x) { x.v = as(DType::f16, x.v); }),
              throws(argument, "'v'", "bf16", "it is f16"));
  EXPECT_THAT(calling_with([](auto &x) { x.lse = as(DType::bf16, *x.lse); }),
              throws(argument, "'lse'", "f32"));
}

TEST_F(Errors, MemoryThatKernelsCannotUse) {
  EXPECT_THAT(calling_with([](auto &x) {
                x.k = Tensor(x.k.data(), DType::bf16, x.k.shape(), {0, 768, 1, 12});
              }),
              throws(argument, "'k'", "stride 1", "copy"));
  EXPECT_THAT(calling_with([](auto &x) {
                x.q = Tensor(x.q.sliced(3, 1, 1).data(), DType::bf16, x.q.shape());
              }),
              throws(argument, "'q'", "16 bytes"));
  EXPECT_THAT(calling_with([](auto &x) { x.v = Tensor(nullptr, DType::bf16, x.v.shape()); }),
              throws(argument, "'v'", "null"));
  EXPECT_THAT(calling_with([](auto &x) { x.out = x.q; }),
              throws(argument, "'out'", "overlaps 'q'"));
}

TEST_F(Errors, AScaleThatIsNotFinite) {
  EXPECT_THAT(calling_with([](auto &x) { x.scale = NAN; }), throws(argument, "scale", "nan"));
}

TEST_F(Errors, MoreWorkThanOneLaunchTakes) {
  EXPECT_THAT(calling_with([](auto &x) {
                x.q = x.k = x.v = x.out = Tensor(nullptr, DType::bf16, {1 << 20, 1 << 11, 1, 64});
                x.lse.reset();
              }),
              throws(argument, "2147483648", "split"));
}

TEST_F(Errors, BadScalars) {
  const std::string declaration = line(1);
  const Scalar<int> window("window");
  const Mask mask = masks::sliding_window(window);
  EXPECT_THAT(calling(mask, {}), throws(argument, declaration, "'window' is not bound"));
  EXPECT_THAT(calling(mask, {window = 2.5}), throws(argument, declaration, "2.5"));
  EXPECT_THAT(calling(mask, {window = 5'000'000'000}),
              throws(argument, declaration, "5000000000", "int64_t"));
}

TEST_F(Errors, BadTables) {
  const std::string declaration = line(1);
  const Table<int, 2> doc("doc");
  const auto binding = [&](DType dtype, const Dims &shape) {
    return calling(masks::documents(doc),
                   {doc = call.memory.input(dtype, shape, call.memory.coin(0.5))});
  };
  EXPECT_THAT(calling(masks::documents(doc), {}),
              throws(argument, declaration, "'doc' is not bound"));
  EXPECT_THAT(binding(DType::i32, {12}), throws(argument, declaration, "rank 2", "[12]"));
  EXPECT_THAT(binding(DType::i64, {1, 12}), throws(argument, declaration, "i32", "i64"));
}

TEST_F(Errors, ATableOnAnotherDevice) {
  REQUIRE_GPU("the emulator is the only device here");
  const std::string declaration = line(1);
  const Table<int, 2> doc("doc");
  const std::array<int, 12> ids{};
  EXPECT_THAT(calling(masks::documents(doc), {doc = Tensor(ids.data(), {1, 12})}),
              throws(argument, declaration, "host memory"));
}

TEST_F(Errors, AReferenceForGpuMemory) {
  REQUIRE_GPU("the emulator's memory is the host's");
  EXPECT_THAT([&] { reference::check(Variant(), call.arguments); },
              throws(argument, "host memory"));
}

TEST_F(Errors, AParameterNamedLikeATensor) {
  const std::string declaration = line(1);
  const Scalar<int> k("k");
  EXPECT_THAT(calling(masks::sliding_window(k), {k = 3}),
              throws(ErrorKind::trace, declaration, "'k'", "rename"));
}

TEST_F(Errors, NoGpu) {
  REQUIRE_EMULATOR("this machine has a GPU");
  EXPECT_THAT([] { Device::cuda(); }, throws(ErrorKind::device, ""));
}

TEST_F(Errors, MismatchedGemmOperands) {
  const Tensor a(nullptr, DType::f16, {3, 8}), b(nullptr, DType::f16, {8, 16}),
      out(nullptr, DType::f16, {3, 16});
  EXPECT_THAT([&] { Gemm().run({a, b, out}); }, throws(argument, "'b'", "[n, k]", "[8, 16]"));
}

} // namespace
} // namespace kiln::test
