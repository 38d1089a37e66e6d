#include "emulator/instructions/cut_sums.h"

#include <cstring>

namespace kiln::emulator {
namespace {

/// A vector holds two rows of an 8x8 block of sums.
constexpr size_t width = 2 * block_side;
using Floats = float __attribute__((ext_vector_type(width)));
using Ints = int32_t __attribute__((ext_vector_type(width)));
using Words = uint32_t __attribute__((ext_vector_type(width)));
using Doubles = double __attribute__((ext_vector_type(width)));
using DoubleWords = uint64_t __attribute__((ext_vector_type(width)));
using BlockRow = float __attribute__((ext_vector_type(block_side)));

constexpr uint32_t exponent_bits = 0x7f800000;

/// One step of k, for each sum of a vector.
struct Factors {
  Floats values;
  Floats powers; ///< 2 to each value's exponent, or 0 for a zero.

  [[gnu::always_inline]] void set(const BlockRow &upper, const BlockRow &lower, const Cuts &cuts) {
    values.lo = upper;
    values.hi = lower;
    const auto power =
        __builtin_bit_cast(Floats, __builtin_bit_cast(Words, values) & exponent_bits);
    powers = power != 0 && power < cuts.smallest_normal ? cuts.smallest_normal : power;
  }
};

/// Each term becomes a whole number of units, and those add exactly.
[[gnu::always_inline]] inline void add_products(const Factors *a, const Factors *b, size_t depth,
                                                const Cuts &cuts, Floats &sums) {
  // As integers, magnitudes keep their order and NaN is the largest. The floor keeps a unit normal.
  Words largest = __builtin_elementwise_max(__builtin_bit_cast(Words, sums) & exponent_bits,
                                            Words(std::bit_cast<uint32_t>(0x1p-100F)));
#pragma clang loop unroll_count(4)
  for (size_t k = 0; k < depth; ++k)
    largest =
        __builtin_elementwise_max(largest, __builtin_bit_cast(Words, a[k].powers * b[k].powers));
  const auto unit = __builtin_bit_cast(Floats, largest - (cuts.term_bits << 23));
  const Floats per_unit = 1 / unit;

  Ints units = 0;
  Floats rounded = sums;
#pragma clang loop unroll_count(4)
  for (size_t k = 0; k < depth; ++k) {
    const Floats product = a[k].values * b[k].values;
    units += __builtin_convertvector(product * per_unit, Ints);
    rounded += product;
  }
  // The products' units just fit in 32 bits, and the accumulator's would not.
  const Doubles total =
      __builtin_convertvector(units, Doubles) +
      __builtin_convertvector(__builtin_elementwise_trunc(sums * per_unit), Doubles);
  const DoubleWords cut = __builtin_bit_cast(DoubleWords, total) & ~uint64_t{0}
                                                                       << (52 - cuts.sum_bits);
  sums = largest >= exponent_bits
             ? rounded
             : __builtin_convertvector(__builtin_bit_cast(Doubles, cut), Floats) * unit;
}

KILN_VECTOR_CLONES void add_blocks(Registers &registers, const Cuts &cuts,
                                   const std::span<const Operand> &d, const float *a,
                                   const WideMatrix::value_type *b, size_t depth,
                                   const std::span<const Operand> &c, Lanes keep) {
  std::array<std::array<Factors, max_mma_depth>, mma_rows / 2> of_rows;
  for (size_t row = 0; row < mma_rows; row += 2)
#pragma clang loop unroll(disable)
    for (size_t k = 0; k < depth; ++k)
      of_rows[row / 2][k].set(a[row * depth + k], a[(row + 1) * depth + k], cuts);

  // Two registers hold a block: one has its even columns, and the other its odd ones.
  std::array<Factors, max_mma_depth> of_columns;
  for (size_t block = 0; block < d.size() / 2; ++block) {
#pragma clang loop unroll(disable)
    for (size_t k = 0; block % 2 == 0 && k < depth; ++k) {
      BlockRow columns;
      std::memcpy(&columns, &b[k][block / 2 * block_side], sizeof columns);
      of_columns[k].set(columns, columns, cuts);
    }
    const PerLane<uint32_t> &even = registers[c[2 * block].slot],
                            &odd = registers[c[2 * block + 1].slot];
    std::array<uint32_t, block_side * block_side> words;
    for (int lane = 0; lane < warp_size; ++lane) {
      const uint32_t kept = contains(keep, lane) ? ~0U : 0;
      words[2 * lane] = even[lane] & kept;
      words[2 * lane + 1] = odd[lane] & kept;
    }
    auto sums = std::bit_cast<std::array<Floats, block_side / 2>>(words);
#pragma clang loop unroll(disable)
    for (size_t i = 0; i < sums.size(); ++i)
      add_products(of_rows[block % 2 * sums.size() + i].data(), of_columns.data(), depth, cuts,
                   sums[i]);
    words = std::bit_cast<decltype(words)>(sums);
    for (size_t parity = 0; parity < 2; ++parity) {
      PerLane<uint32_t> result;
      for (int lane = 0; lane < warp_size; ++lane)
        result[lane] = words[2 * lane + parity];
      registers[d[2 * block + parity].slot] = result;
    }
  }
}

} // namespace

void accumulate_with_cuts(Registers &registers, const Cuts &cuts, std::span<const Operand> d,
                          std::span<const float> a, std::span<const WideMatrix::value_type> b,
                          std::span<const Operand> c, Lanes keep) {
  add_blocks(registers, cuts, d, a.data(), b.data(), b.size(), c, keep);
}

} // namespace kiln::emulator
