// Integer arithmetic. Operands arrive extended to 64 bits, so one function serves every width.

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/lanewise.h"

namespace kiln::emulator {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide value_of(uint64_t bits, Type type) {
  return type.is_signed() ? Wide{static_cast<int64_t>(bits)} : Wide{bits};
}

template <class Function>
Action binary(Decoder &d, Type type, Function function) {
  return lanewise(function, d.result(0, type), d.source(1, type), d.source(2, type));
}

Action add_integers(Decoder &d) { return binary(d, d.type(), std::plus()); }
Action subtract(Decoder &d) { return binary(d, d.type(), std::minus()); }

Action multiply_add_integers(Decoder &d) {
  const Type type = d.type();
  const bool wide = d.accept("wide");
  const bool high = !wide && d.one_of<bool>({{"lo", false}, {"hi", true}});
  d.require(!wide || type.bits < 64);
  const Type result_type = wide ? type.with_bits(2 * type.bits) : type;
  const Operand result = d.result(0, result_type);
  const Operand a = d.source(1, type);
  const Operand b = d.source(2, type);
  const Operand c = d.name() == "mad" ? d.source(3, result_type) : d.constant(0, result_type);
  if (!high)
    return lanewise([](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }, result, a, b, c);
  const auto function = [type](uint64_t a, uint64_t b, uint64_t c) {
    return (static_cast<UnsignedWide>(value_of(a, type)) * value_of(b, type) >> type.bits) + c;
  };
  return lanewise(function, result, a, b, c);
}

// The ISA leaves a division by zero unspecified. Here it gives all ones.
Action divide_integers(Decoder &d) {
  const Type type = d.type();
  return binary(d, type, [type, remainder = d.name() == "rem"](uint64_t a, uint64_t b) {
    if (b == 0)
      return Wide{-1};
    return remainder ? value_of(a, type) % value_of(b, type)
                     : value_of(a, type) / value_of(b, type);
  });
}

Action integer_extremum(Decoder &d) {
  const Type type = d.type();
  const bool relu = d.accept("relu");
  return binary(d, type, [type, relu, is_max = d.name() == "max"](uint64_t a, uint64_t b) {
    const uint64_t chosen = (value_of(a, type) < value_of(b, type)) == is_max ? b : a;
    return relu && value_of(chosen, type) < 0 ? 0 : chosen;
  });
}

Action negate(Decoder &d) {
  const Type type = d.type();
  const auto function = [always = d.name() == "neg"](uint64_t a) {
    return always || static_cast<int64_t>(a) < 0 ? -a : a;
  };
  return lanewise(function, d.result(0, type), d.source(1, type));
}

} // namespace

InstructionSet integer_instructions() {
  return {{"add", add_integers},
          {"sub", subtract},
          {"mul", multiply_add_integers},
          {"mad", multiply_add_integers},
          {"div", divide_integers},
          {"rem", divide_integers},
          {"min", integer_extremum},
          {"max", integer_extremum},
          {"neg", negate},
          {"abs", negate}};
}

} // namespace kiln::emulator
