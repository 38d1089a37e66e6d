// How an H100's tensor cores add. One instruction aligns its products and the accumulator to the
// largest of their exponents, where a product's exponent is the sum of its factors'. It cuts each
// of them toward zero there, adds them exactly, and cuts the sum toward zero too.
#pragma once

#include "emulator/instructions/fragments.h"

namespace kiln::emulator {

struct Cuts {
  float smallest_normal; ///< Of the operands. A subnormal one has this exponent.
  int term_bits;         ///< How many bits below the largest exponent each term keeps.
  int sum_bits;          ///< How many fraction bits the sum keeps.
};

inline constexpr Cuts f16_cuts{.smallest_normal = 0x1p-14F, .term_bits = 25, .sum_bits = 23};
inline constexpr Cuts e4m3_cuts{.smallest_normal = 0x1p-6F, .term_bits = 13, .sum_bits = 13};

/// Whether an MMA of 16-bit operands is given these sums. The others round to nearest, which is
/// faster to emulate, and differs by far less than the last bit of a bf16 or of an f16 sum.
inline bool has_cuts(Type operands, std::span<const Operand> d) {
  return operands == types::f16 && !d[0].type.packed;
}

/// `d = a b + c` in f32 registers, where `c` counts only in the lanes `keep`. `a` holds its rows
/// one after another, and `b` has a row for each step of k.
void accumulate_with_cuts(Registers &registers, const Cuts &cuts, std::span<const Operand> d,
                          std::span<const float> a, std::span<const WideMatrix::value_type> b,
                          std::span<const Operand> c, Lanes keep);

template <size_t Depth>
auto row_after_row(const Matrix<Depth> &a) {
  return std::bit_cast<std::array<float, mma_rows * Depth>>(a);
}

} // namespace kiln::emulator
