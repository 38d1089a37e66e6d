#pragma once

#include "emulator/machine/kernel.h"

#include <span>

namespace kiln::emulator {

/// Sets each instruction's `rejoin` to its immediate post-dominator. Paths that end in a trap or a
/// guarded exit do not count, so that they do not keep the other lanes apart.
void find_rejoin_points(std::span<Instruction> code);

} // namespace kiln::emulator
