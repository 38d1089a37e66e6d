#include "emulator/machine/tensor_map.h"

#include "emulator/machine/address.h"
#include "emulator/machine/fault.h"

#include <kiln/error.h>

#include <algorithm>
#include <bit>

namespace kiln::emulator {
namespace {

constexpr int64_t unit_bytes = SharedMemory::chunk_bytes;
constexpr uint64_t signature = 0x70616d2d6e6c696b;

struct Encoding {
  uint64_t signature;
  runtime::TensorMapSpec spec;
};

template <class... Parts>
void require_of_map(bool holds, const Parts &...rule) {
  if (!holds)
    throw Error(ErrorKind::device, concat("invalid tensor map: ", rule...));
}

} // namespace

runtime::TensorMap encode_tensor_map(const runtime::TensorMapSpec &spec) {
  const auto address = reinterpret_cast<uintptr_t>(spec.address);
  require_of_map(spec.rank >= 1 && spec.rank <= 5, "rank ", spec.rank, " is not between 1 and 5");
  require_of_map(address % unit_bytes == 0, "address ", Hex{address}, " is no multiple of 16");
  for (int i = 0; i < spec.rank; ++i) {
    require_of_map(spec.extents[i] >= 1 && spec.extents[i] <= uint64_t{1} << 32, "extent ",
                   spec.extents[i], " is not between 1 and 2^32");
    require_of_map(spec.box[i] >= 1 && spec.box[i] <= 256, "box size ", spec.box[i],
                   " is not between 1 and 256");
    const uint64_t stride = i == 0 ? 0 : spec.byte_strides[i];
    require_of_map(stride % unit_bytes == 0 && stride < uint64_t{1} << 40, "stride ", stride,
                   " is no multiple of 16 below 2^40");
  }
  const int span = spec.swizzle_bytes;
  const int row_bytes = static_cast<int>(spec.box[0]) * size_of(spec.dtype);
  require_of_map(span == 0 || span == 32 || span == 64 || span == 128, "there is no swizzle of ",
                 span);
  require_of_map(row_bytes % unit_bytes == 0, "a box row of ", row_bytes,
                 " bytes is no multiple of 16");
  require_of_map(span == 0 || row_bytes <= span, "a box row of ", row_bytes,
                 " bytes is wider than the swizzle of ", span);
  return std::bit_cast<runtime::TensorMap>(Encoding{.signature = signature, .spec = spec});
}

runtime::TensorMapSpec decode_tensor_map(const runtime::TensorMap &map) {
  const auto encoding = std::bit_cast<Encoding>(map);
  if (encoding.signature != signature)
    throw Fault("invalid copy", "the operand is not a tensor map that the emulator encoded");
  return encoding.spec;
}

std::vector<Chunk> chunks_of_box(const runtime::TensorMapSpec &spec, const Coordinates &corner,
                                 uint32_t shared_offset) {
  const int64_t element_bytes = size_of(spec.dtype);
  const int64_t row_begin = corner[0] * element_bytes;
  const int64_t row_bytes = spec.box[0] * element_bytes;
  const int64_t tensor_row_bytes = static_cast<int64_t>(spec.extents[0]) * element_bytes;
  // A swizzled row takes up its whole span, however short it is.
  const int64_t pitch = std::max<int64_t>(row_bytes, spec.swizzle_bytes);
  require_aligned(shared_offset, 128, "the box's shared address");
  require_aligned(row_begin, unit_bytes, "the box's byte offset in the innermost dimension");

  int64_t rows = 1;
  for (int i = 1; i < spec.rank; ++i)
    rows *= spec.box[i];
  if (rows * pitch > shared_offset_mask)
    throw Fault("out-of-bounds access", "a box of ", rows * pitch, " bytes fits no shared memory");

  std::vector<Chunk> chunks;
  chunks.reserve(rows * row_bytes / unit_bytes);
  for (int64_t row = 0; row < rows; ++row) {
    auto row_address = reinterpret_cast<uintptr_t>(spec.address);
    bool inside = true;
    for (int64_t i = 1, rest = row; i < spec.rank; rest /= spec.box[i], ++i) {
      const auto coordinate = static_cast<uint64_t>(corner[i] + rest % spec.box[i]);
      inside &= coordinate < spec.extents[i];
      row_address += coordinate * spec.byte_strides[i];
    }
    for (int64_t byte = 0; byte < row_bytes; byte += unit_bytes) {
      const int64_t column = row_begin + byte;
      const int64_t valid =
          inside && column >= 0 ? std::clamp<int64_t>(tensor_row_bytes - column, 0, unit_bytes) : 0;
      const auto offset = static_cast<uint32_t>(shared_offset + row * pitch + byte);
      chunks.push_back({.shared_offset = swizzle(offset, spec.swizzle_bytes),
                        .valid_bytes = static_cast<uint32_t>(valid),
                        .global_address = row_address + column});
    }
  }
  return chunks;
}

} // namespace kiln::emulator
