#pragma once

#include "emulator/emulator.h"
#include "emulator/machine/kernel.h"
#include "support/device.h"

namespace kiln::emulator {

inline constexpr int max_shared_bytes = 227 * 1024;

/// Runs a launch to its end on the host's cores, and returns what it did.
Counters run(const Kernel &kernel, const runtime::Launch &launch, const Options &options);

} // namespace kiln::emulator
