// The device and the reference agree on every scalar operation. Each head takes one operation.

#include "harness.h"

#include <limits>
#include <numeric>

namespace kiln::test {
namespace {

template <class T>
T by_head(const Position &p, const std::vector<T> &choices) {
  T chosen = choices.front();
  for (size_t head = 1; head < choices.size(); ++head)
    chosen = select(p.h == head, choices[head], chosen);
  return chosen;
}

/// With all scores 0, a row's LSE counts its visible keys, so one wrong pair shows.
testing::AssertionResult sees_the_same_pairs(const Mask &mask, int64_t heads, int64_t length,
                                             const std::vector<Binding> &on_device,
                                             const std::vector<Binding> &on_host) {
  Call call({.heads = heads, .q_len = length, .dim = 16});
  call.memory.refill(call.arguments.q, [](const Dims &) { return 0; });
  Attention({.mask = mask}).forward(call.arguments, on_device);
  AttentionArguments host = call.arguments;
  for (Tensor *tensor : {&host.q, &host.k, &host.v, &host.out, &*host.lse})
    *tensor = call.memory.on_host(*tensor);
  const reference::Accuracy accuracy = reference::check({.mask = mask}, host, on_host);
  return testing::AssertionResult(accuracy.passed()) << accuracy.to_string();
}

/// A bit that depends on all 64.
Bool parity_hash(const Int &x) {
  return x * 0x2545F4914F6CDD1D + (x >> 32) * 0x1B03738712FAD5C9 < 0;
}

TEST(Scalars, IntegerOperationsAtTheirEdges) {
  constexpr int64_t most = std::numeric_limits<int64_t>::max(), word = int64_t{1} << 32;
  const std::vector<int64_t> edges{
      0,         1,    -1,    2,        -2,           7,        -7,        31,   32,
      63,        64,   65,    -64,      word / 2 - 1, word / 2, -word / 2, word, word + 5,
      -word - 3, most, -most, -most - 1};
  const Table<int64_t, 1> edge("edge");
  const Mask mask = [&](const Position &p) {
    const Int a = edge(p.q), b = edge(p.k);
    return parity_hash(by_head<Int>(
        p, {a + b, a - b, a * b, select(b == 0, 0, a / b), select(b == 0, 0, a % b), a << b, a >> b,
            min(a, b), max(-a, abs(b)), (a & b) + (a | ~b) * 3 + (a ^ b) * 5,
            Int(a < b) + 2 * Int(a == b), edge(clamp(a, 0, 21)) + b / 7 + b % -3}));
  };
  Buffer table(device(), DType::i64, {std::ssize(edges)});
  table.write(edges);
  EXPECT_TRUE(sees_the_same_pairs(mask, 12, std::ssize(edges), {edge = table},
                                  {edge = Tensor(edges.data(), {std::ssize(edges)})}));
}

/// A remainder takes a shorter way if its dividend is small enough. These straddle that limit.
TEST(Scalars, RemaindersOfSmallNumbers) {
  const Table<int32_t, 1> start("start");
  std::vector<int32_t> starts;
  for (int bit = 4; bit <= 31; ++bit)
    starts.push_back(static_cast<int32_t>((int64_t{1} << bit) - 1));
  const Mask mask = [&](const Position &p) {
    std::vector<Int> remainders;
    for (const auto &[divisor, bits] :
         {std::pair{3, 30}, {7, 29}, {15, 28}, {641, 22}, {65535, 16}})
      for (const int more : {0, 1})
        remainders.push_back(((start(p.q) - p.k) & ((int64_t{1} << (bits + more)) - 1)) % divisor);
    return parity_hash(by_head(p, remainders));
  };
  Buffer table(device(), DType::i32, {std::ssize(starts)});
  table.write(std::vector<int64_t>(starts.begin(), starts.end()));
  EXPECT_TRUE(sees_the_same_pairs(mask, 10, std::ssize(starts), {start = table},
                                  {start = Tensor(starts.data(), {std::ssize(starts)})}));
}

TEST(Scalars, FloatComparisonsAndCastsAtTheirEdges) {
  const std::vector<float> edges{0,     -0.0F, 0.9F,   -0.9F,    2.5F,      -7.5F, 3e9F,
                                 -3e9F, 1e30F, -1e30F, INFINITY, -INFINITY, NAN};
  const Table<float, 1> edge("edge");
  const Mask mask = [&](const Position &p) {
    const Float a = edge(p.q), b = edge(p.k);
    return by_head<Bool>(p, {a < b, a <= b, a == b, a != b, !(a > b), min(a, b) == b,
                             max(a, b) == a, parity_hash(Int(a) + p.k)});
  };
  Buffer table(device(), DType::f32, {std::ssize(edges)});
  table.write(edges);
  EXPECT_TRUE(sees_the_same_pairs(mask, 8, std::ssize(edges), {edge = table},
                                  {edge = Tensor(edges.data(), {std::ssize(edges)})}));
}

/// The reference rounds each step to f32, so a fused or approximated one shows.
TEST(Scalars, DecisionsAreExact) {
  const Mask mask = [](const Position &p) {
    const Float x = p.q, y = p.k;
    return by_head<Bool>(p, {pow(x - y, 2) + pow(x, 2) < 25, x * 0.1 - y * 0.1 == 0,
                             exp2(x - y) == 8, Int(log(x / 2 + 1) / log(Float(8)) * 6) == p.k,
                             log2(x) == y, log1p(1e-10 * y) > 0, exp(-x - 60) > 0,
                             fmod(x - y, 0.1) < 0.05, floor(x / 49 * 49) == y,
                             round_to_bf16(x * 37) > y * 37, sin(1e-8 * x) > 0, tanh(x / 4) < 1});
  };
  EXPECT_TRUE(sees_the_same_pairs(mask, 12, 48, {}, {}));
}

TEST(Scalars, DoublesTellApartWhatFloatsCannot) {
  std::vector<double> times(128);
  std::iota(times.begin(), times.end(), 1.7e9);
  const Table<double, 1> time("time");
  const Scalar<double> since("since");
  const Mask mask = [&](const Position &p) {
    return by_head<Bool>(
        p, {time(p.k) <= time(p.q), time(p.k) > since + p.q, Int(time(p.q) - 1700000003.5) == p.k});
  };
  Buffer table(device(), DType::f64, {128});
  table.write(std::vector<int64_t>(times.begin(), times.end()));
  EXPECT_TRUE(sees_the_same_pairs(mask, 3, 128, {time = table, since = 1.7e9 + 5},
                                  {time = Tensor(times.data(), {128}), since = 1.7e9 + 5}));
}

TEST(Scalars, FloatFunctions) {
  const Score score = [](const Float &s, const Position &p) {
    const Float size = abs(s) + 0.25;
    return by_head<Float>(p, {exp(s / 2), exp2(-size), log(size), pow(size, s / 2),
                              pow(-size, p.k % 3) / 4, sqrt(size), 3 * tanh(s), 4 * sigmoid(s),
                              2 * erf(s), sin(s + p.k), cos(s * p.q), clamp(s / size, -0.5, 0.75)});
  };
  EXPECT_TRUE(is_right(Attention({.score = score}),
                       {.heads = 12, .q_len = 40, .dim = 16, .dtype = DType::f16}));
}

} // namespace
} // namespace kiln::test
