#pragma once

#include "support/message.h"

#include <cstdint>
#include <ostream>

namespace kiln::emulator {

/// Prints in hexadecimal.
struct Hex {
  uint64_t value;

  friend std::ostream &operator<<(std::ostream &out, Hex hex) {
    return out << "0x" << std::hex << hex.value << std::dec;
  }
};

} // namespace kiln::emulator
