// What mma.sync and wgmma have in common: in each, a warp computes 16 rows from 16 steps of k, and
// keeps matrices in registers as 8x8 blocks. Lane l holds row l / 4 of a block, and columns
// 2 (l % 4) and the next. Blocks go down first, then to the right.
#pragma once

#include "emulator/instructions/real.h"
#include "emulator/loader/decoder.h"
#include "emulator/machine/registers.h"
#include "emulator/vector_clones.h"

#include <array>
#include <span>

namespace kiln::emulator {

inline constexpr size_t block_side = 8;
inline constexpr size_t mma_rows = 16;
inline constexpr size_t mma_depth = 16;
inline constexpr size_t max_mma_columns = 256;

/// 16 rows of up to `Columns`: A by row and k, B by k and column, a product by row and column.
template <size_t Columns>
using Matrix = std::array<std::array<float, Columns>, 16>;
using MatrixA = Matrix<mma_depth>;
using WideMatrix = Matrix<max_mma_columns>;

/// Operands with room for the steps of k of any element type.
inline constexpr size_t max_mma_depth = 32;
using DeepMatrixA = Matrix<max_mma_depth>;
using DeepMatrixB = std::array<std::array<float, max_mma_columns>, max_mma_depth>;

/// The first of the two elements that `lane` holds of a block.
template <class AnyMatrix>
auto *pair_of(AnyMatrix &matrix, size_t block, size_t lane) {
  return &matrix[block % 2 * 8 + lane / 4][block / 2 * 8 + lane % 4 * 2];
}

struct AccumulatorShape {
  Type type; ///< Of one register.
  size_t registers;
};

AccumulatorShape accumulator_shape(Decoder &d, Type sum_type, size_t columns);

/// A from its registers, one block each. With two registers, k ends at 8 and the rest is zero.
MatrixA read_a(Registers &registers, std::span<const Operand> fragment, Type type);

/// The first `columns` of `a b`. Each sum is taken in f32, in order of k. Products of 8- and 16-bit
/// floats are exact in f32, so a host with FMA gives the same sums.
void multiply(const MatrixA &a, const WideMatrix &b, size_t columns, WideMatrix &product);

/// `d = product + c`, where `c` counts only in the lanes `keep`. The operands' type, f32 or f16x2,
/// says how many registers a block takes.
void accumulate(Registers &registers, std::span<const Operand> d, const WideMatrix &product,
                std::span<const Operand> c, Lanes keep);

/// The registers of `d = a b + c` for 8 columns. Those of `b` hold its transpose, one block for
/// each 8 steps of k.
struct NarrowMma {
  Type type; ///< Of the elements of `a` and `b`.
  std::vector<Operand> d, a, b, c;

  /// Does what read_a, multiply and accumulate would, in one go.
  void run(Registers &registers) const;
};

} // namespace kiln::emulator
