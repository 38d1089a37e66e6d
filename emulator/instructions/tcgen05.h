// The tcgen05 instructions that have a file of their own.
#pragma once

#include "emulator/loader/decoder.h"

namespace kiln::emulator {

/// Consumes `.cta_group`, and returns whether the instruction works on a pair of blocks.
inline bool decode_pair(Decoder &d) {
  return d.one_of<bool>({{"cta_group::1", false}, {"cta_group::2", true}});
}

Action tensor_mma(Decoder &d);
Action tensor_load(Decoder &d);
Action tensor_store(Decoder &d);

} // namespace kiln::emulator
