#include "emulator/instructions/elements.h"

namespace kiln::emulator {
namespace {

/// Calls `store(row, k, value)` for the block in one register.
template <class Store>
void read_block(const PerLane<uint32_t> &words, Element element, Store store) {
  with_format(element, [&]<Element Format>() {
    for (size_t row = 0; row < 8; ++row)
      for (size_t k = 0; const float value : widen_chunk<Format>(&words[4 * row]))
        store(row, k++, value);
  });
}

/// f32 holds a product of two tf32 exactly, and any sum of 32 products of s8.
KILN_VECTOR_CLONES void multiply_deep(const DeepMatrixA &a, const DeepMatrixB &b, size_t depth,
                                      size_t columns, WideMatrix &__restrict product) {
  for (size_t row = 0; row < mma_rows; ++row) {
    std::fill_n(product[row].begin(), columns, 0);
    for (size_t k = 0; k < depth; ++k)
      for (size_t column = 0; column < columns; ++column)
        product[row][column] += a[row][k] * b[k][column];
  }
}

} // namespace

std::optional<Element> accept_deep_types(Decoder &d) {
  for (const auto &[name, element] :
       {std::pair{"s8", Element::s8}, {"tf32", Element::tf32}, {"e4m3", Element::e4m3}}) {
    if (!d.accept(name))
      continue;
    d.require(d.accept(name) && d.type() == sum_type_of(element));
    return element;
  }
  return std::nullopt;
}

DeepMatrixA read_deep_a(Registers &registers, std::span<const Operand> fragment, Element element) {
  DeepMatrixA a{};
  for (size_t block = 0; block < fragment.size(); ++block)
    read_block(registers[fragment[block].slot], element, [&](size_t row, size_t k, float value) {
      a[block % 2 * 8 + row][block / 2 * depth_of(element) / 2 + k] = value;
    });
  return a;
}

void read_deep_b(Registers &registers, std::span<const Operand> fragment, Element element,
                 DeepMatrixB &b) {
  for (size_t block = 0; block < fragment.size(); ++block)
    read_block(registers[fragment[block].slot], element, [&](size_t column, size_t k, float value) {
      b[block * depth_of(element) / 2 + k][column] = value;
    });
}

void accumulate_deep(Registers &registers, Element element, std::span<const Operand> d,
                     const DeepMatrixA &a, const DeepMatrixB &b, std::span<const Operand> c,
                     Lanes keep) {
  WideMatrix product;
  multiply_deep(a, b, depth_of(element), 2 * d.size(), product);
  if (element == Element::tf32)
    return accumulate(registers, d, product, c, keep);
  for (size_t i = 0; i < d.size(); ++i)
    for (int lane = 0; lane < warp_size; ++lane)
      registers[d[i].slot][lane] = (contains(keep, lane) ? registers[c[i].slot][lane] : 0) +
                                   static_cast<int32_t>(pair_of(product, i / 2, lane)[i % 2]);
}

} // namespace kiln::emulator
