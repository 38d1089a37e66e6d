#pragma once

// Random masks and score functions, which a seed determines.

#include "harness.h"
#include "test/helpers/dice.h"

namespace kiln::test {

struct Parameters {
  Scalar<int> x{"x"};
  Scalar<int64_t> y{"y"};
  Scalar<int> last_run{"last_run"};
  Table<int32_t, 2> run_table{"runs"};
  Table<int64_t, 1> noise_table{"noise"};
  Table<bool, 2> flag_table{"flags"};
  /// The tables are too short for some reads, which stray unless they clamp.
  bool clamps = true;

  Int within(const Int &index, const Int &last) const {
    return clamps ? clamp(index, 0, last) : index;
  }
  Int runs(const Int &i, const Int &j) const {
    return run_table(within(i, 1), within(j, last_run));
  }
  Int noise(const Int &i) const { return noise_table(within(i, 24)); }
  Bool flags(const Int &i, const Int &j) const { return flag_table(within(i, 4), within(j, 6)); }

  /// Random values.
  std::vector<Binding> draw(Memory &memory, Dice &dice, int64_t keys) const {
    const int run = dice.between(20, 150);
    const auto run_of = [=](const Dims &i) { return (i[1] / run * 130 + i[0] * 60) % 520 - 20; };
    const int64_t run_count = std::max<int64_t>(keys - 50, 1);
    return {x = dice.between(-100, 200),
            y = dice.between(-3, 3),
            last_run = run_count - 1,
            run_table = memory.input(DType::i32, {2, run_count}, run_of),
            noise_table = memory.input(DType::i64, {25}, memory.uniform(-100, 500)),
            flag_table = memory.input(DType::boolean, {5, 7}, memory.coin(0.4))};
  }
};

/// Draws operands in statements of their own, so that a seed means one mask under every compiler.
class Generator {
public:
  Generator(int seed, const Position &position, const Parameters &parameters)
      : random_(seed), p_(position), parameters_(parameters), affine_(seed % 4 == 0) {}

  Bool condition(int depth) {
    if (depth == 0)
      return comparison();
    const Bool a = condition(depth - 1);
    const Bool b = condition(below(depth));
    switch (below(6)) {
    case 0:
      return !a || b;
    case 1:
      return a ^ b;
    case 2:
      return a || b;
    default:
      return a && b;
    }
  }

  /// An integer that depends on both positions.
  Int mixture() {
    const Int a = integer(p_.q, below(2));
    const Int b = integer(p_.k, below(2));
    const std::array mixtures{a - b,     a + b,      a * b,
                              min(a, b), abs(a - b), Int(parameters_.flags(a / 32, b / 32))};
    const Int &chosen = mixtures.at(below(mixtures.size()));
    return integer(chosen, below(3));
  }

private:
  int below(int bound) { return static_cast<int>(random_() % bound); }

  Bool comparison() {
    if (!affine_ && below(6) == 0) {
      const Int mixed = mixture();
      return mixed < below(200);
    }
    const Int &query = below(2) ? p_.q : p_.q_pos;
    const Int a = integer(query, below(3));
    const Int b = integer(p_.k, below(3));
    switch (below(affine_ ? 4 : 7)) {
    case 0:
      return a < b;
    case 1:
      return a >= b;
    case 2:
      return abs(a - b) <= below(150);
    case 3:
      return a + b > p_.k_len;
    case 4:
      return a / 50 == b / 50;
    case 5:
      return (a - b) % (below(300) + 1) < 90;
    default:
      return parameters_.flags(a / 64, b / 64);
    }
  }

  Int uniform() {
    switch (below(5)) {
    case 0:
      return parameters_.x;
    case 1:
      return parameters_.y;
    case 2:
      return p_.h * 70 - p_.b * 45;
    default:
      return below(400) - 150;
    }
  }

  Int integer(const Int &position, int depth) {
    if (depth == 0)
      return position;
    const Int a = integer(position, depth - 1);
    const Int c = uniform();
    switch (below(affine_ ? 4 : 12)) {
    case 0:
      return a + c;
    case 1:
      return c + 200 - a;
    case 2:
      return a * (below(5) - 1);
    case 3:
      return below(2) ? min(a, c) : max(a, c);
    case 4:
      return select(c == 0, 0, a / c * c);
    case 5:
      return select(c == 0, 0, a % c);
    case 6: {
      const int divisor = below(7) - 3;
      return (a - 200) / (divisor == 0 ? -4 : divisor);
    }
    case 7:
      return select(a < c, a * 2, position - c);
    case 8:
      return (a >> 3 ^ c) << 2;
    case 9:
      return parameters_.runs(p_.b, a);
    case 10:
      return parameters_.noise(parameters_.runs(0, a) / 16);
    default:
      return a * position / 256;
    }
  }

  std::mt19937 random_;
  Position p_;
  const Parameters &parameters_;
  bool affine_;
};

} // namespace kiln::test
