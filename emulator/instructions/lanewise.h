#pragma once

#include "emulator/machine/warp.h"

#include <type_traits>

namespace kiln::emulator {

/// The action `result = function(sources...)` in each lane. With T = uint64_t, operands of any type
/// are extended to 64 bits and the result is cut to its type. With a 32-bit T, which is faster,
/// all must have 32 bits.
///
/// The function also runs on the inactive lanes, so it must accept any bits.
template <class T = uint64_t, class Function, class... Sources>
Action lanewise(Function function, Operand result, Sources... sources) {
  return [=](Warp &warp, Lanes active) {
    const auto apply = [&](const auto &...values) {
      PerLane<T> results;
      for (int lane = 0; lane < warp_size; ++lane)
        results[lane] = static_cast<T>(function(values[lane]...));
      return results;
    };
    Registers &registers = warp.registers;
    if constexpr (std::is_same_v<T, uint64_t>)
      registers.write(result, apply(registers.read(sources)...), active);
    else
      registers.write_words(result, apply(registers.read_words<T>(sources)...), active);
  };
}

/// One action after the other, such as for the two words of a register.
inline Action both(Action first, Action second) {
  return [first = std::move(first), second = std::move(second)](Warp &warp, Lanes active) {
    first(warp, active);
    second(warp, active);
  };
}

} // namespace kiln::emulator
