#pragma once

#include "emulator/loader/decoder.h"

namespace kiln::emulator {

/// cp.async.bulk and cp.reduce.async.bulk, flat or through a tensor map.
Action bulk_copy(Decoder &d);

} // namespace kiln::emulator
