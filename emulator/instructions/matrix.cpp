// The matrix instructions of one warp: ldmatrix, stmatrix and mma.sync.

#include "emulator/instructions/elements.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/members.h"
#include "emulator/machine/cluster.h"

#include <cstring>

namespace kiln::emulator {
namespace {

using types::b32;

constexpr int side = 8;
using Row = std::array<uint16_t, side>;
using Square = std::array<Row, side>;

Square transposed(const Square &matrix) {
  Square result;
  for (int row = 0; row < side; ++row)
    for (int column = 0; column < side; ++column)
      result[row][column] = matrix[column][row];
  return result;
}

/// Lanes 8i to 8i + 7 give the addresses of the rows of the 8x8 matrix in register i. The race
/// check takes each row to be accessed by the lane that gives its address.
Action move_matrices(Decoder &d) {
  d.expect({"sync", "aligned", "m8n8", "b16"});
  const bool loads = d.name() == "ldmatrix";
  const bool transposes = d.accept("trans");
  const auto count = d.one_of<size_t>({{"x1", 1}, {"x2", 2}, {"x4", 4}});
  const Address address = d.address(loads ? 1 : 0, d.space());
  const std::vector<Operand> matrices = loads ? d.results(0, b32, count) : d.sources(1, b32, count);

  return with_whole_warp([=](Warp &warp) {
    const PerLane<uint64_t> addresses = address.read(warp.registers);
    for (size_t i = 0; i < count; ++i) {
      PerLane<uint32_t> &words = warp.registers[matrices[i].slot];
      // Lane after lane, a register holds its matrix in row-major order.
      auto matrix = std::bit_cast<Square>(words);
      if (transposes && !loads)
        matrix = transposed(matrix);
      for (int row = 0; row < side; ++row) {
        const int lane = static_cast<int>(i) * side + row;
        auto *in_register = reinterpret_cast<std::byte *>(matrix[row].data());
        std::byte *in_memory = touch(warp, lane, address.space, addresses[lane], sizeof(Row),
                                     loads ? Access::Kind::read : Access::Kind::write, in_register);
        std::memcpy(loads ? in_register : in_memory, loads ? in_memory : in_register, sizeof(Row));
      }
      if (loads)
        words = std::bit_cast<PerLane<uint32_t>>(transposes ? transposed(matrix) : matrix);
    }
  });
}

constexpr size_t narrow_columns = 8;

Action multiply_accumulate_deep(Decoder &d, Element element) {
  const Type sum_type = sum_type_of(element);
  d.expect({element == Element::s8 ? "m16n8k32" : "m16n8k8"});
  d.require(element != Element::e4m3 && d.type() == sum_type);
  const std::vector<Operand> sums = d.results(0, sum_type, 4), left = d.sources(1, b32, 4),
                             right = d.sources(2, b32, 2), addend = d.sources(3, sum_type, 4);

  return with_whole_warp([=](Warp &warp) {
    DeepMatrixB b;
    read_deep_b(warp.registers, right, element, b);
    accumulate_deep(warp.registers, element, sums, read_deep_a(warp.registers, left, element), b,
                    addend, all_lanes);
    warp.cluster.meter.mma_flops += 2 * mma_rows * narrow_columns * depth_of(element);
  });
}

Action multiply_accumulate(Decoder &d) {
  d.expect({"sync", "aligned", "row", "col"});
  if (const std::optional<Element> element = accept_deep_types(d))
    return multiply_accumulate_deep(d, *element);
  const auto depth = d.one_of<size_t>({{"m16n8k16", 16}, {"m16n8k8", 8}});
  const Type sum_type = d.type();
  const Type type = d.type();
  d.require(type == types::f16 || type == types::bf16);
  d.require(d.type() == type);
  d.require(d.type() == sum_type);
  const AccumulatorShape shape = accumulator_shape(d, sum_type, narrow_columns);
  const NarrowMma mma{.type = type,
                      .d = d.results(0, shape.type, shape.registers),
                      .a = d.sources(1, b32, depth / 4),
                      .b = d.sources(2, b32, depth / 8),
                      .c = d.sources(3, shape.type, shape.registers)};

  return with_whole_warp([=](Warp &warp) {
    mma.run(warp.registers);
    warp.cluster.meter.mma_flops += 2 * mma_rows * narrow_columns * depth;
  });
}

} // namespace

InstructionSet matrix_instructions() {
  return {{"ldmatrix", move_matrices}, {"stmatrix", move_matrices}, {"mma", multiply_accumulate}};
}

} // namespace kiln::emulator
