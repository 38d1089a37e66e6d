// What tracing accepts, what it refuses, and the text that identifies a kernel.

#include "dsl/trace.h"
#include "test/helpers/evaluate.h"

#include <kiln/loops.h>

#include <optional>
#include <set>

namespace kiln::test {
namespace {

constexpr ErrorKind malformed = ErrorKind::trace;

TEST(Mask, MustReturnABool) {
  const auto make = [] { return Mask([](const Position &p) { return p.q - p.k; }); };
  EXPECT_THAT(make, throws(malformed, line(-1), "a mask must return a Bool", "an Int"));
}

TEST(Score, MustReturnANumber) {
  const auto make = [] { return Score([](const Float &s, const Position &) { return s > 0; }); };
  EXPECT_THAT(make, throws(malformed, line(-1), "must return a Float", "a Bool"));
}

Bool chain_of(int depth, Int x) {
  for (int i = 1; i < depth; ++i)
    x = x + 1;
  return x < 0;
}

TEST(Limits, BoundDepth) {
  EXPECT_NO_THROW(Mask([](const Position &p) { return chain_of(384, p.k); }));
  EXPECT_THAT([] { Mask([](const Position &p) { return chain_of(1'000'000, p.k); }); },
              throws(malformed, __FILE__, "384 operations deep"));
}

TEST(Limits, BoundSize) {
  const auto wide = [](const Position &p) {
    return any(40, [&](int i) { return any(40, [&](int j) { return p.k == i * j; }); });
  };
  EXPECT_THAT([&] { return Mask(wide); }, throws(malformed, line(0), "the limit is 4096"));
}

TEST(Limits, BoundUnrolling) {
  const auto unroll = [] { return sum(65, [](int i) { return Int(i); }); };
  EXPECT_THAT(unroll, throws(malformed, line(-1), "64", "65"));
}

TEST(Scopes, ForbidAssigningToAnOuterVariable) {
  Int outer = 0;
  const auto assign = [&](const Position &p) {
    outer = outer + p.k;
    return outer > 0;
  };
  EXPECT_THAT([&] { return Mask(assign); }, throws(malformed, line(-3), "outside the mask"));
}

TEST(Scopes, KeepTheirValues) {
  std::optional<Int> leaked;
  const Mask mask = [&](const Position &p) { return leaked.emplace(p.k) > 0; };
  EXPECT_THAT([&] { return *leaked + 1; }, throws(malformed, line(0), "another traced body"));
}

TEST(Parameters, NeedNames) {
  EXPECT_THAT([] { return Scalar<int>("a b"); }, throws(malformed, line(0), "'a b'"));
  EXPECT_THAT([] { return Scalar<int>(std::string(201, 'a')); }, throws(malformed, "up to 200"));
}

class Kernels : public testing::Test {
protected:
  /// A kernel that stores what `compute` makes of a 64x32 tile of the input.
  trace::Kernel record(const std::function<Tile(const Tile &)> &compute) const {
    return trace::record("test", [&] {
      work_loop({In.extent(0)}, 1,
                [&](const Int &i) { store(Out, i, 0, compute(load(In[i], {0, 64}, {0, 32}))); });
    });
  }

  auto recording(const std::function<Tile(const Tile &)> &compute) const {
    return [=, this] { record(compute); };
  }

