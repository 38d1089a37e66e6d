#include "emulator/instructions/fragments.h"

#include "emulator/instructions/cut_sums.h"

#include <cstring>

namespace kiln::emulator {
namespace {

// The steps are inlined by force, so that each clone compiles them for its own vectors.

using FloatBlock = std::array<std::array<float, block_side>, block_side>;

/// Lane after lane, a register holds its block in row-major order.
[[gnu::always_inline]] inline FloatBlock widen_block(const PerLane<uint32_t> &words, Type type) {
  const auto bits = std::bit_cast<std::array<uint16_t, block_side * block_side>>(words);
  std::array<float, block_side * block_side> values;
  if (type.kind == Type::Kind::bfloat)
    for (size_t i = 0; i < bits.size(); ++i)
      values[i] = from_bf16(bits[i]);
  else
    for (size_t i = 0; i < bits.size(); ++i)
      values[i] = from_f16(bits[i]);
  return std::bit_cast<FloatBlock>(values);
}

[[gnu::always_inline]] inline void widen_a(Registers &registers, std::span<const Operand> fragment,
                                           Type type, MatrixA &a) {
  for (size_t i = 0; i < mma_rows * mma_depth / (block_side * block_side); ++i) {
    const FloatBlock block =
        i < fragment.size() ? widen_block(registers[fragment[i].slot], type) : FloatBlock{};
    for (size_t row = 0; row < block_side; ++row)
      std::memcpy(pair_of(a, i, row * 4), block[row].data(), sizeof(block[row]));
  }
}

/// The first 8 columns of B, from registers that hold its transpose.
template <size_t Columns>
[[gnu::always_inline]] inline void widen_b(Registers &registers,
                                           const std::span<const Operand> &fragment, Type type,
                                           Matrix<Columns> &b) {
  for (size_t i = 0; i < mma_depth / block_side; ++i) {
    const FloatBlock block =
        i < fragment.size() ? widen_block(registers[fragment[i].slot], type) : FloatBlock{};
    for (size_t k = 0; k < block_side; ++k)
      for (size_t column = 0; column < block_side; ++column)
        b[i * block_side + k][column] = block[column][k];
  }
}

template <size_t Columns>
[[gnu::always_inline]] inline void multiply_rows(const MatrixA &a, const Matrix<Columns> &b,
                                                 size_t columns,
                                                 Matrix<Columns> &__restrict product) {
  for (size_t row = 0; row < mma_rows; ++row) {
#pragma clang loop unroll(disable) // Unrolled, 8 columns would not be vectorized.
    for (size_t column = 0; column < columns; ++column) {
      // A tensor core rounds such a sum once. A tree comes nearer to that than one long chain.
      const auto four = [&](size_t k) {
        return (a[row][k] * b[k][column] + a[row][k + 1] * b[k + 1][column]) +
               (a[row][k + 2] * b[k + 2][column] + a[row][k + 3] * b[k + 3][column]);
      };
      product[row][column] = (four(0) + four(4)) + (four(8) + four(12));
    }
  }
}

template <size_t Columns>
[[gnu::always_inline]] inline void add_product(Registers &registers, std::span<const Operand> d,
                                               const Matrix<Columns> &product,
                                               std::span<const Operand> c, Lanes keep) {
  PerLane<uint32_t> kept_bits;
  for (int lane = 0; lane < warp_size; ++lane)
    kept_bits[lane] = contains(keep, lane) ? ~0U : 0;

  for (size_t i = 0; i < d.size(); ++i) {
    PerLane<uint32_t> words = registers[c[i].slot];
    for (int lane = 0; lane < warp_size; ++lane)
      words[lane] &= kept_bits[lane];
    if (d[i].type.packed) {
      for (int lane = 0; lane < warp_size; ++lane) {
        const float *pair = pair_of(product, i, lane);
        const uint64_t low = from_real(pair[0] + from_f16(words[lane]), types::f16);
        const uint64_t high = from_real(pair[1] + from_f16(words[lane] >> 16), types::f16);
        words[lane] = static_cast<uint32_t>(high << 16 | low);
      }
    } else {
#pragma GCC unroll 32
      for (int lane = 0; lane < warp_size; ++lane)
        words[lane] = std::bit_cast<uint32_t>(pair_of(product, i / 2, lane)[i % 2] +
                                              std::bit_cast<float>(words[lane]));
    }
    registers[d[i].slot] = words;
  }
}

KILN_VECTOR_CLONES void multiply_wide(const MatrixA &a, const WideMatrix &b, size_t columns,
                                      WideMatrix &__restrict product) {
  multiply_rows(a, b, columns, product);
}

using Fragment = std::span<const Operand>;

KILN_VECTOR_CLONES void multiply_narrow(Registers &registers, Type type, const Fragment &d,
                                        const Fragment &a_blocks, const Fragment &b_blocks,
                                        const Fragment &c) {
  MatrixA a;
  widen_a(registers, a_blocks, type, a);
  Matrix<block_side> b;
  widen_b(registers, b_blocks, type, b);
  Matrix<block_side> product;
  multiply_rows(a, b, block_side, product);
  add_product(registers, d, product, c, all_lanes);
}

} // namespace

AccumulatorShape accumulator_shape(Decoder &d, Type sum_type, size_t columns) {
  if (sum_type == types::f32)
    return {.type = types::f32, .registers = columns / 2};
  d.require(sum_type == types::f16);
  return {.type = types::f16x2, .registers = columns / 4};
}

MatrixA read_a(Registers &registers, std::span<const Operand> fragment, Type type) {
  MatrixA a;
  widen_a(registers, fragment, type, a);
  return a;
}

void multiply(const MatrixA &a, const WideMatrix &b, size_t columns, WideMatrix &product) {
  multiply_wide(a, b, columns, product);
}

void accumulate(Registers &registers, std::span<const Operand> d, const WideMatrix &product,
                std::span<const Operand> c, Lanes keep) {
  add_product(registers, d, product, c, keep);
}

void NarrowMma::run(Registers &registers) const {
  if (!has_cuts(type, d))
    return multiply_narrow(registers, type, d, a, b, c);
  WideMatrix right;
  widen_b(registers, b, type, right);
  accumulate_with_cuts(registers, f16_cuts, d, row_after_row(read_a(registers, a, type)), right, c,
                       all_lanes);
}

} // namespace kiln::emulator
