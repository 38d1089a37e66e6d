#pragma once

#include <string_view>

namespace kiln {

enum class DType { boolean, i32, i64, f16, bf16, f32, e4m3, f64, i8 };

/// Bytes per element in memory. A boolean takes one byte, and any nonzero value is true.
constexpr int size_of(DType dtype) {
  switch (dtype) {
  case DType::boolean:
  case DType::i8:
  case DType::e4m3:
    return 1;
  case DType::f16:
  case DType::bf16:
    return 2;
  case DType::i32:
  case DType::f32:
    return 4;
  case DType::i64:
  case DType::f64:
    return 8;
  }
  return 0;
}

constexpr bool is_float(DType dtype) {
  return dtype != DType::boolean && dtype != DType::i8 && dtype != DType::i32 &&
         dtype != DType::i64;
}

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
  case DType::boolean:
    return "bool";
  case DType::i8:
    return "i8";
  case DType::i32:
    return "i32";
  case DType::i64:
    return "i64";
  case DType::f16:
    return "f16";
  case DType::bf16:
    return "bf16";
  case DType::f32:
    return "f32";
  case DType::e4m3:
    return "e4m3";
  case DType::f64:
    return "f64";
  }
  return "?";
}

} // namespace kiln
