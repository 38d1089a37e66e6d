#include "emulator/instructions/instruction_set.h"

namespace kiln::emulator {
namespace {

Action arithmetic(Decoder &d) {
  static const InstructionSet floats = float_instructions();
  static const InstructionSet integers = integer_instructions();
  const InstructionSet &set = d.peek_type().is_float() ? floats : integers;
  const auto known = set.find(d.name());
  d.require(known != set.end());
  return known->second(d);
}

} // namespace

const InstructionSet &instruction_set() {
  static const InstructionSet set = [] {
    InstructionSet all;
    for (const auto family :
         {barrier_instructions, bit_instructions, collective_instructions, comparison_instructions,
          control_instructions, conversion_instructions, copy_instructions, matrix_instructions,
          mbarrier_instructions, memory_instructions, print_instructions, tcgen05_instructions,
          wgmma_instructions})
      all.merge(family());
    for (const auto family : {float_instructions, integer_instructions})
      for (const auto &[name, decode] : family())
        all[name] = arithmetic;
    return all;
  }();
  return set;
}

} // namespace kiln::emulator
