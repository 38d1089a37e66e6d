#pragma once

#include "emulator/emulator.h"

namespace kiln::runtime {

/// The emulator that runs this process's kernels on host memory.
inline emulator::Emulator &host_device() {
  static emulator::Emulator &device = *emulator::make_emulator().release();
  return device;
}

} // namespace kiln::runtime
