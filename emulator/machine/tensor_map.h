#pragma once

#include "support/device.h"

#include <array>
#include <cstdint>
#include <vector>

namespace kiln::emulator {

/// Throws Error(ErrorKind::device) for a map that the CUDA driver would refuse.
runtime::TensorMap encode_tensor_map(const runtime::TensorMapSpec &spec);
/// Throws a Fault unless the bytes came from encode_tensor_map.
runtime::TensorMapSpec decode_tensor_map(const runtime::TensorMap &map);

/// 16 bytes of a bulk copy. Only the first `valid_bytes` of them exist in global memory.
struct Chunk {
  uint32_t shared_offset = 0;
  uint32_t valid_bytes = 0;
  uint64_t global_address = 0;
};

using Coordinates = std::array<int64_t, 5>;

/// The chunks of the box that starts at `corner` in the tensor and at `shared_offset` in shared
/// memory.
std::vector<Chunk> chunks_of_box(const runtime::TensorMapSpec &spec, const Coordinates &corner,
                                 uint32_t shared_offset);

} // namespace kiln::emulator
