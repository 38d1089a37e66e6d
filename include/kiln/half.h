#pragma once

#include <kiln/api.h>
#include <kiln/dtype.h>

#include <cstdint>
#include <type_traits>

namespace kiln {

/// An IEEE half-precision number in host memory. Construction rounds to nearest even.
struct KILN_API Float16 {
  Float16() = default;
  explicit Float16(double value);
  explicit operator float() const;
  uint16_t bits = 0;
};

/// A bfloat16 number in host memory. Construction rounds to nearest even.
struct KILN_API BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator float() const;
  uint16_t bits = 0;
};

/// An 8-bit float in host memory, with no infinity. Construction rounds to nearest even, and
/// saturates at 448.
struct KILN_API Float8 {
  Float8() = default;
  explicit Float8(double value);
  explicit operator float() const;
  uint8_t bits = 0;
};

/// The dtype of memory that holds values of type T.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::boolean;
  else if constexpr (std::is_same_v<T, Float16>)
    return DType::f16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DType::bf16;
  else if constexpr (std::is_same_v<T, Float8>)
    return DType::e4m3;
  else if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::i8;
  else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4,
                  "Kiln's types are bool, int8_t, int32_t, int64_t, Float8, Float16, BFloat16, "
                  "float and double");
    return sizeof(T) == 4 ? DType::i32 : DType::i64;
  }
}

} // namespace kiln
