// An index outside its table, or a division by zero, is an error if a visible pair depends on it,
// and otherwise is not.

#include "random_variant.h"
#include "serving_call.h"

#include <kiln/stats.h>

#include <filesystem>

namespace kiln::test {
namespace {

class StrayReads : public testing::Test {
protected:
  auto forward(const Variant &variant, const std::vector<Binding> &bindings) {
    return [=, this] { Attention(variant).forward(call.arguments, bindings); };
  }
  Tensor floats(const Dims &shape) {
    return call.memory.input(DType::f32, shape, call.memory.normal());
  }
  Tensor zeros(const Dims &shape) { return call.memory.input(DType::i32, shape, all(0)); }

  /// Whether the call is right, and the host could tell that no kernel need check it.
  testing::AssertionResult is_cleared_on_the_host(const Variant &variant,
                                                  const std::vector<Binding> &bindings) {
    const Attention attention(variant);
    if (const auto right = call.is_right(attention, bindings); !right)
      return right;
    const uint64_t before = stats().memory_hits;
    attention.forward(call.arguments, bindings);
    return testing::AssertionResult(stats().memory_hits == before + 1) << "a check was launched";
  }

  Call call{{.batch = 2, .heads = 2, .q_len = 200}};
  Table<int32_t, 1> ids{"ids"};
  Table<float, 1> bias{"bias"};
};

TEST_F(StrayReads, WhatShapesProveIsThrownByTheCallAtTheReadsLine) {
  const std::string where = line(1);
  const Mask same = [&](Position p) { return ids(p.q) == ids(p.k); };
  EXPECT_THAT(forward({same}, {ids = zeros({16})}),
              throws(argument, where, "'ids' has extent 16", "index 199"));
  EXPECT_THAT(forward({same}, {ids = zeros({0})}), throws(argument, "extent 0"));
  EXPECT_TRUE(is_cleared_on_the_host({same}, {ids = zeros({200})}));
  EXPECT_TRUE(is_cleared_on_the_host({same}, {ids = zeros({1})}));

  const Score by_head = [&](Float s, Position p) { return s + bias(2 * p.b + p.h); };
  EXPECT_THAT(forward({.score = by_head}, {bias = floats({3})}),
              throws(argument, "index 3", "b = 1, h = 1"));
}

TEST_F(StrayReads, ReadsOfHiddenPairsAreFree) {
  const Scalar<int> end("end");
  const Variant by_key{[&](Position p) { return p.k < end; },
                       [&](Float s, Position p) { return s + bias(p.k); }};
  EXPECT_TRUE(is_cleared_on_the_host(by_key, {end = 101, bias = floats({101})}));
  EXPECT_THAT(forward(by_key, {end = 102, bias = floats({101})}), throws(argument, "index 101"));

  const Variant by_distance{masks::sliding_window(end),
                            [&](Float s, Position p) { return s + bias(p.q - p.k); }};
  EXPECT_TRUE(is_cleared_on_the_host(by_distance, {end = 37, bias = floats({37})}));
  EXPECT_THAT(forward(by_distance, {end = 38, bias = floats({37})}), throws(argument, "index 37"));

  const Score chosen = [&](Float s, Position p) { return select(p.k < 50, s + bias(p.k), s); };
  EXPECT_TRUE(is_cleared_on_the_host({.score = chosen}, {bias = floats({50})}));
  const Mask either = [&](Position p) { return p.k < 150 || ids(p.k - 150) == 0; };
  EXPECT_TRUE(is_cleared_on_the_host({either}, {ids = zeros({50})}));
}

TEST_F(StrayReads, BucketsOfAFloatFunctionAreBoundedOnTheHost) {
  const Score bucketed = [&](Float s, Position p) {
    const Int distance = abs(p.q - p.k);
    return s +
           bias(select(distance < 8, distance, min(8 + Int(log(Float(distance) / 7.9F) * 2), 15)));
  };
  EXPECT_TRUE(is_cleared_on_the_host({.score = bucketed}, {bias = floats({16})}));
}

TEST_F(StrayReads, AGatheredIndexIsRecordedByTheDevice) {
  const std::string where = line(1);
  const Score gathers = [&](Float s, Position p) { return s + bias(ids(p.q - p.k + 199)); };
  const Variant variant{masks::causal(), gathers};
  const auto with_id = [&](int64_t place, int64_t id) {
    const auto value = [=](const Dims &i) { return i[0] == place ? id : i[0] % 5; };
    return std::vector<Binding>{ids = call.memory.input(DType::i32, {399}, value),
                                bias = floats({5})};
  };
  EXPECT_TRUE(call.is_right(Attention(variant), with_id(198, 5))); // Only hidden pairs read it.
  EXPECT_THAT(forward(variant, with_id(398, 5)),
              records(where, "'bias' has extent 5", "index 5", "q = 199, k = 0"));
  EXPECT_THAT(forward(variant, with_id(199, -7)), records("index -7"));

  const std::string path = std::filesystem::path(std::getenv("KILN_CACHE_DIR")) / "gathers.kiln";
  Attention(variant).export_to(path, {{call.arguments}});
  const Attention loaded = Attention::load(path);
  EXPECT_THAT([&] { loaded.forward(call.arguments, with_id(398, 5)); }, records("index 5"));
}

TEST_F(StrayReads, LengthsOnTheDeviceDecideWhatIsRead) {
  const Attention attention({.score = [&](Float s, Position p) { return s + bias(p.k); }});
  for (const int64_t queries : {2, 70}) {
    ServingCall packed({.q_lens = {queries, queries}, .k_lens = {90, 140}});
    const auto table = [&](int64_t size) {
      return std::vector<Binding>{bias = packed.memory.input(DType::f32, {size}, all(1))};
    };
    EXPECT_TRUE(packed.is_right(attention, table(140)));
    EXPECT_THAT([&] { attention.forward(packed.arguments, table(139)); },
                records("index 139", "b = 1"));
  }
}

TEST_F(StrayReads, AnIndexThatFollowsTheScoreMustBeClamped) {
  const Score loose = [&](Float s, Position) { return s + bias(Int(s)); };
  EXPECT_THAT(forward({.score = loose}, {bias = floats({4})}),
              throws(argument, "depends on the score"));
  const Score clamped = [&](Float s, Position) { return s + bias(clamp(Int(s), 0, 3)); };
  EXPECT_TRUE(is_cleared_on_the_host({.score = clamped},
                                     {bias = call.memory.input(DType::f32, {4}, all(1))}));
}

TEST_F(StrayReads, ADivisorThatTheHostKnowsCostsNoKernel) {
  const Scalar<int> size("size");
  const std::string where = line(1);
  const Mask blocks = [&](Position p) { return p.q / size == p.k / size; };
  EXPECT_THAT(forward({blocks}, {size = 0}), throws(argument, where, "divided by zero"));
  EXPECT_TRUE(is_cleared_on_the_host({blocks}, {size = -50}));

  const Score by_distance = [](Float s, Position p) { return s + 7 % (p.q - p.k - 37); };
  EXPECT_THAT(forward({.score = by_distance}, {}), throws(argument, "divided by zero"));
  EXPECT_TRUE(is_cleared_on_the_host({masks::sliding_window(37), by_distance}, {}));
}

TEST_F(StrayReads, ADivisorFromATableIsCheckedByTheDevice) {
  const std::string where = line(1);
  const Mask strided = [&](Position p) { return p.k > 150 || p.k % ids(p.k) == 0; };
  const auto with_zero = [&](int64_t place) {
    const auto value = [=](const Dims &i) { return i[0] == place ? 0 : 3; };
    return std::vector<Binding>{ids = call.memory.input(DType::i32, {200}, value)};
  };
  EXPECT_TRUE(call.is_right(Attention({strided}), with_zero(151)));
  EXPECT_THAT(forward({strided}, with_zero(150)), records(where, "divided by zero", "k = 150"));
  EXPECT_THAT(
      [&] {
        reference::check_indices({strided}, call.on_host(), call.memory.on_host(with_zero(150)));
      },
      throws(argument, where, "divided by zero", "k = 150"));
}

TEST_F(StrayReads, ADivisorThatFollowsTheScoreMustAvoidZero) {
  const Score loose = [](Float s, Position) { return s + 3 / Int(s); };
  EXPECT_THAT(forward({.score = loose}, {}), throws(argument, "divisor depends on the score"));
  const Score guarded = [](Float s, Position) {
    const Int n = Int(s);
    return s + 0 / select(n == 0, 1, n) + 0 % select(n != 0, n, -1) + 0 / max(n, 1);
  };
  EXPECT_TRUE(is_cleared_on_the_host({.score = guarded}, {}));
}

class RandomStrayReads : public testing::TestWithParam<int> {};

TEST_P(RandomStrayReads, AreFoundExactlyWhenTheReferenceFindsThem) {
  const Parameters parameters{.clamps = false};
  Dice dice(GetParam());
  const int seed = 4 * GetParam() + 1;
  const Variant variant{[&](Position p) {
    return Generator(seed, p, parameters).condition(1) && p.k < p.q + parameters.x &&
           parameters.runs(p.b, p.k) != 7;
  }};
  const Attention attention(variant);
  const auto fails = [](const auto &work) {
    try {
      work();
    } catch (const Error &error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("is read there at index"));
      return true;
    }
    return false;
  };
  Call call({.batch = 2, .q_len = 70, .k_len = 150, .dim = 16});
  for (int draw = 0; draw < 6; ++draw) {
    const std::vector<Binding> bindings = parameters.draw(call.memory, dice, dice.between(60, 260));
    EXPECT_EQ(fails([&] {
                attention.forward(call.arguments, bindings);
                check();
              }),
              fails([&] {
                reference::check_indices(variant, call.on_host(), call.memory.on_host(bindings));
              }));
  }
}

INSTANTIATE_TEST_SUITE_P(Random, RandomStrayReads, seeds(6));

} // namespace
} // namespace kiln::test
