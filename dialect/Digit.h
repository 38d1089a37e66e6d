#pragma once

#include "llvm/ADT/Hashing.h"

#include <cstdint>

namespace kiln::ir {

/// A position in a tile, a step between two, or a shape.
struct Offset {
  int64_t row = 0;
  int64_t column = 0;
  auto operator<=>(const Offset &) const = default;

  Offset operator+(Offset other) const { return {row + other.row, column + other.column}; }
  Offset operator-(Offset other) const { return {row - other.row, column - other.column}; }
  Offset transposed() const { return {column, row}; }
  /// Whether neither coordinate is past the other's.
  bool isWithin(Offset other) const { return row <= other.row && column <= other.column; }
};

/// One digit of a register, lane or warp number. Each of its `extent` values moves by `stride`.
struct Digit {
  int64_t extent = 1;
  Offset stride;
  bool operator==(const Digit &) const = default;
};

inline llvm::hash_code hash_value(const Digit &digit) {
  return llvm::hash_combine(digit.extent, digit.stride.row, digit.stride.column);
}

} // namespace kiln::ir
