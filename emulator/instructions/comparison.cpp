// setp, set and testp.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"
#include "emulator/instructions/real.h"

namespace kiln::emulator {
namespace {

using types::pred;

// A comparison is the set of outcomes for which it holds.
constexpr unsigned less = 1;
constexpr unsigned equal = 2;
constexpr unsigned greater = 4;
constexpr unsigned unordered = 8;

template <class T>
unsigned outcome(T a, T b) {
  const unsigned ordered = (a < b ? less : 0) | (a == b ? equal : 0) | (a > b ? greater : 0);
  return ordered != 0 ? ordered : unordered;
}

/// `a compared with b`, then combined with the predicate `c`.
class Comparison {
public:
  Comparison(Decoder &d, Type type)
      : element_(type.element()), flushes_(d.accept("ftz")),
        outcomes_(d.one_of<unsigned>({
            {"eq", equal},
            {"ne", less | greater},
            {"lt", less},
            {"le", less | equal},
            {"gt", greater},
            {"ge", greater | equal},
            {"lo", less},
            {"ls", less | equal},
            {"hi", greater},
            {"hs", greater | equal},
            {"equ", unordered | equal},
            {"neu", unordered | less | greater},
            {"ltu", unordered | less},
            {"leu", unordered | less | equal},
            {"gtu", unordered | greater},
            {"geu", unordered | greater | equal},
            {"num", less | equal | greater},
            {"nan", unordered},
        })),
        logic_(d.accept_one_of<char>({{"and", '&'}, {"or", '|'}, {"xor", '^'}}).value_or('\0')),
        a_(d.source(1, type)), b_(d.source(2, type)),
        c_(logic_ != '\0' ? d.source(3, pred) : Operand{}) {}

  /// `half` picks an element of a packed type.
  Lanes compare(const Registers &registers, int half) const {
    const PerLane<uint64_t> a = registers.read(a_);
    const PerLane<uint64_t> b = registers.read(b_);
    const auto lanes_where = [&](auto value_of) {
      Lanes holds = 0;
      for (int lane = 0; lane < warp_size; ++lane)
        holds |= (outcome(value_of(a[lane]), value_of(b[lane])) & outcomes_) != 0 ? only(lane) : 0;
      return holds;
    };
    if (element_.is_float())
      return lanes_where([&](uint64_t bits) {
        const double value = to_real(bits >> (16 * half), element_);
        return flushes_ ? flush_subnormal(value, element_) : value;
      });
    // Flipping the sign bit puts signed values in unsigned order.
    const uint64_t flip = element_.is_signed() ? uint64_t{1} << 63 : 0;
    return lanes_where([flip](uint64_t bits) { return bits ^ flip; });
  }

  Lanes combine(const Registers &registers, Lanes holds) const {
    if (logic_ == '\0')
      return holds;
    const Lanes c = registers.read_predicate(c_);
    if (logic_ == '^')
      return holds ^ c;
    return logic_ == '&' ? holds & c : holds | c;
  }

private:
  Type element_;
  bool flushes_;
  unsigned outcomes_;
  char logic_;
  Operand a_, b_, c_;
};

Action set_predicate(Decoder &d) {
  const Type type = d.type();
  return [type, comparison = Comparison(d, type),
          results = d.result_and_predicate(0, pred)](Warp &warp, Lanes active) {
    Registers &registers = warp.registers;
    const Lanes holds = comparison.compare(registers, 0);
    const Lanes first = comparison.combine(registers, holds);
    const Lanes second =
        comparison.combine(registers, type.packed ? comparison.compare(registers, 1) : ~holds);
    registers.write_predicate(results.first, first, active);
    registers.write_predicate(results.second, second, active);
  };
}

Action set(Decoder &d) {
  const Type to = d.type();
  const Type from = d.type();
  const Type element = from.packed ? to.with_bits(16) : to;
  const uint64_t truth = to.is_float() ? from_real(1, element) : element.mask();
  return [=, comparison = Comparison(d, from), result = d.result(0, to)](Warp &warp, Lanes active) {
    PerLane<uint64_t> values{};
    for (int half = 0; half < (from.packed ? 2 : 1); ++half) {
      const Lanes holds = comparison.compare(warp.registers, half);
      for (const int lane : Each(comparison.combine(warp.registers, holds)))
        values[lane] |= truth << (16 * half);
    }
    warp.registers.write(result, values, active);
  };
}

Action test_class(Decoder &d) {
  d.expect({"f32"});
  using Test = bool (*)(float);
  const Test test = d.one_of<Test>({
      {"finite", [](float a) { return std::isfinite(a); }},
      {"infinite", [](float a) { return std::isinf(a); }},
      {"number", [](float a) { return !std::isnan(a); }},
      {"notanumber", [](float a) { return std::isnan(a); }},
      {"normal", [](float a) { return std::isnormal(a) || a == 0; }},
      {"subnormal", [](float a) { return std::fpclassify(a) == FP_SUBNORMAL; }},
  });
  return lanewise<uint32_t>([test](uint32_t a) { return test(std::bit_cast<float>(a)); },
                            d.result(0, pred), d.source(1, types::f32));
}

} // namespace

InstructionSet comparison_instructions() {
  return {{"setp", set_predicate}, {"set", set}, {"testp", test_class}};
}

} // namespace kiln::emulator
