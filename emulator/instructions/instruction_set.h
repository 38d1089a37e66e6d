// Each instruction is a function that reads its modifiers and operands from a Decoder, once, and
// returns the Action that executes it.
#pragma once

#include "emulator/loader/decoder.h"

#include <map>
#include <string_view>

namespace kiln::emulator {

/// By the opcode up to its first dot.
using InstructionSet = std::map<std::string_view, Action (*)(Decoder &)>;

const InstructionSet &instruction_set();

// One for each file of this folder.
InstructionSet barrier_instructions();
InstructionSet bit_instructions();
InstructionSet collective_instructions();
InstructionSet comparison_instructions();
InstructionSet control_instructions();
InstructionSet conversion_instructions();
InstructionSet copy_instructions();
InstructionSet matrix_instructions();
InstructionSet mbarrier_instructions();
InstructionSet memory_instructions();
InstructionSet print_instructions();
InstructionSet tcgen05_instructions();
InstructionSet wgmma_instructions();

// Integers and floats share opcodes such as `add`, and the type decides.
InstructionSet float_instructions();
InstructionSet integer_instructions();

} // namespace kiln::emulator