  const Global In{"in", DType::f16, {dynamic, dynamic, 32}};
  const Global Out{"out", DType::f32, {dynamic, dynamic}};
  const Scalar<float> a{"a"};
  const Scalar<float> b{"b"};
};

TEST_F(Kernels, HaveOneTextForAnyOrderOfEvaluation) {
  const trace::Kernel left_first = record([&](const Tile &x) {
    const Tile left = x * a;
    const Tile right = x + b;
    return left - right;
  });
  const trace::Kernel right_first = record([&](const Tile &x) {
    const Tile unused = x / 3;
    const Tile right = x + b;
    const Tile left = x * a;
    return left - right;
  });
  EXPECT_EQ(left_first.text, right_first.text);
  EXPECT_THAT(left_first.text, testing::Not(testing::HasSubstr(".cpp")));
}

TEST_F(Kernels, HaveAnotherTextForAnyOtherMeaning) {
  const std::set<std::string> texts{record([](const Tile &x) { return x; }).text,
                                    record([](const Tile &x) { return x * 1; }).text,
                                    record([](const Tile &x) { return x * 1.0000001F; }).text,
                                    record([](const Tile &x) { return x * 0.0; }).text,
                                    record([](const Tile &x) { return x * -0.0; }).text,
                                    record([](const Tile &x) { return x / 1; }).text,
                                    record([](const Tile &x) { return 1 / x; }).text,
                                    record([](const Tile &x) { return cast(x, DType::bf16); }).text,
                                    record([&](const Tile &x) { return x * a; }).text};
  EXPECT_EQ(texts.size(), 9);
}

TEST_F(Kernels, ListTheParametersThatTheyUse) {
  std::vector<std::string> names;
  for (const trace::Parameter &parameter : record([&](const Tile &x) { return x * b; }).parameters)
    names.push_back(parameter.name);
  EXPECT_THAT(names, testing::ElementsAre("in", "b", "out"));
}

TEST_F(Kernels, SpecializeOnShapesAndScalars) {
  const trace::Kernel general = record([&](const Tile &x) { return x * a; });
  const Tensor in(nullptr, DType::f16, {2, 64, 32}), out(nullptr, DType::f32, {64, 32});
  const trace::Kernel special = trace::specialize(general, {In = in, Out = out, a = 2});
  EXPECT_NE(special.text, general.text);
  EXPECT_TRUE(trace::is_specialized_for(special, {In = in, Out = out, a = 2.0}));
  EXPECT_FALSE(trace::is_specialized_for(special, {In = in, Out = out, a = 3}));
  EXPECT_FALSE(trace::is_specialized_for(special, {In = in.sliced(0, 0, 1), Out = out, a = 2}));
  EXPECT_THAT([&] { trace::bound_scalar(special.parameters[1], {a = 3}); },
              throws(ErrorKind::argument, "specialized for 2"));
}

TEST_F(Kernels, CheckTileShapesAndDtypes) {
  EXPECT_THAT(recording([](const Tile &x) { return dot(x, x); }),
              throws(malformed, line(0), "64x32 f16 by 64x32 f16"));
  EXPECT_THAT(recording([](const Tile &x) { return dot(x * 2, transpose(x)); }),
              throws(malformed, "64x32 f32", "cast"));
  EXPECT_THAT(recording([](const Tile &x) { return dot(x, transpose(x), x); }),
              throws(malformed, "64x64 f32"));
  EXPECT_THAT(recording([](const Tile &x) { return x + transpose(x); }),
              throws(malformed, "64x32", "32x64"));
  EXPECT_THAT(recording([](const Tile &) { return zeros(0, 8); }), throws(malformed, "not 0"));
  EXPECT_THAT(recording([](const Tile &x) { return cast(x, DType::i64); }),
              throws(malformed, "not i64"));
  EXPECT_THAT(recording([](const Tile &x) { return OnlineSoftmax(64).step(x).weights; }),
              throws(malformed, "f32 scores"));
  EXPECT_THAT(recording([&](const Tile &) { return load(In, {0, 8}, {0, 8}); }),
              throws(malformed, "3 of 'in'"));
}

TEST_F(Kernels, CheckLoops) {
  const auto looping = [&](const std::function<Tile(const Columns &, const Tile &)> &body) {
    return recording([=](const Tile &x) { return loop(tiles(100, 32), x, body); });
  };
  EXPECT_THAT(looping([](const Columns &, const Tile &x) { return x * 2; }),
              throws(malformed, "starts as 64x32 f16", "returns 64x32 f32"));
  EXPECT_THAT(
      looping([](const Columns &columns, const Tile &) { return columns.mask(zeros(64, 16), 0); }),
      throws(malformed, "64x32 f32", "64x16 f32"));
  EXPECT_THAT(recording([](Tile outer) {
                return loop(tiles(100, 32), outer * 1,
                            [&](const Columns &, const Tile &x) { return outer = outer + x; });
              }),
              throws(malformed, "outside the loop"));
}

TEST_F(Kernels, CheckWhereOperationsAre) {
  EXPECT_THAT([] { zeros(8, 8); }, throws(malformed, "body of a Kernel"));
  EXPECT_THAT(recording([](const Tile &x) { return map([&](const Float &) { return x * 2; }, x); }),
              throws(malformed, "only scalar operations"));
  EXPECT_THAT(recording([](const Tile &x) {
                work_loop({1}, 1, [](const Int &) {});
                return x;
              }),
              throws(malformed, "directly in the body"));
  EXPECT_THAT([] { trace::record("idle", [] {}); }, throws(malformed, "stores nothing"));
}

} // namespace
} // namespace kiln::test
