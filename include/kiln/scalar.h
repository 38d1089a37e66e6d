#pragma once

// Operations on traced scalars. docs/reference/masks.md defines their edge cases.
//
// An Int converts to a Float, so where both have an overload the Float's is a template: that makes
// the Int's the better match for two integers.

#include <kiln/value.h>

#include <initializer_list>

namespace kiln {

namespace detail {

enum class ScalarOp {
#define KILN_PRIMITIVE(enumerator, value, name, ...) name = value,
#include <kiln/operations.def>
};

KILN_API Value apply(ScalarOp op, std::initializer_list<Value> operands, Where where);
KILN_API void check_unrolled(int count, Where where);

template <class Result, ScalarOp Op, class First, class... Rest>
Result apply(const Operand<First> &first, const Rest &...rest) {
  return Result(apply(Op, {first, rest...}, first.where).node());
}

} // namespace detail

using BoolOperand = Operand<Bool>;
using IntOperand = Operand<Int>;
using FloatOperand = Operand<Float>;

// clang-format off
#define KILN_UNARY(Result, name, T, op) \
  inline Result name(const Operand<T> &x) { return detail::apply<Result, detail::ScalarOp::op>(x); }
#define KILN_BINARY(Result, name, T, op) \
  inline Result name(const Operand<T> &a, const Operand<T> &b) { \
    return detail::apply<Result, detail::ScalarOp::op>(a, b); \
  }

KILN_BINARY(Bool, operator&, Bool, bit_and)
KILN_BINARY(Bool, operator|, Bool, bit_or)
KILN_BINARY(Bool, operator^, Bool, bit_xor)
KILN_BINARY(Bool, operator!=, Bool, bit_xor)

KILN_BINARY(Int, operator+, Int, add)
KILN_BINARY(Int, operator-, Int, subtract)
KILN_BINARY(Int, operator*, Int, multiply)
/// A zero divisor is an error in a mask or a score function, and gives 0 in a kernel of your own.
KILN_BINARY(Int, operator/, Int, divide) ///< Rounds down.
KILN_BINARY(Int, operator%, Int, modulo) ///< Has the divisor's sign.
KILN_BINARY(Int, operator&, Int, bit_and)
KILN_BINARY(Int, operator|, Int, bit_or)
KILN_BINARY(Int, operator^, Int, bit_xor)
KILN_BINARY(Int, min, Int, min)
KILN_BINARY(Int, max, Int, max)
KILN_UNARY(Int, operator-, Int, negate)
KILN_UNARY(Int, abs, Int, abs)
KILN_BINARY(Bool, operator==, Int, equal)
KILN_BINARY(Bool, operator!=, Int, not_equal)
KILN_BINARY(Bool, operator<, Int, less)
KILN_BINARY(Bool, operator<=, Int, less_equal)

template <class = void> KILN_BINARY(Float, operator+, Float, add)
template <class = void> KILN_BINARY(Float, operator-, Float, subtract)
template <class = void> KILN_BINARY(Float, operator*, Float, multiply)
template <class = void> KILN_BINARY(Float, operator/, Float, divide)
template <class = void> KILN_BINARY(Float, min, Float, min) ///< Ignores a NaN, as fmin does.
template <class = void> KILN_BINARY(Float, max, Float, max)
template <class = void> KILN_UNARY(Float, operator-, Float, negate)
template <class = void> KILN_UNARY(Float, abs, Float, abs)
template <class = void> KILN_BINARY(Bool, operator==, Float, equal)
template <class = void> KILN_BINARY(Bool, operator!=, Float, not_equal)
template <class = void> KILN_BINARY(Bool, operator<, Float, less)
template <class = void> KILN_BINARY(Bool, operator<=, Float, less_equal)

// The functions of Floats, such as exp, floor and atan2.
#define KILN_FUNCTION(enumerator, value, name, arity, ...) KILN_##arity(Float, name, Float, name)
#include <kiln/operations.def>

#undef KILN_UNARY
#undef KILN_BINARY

// Both sides are always evaluated. These take a Bool with no conversion. Otherwise the built-in
// operators would match as well, through the `operator bool` that diagnoses a misplaced `if`.
inline Bool operator&&(const Bool &a, const BoolOperand &b) { return BoolOperand(a, b.where) & b; }
inline Bool operator||(const Bool &a, const BoolOperand &b) { return BoolOperand(a, b.where) | b; }
Bool operator&&(const Bool &a, std::same_as<bool> auto b) { return a & b; }
Bool operator||(const Bool &a, std::same_as<bool> auto b) { return a | b; }
Bool operator&&(std::same_as<bool> auto a, const Bool &b) { return a & b; }
Bool operator||(std::same_as<bool> auto a, const Bool &b) { return a | b; }
KILN_API Bool operator!(const Bool &x);
// clang-format on

KILN_API Bool operator==(const BoolOperand &a, const BoolOperand &b);
KILN_API Int operator~(const IntOperand &x);
/// A negative count shifts by 0, and a count past 63 shifts every bit out.
KILN_API Int operator<<(const IntOperand &x, const IntOperand &count);
KILN_API Int operator>>(const IntOperand &x, const IntOperand &count);
KILN_API Float sigmoid(const FloatOperand &x);

inline Bool operator>(const IntOperand &a, const IntOperand &b) { return b < a; }
inline Bool operator>=(const IntOperand &a, const IntOperand &b) { return b <= a; }
template <class = void>
Bool operator>(const FloatOperand &a, const FloatOperand &b) {
  return b < a;
}
template <class = void>
Bool operator>=(const FloatOperand &a, const FloatOperand &b) {
  return b <= a;
}

/// min(max(x, low), high)
inline Int clamp(const IntOperand &x, const IntOperand &low, const IntOperand &high) {
  return min({max(x, low), x.where}, high);
}
template <class = void>
Float clamp(const FloatOperand &x, const FloatOperand &low, const FloatOperand &high) {
  return min(FloatOperand(max(x, low), x.where), high);
}

/// `condition ? a : b`, with both sides evaluated.
inline Bool select(const BoolOperand &condition, const BoolOperand &a, const BoolOperand &b) {
  return detail::apply<Bool, detail::ScalarOp::select>(condition, a, b);
}
inline Int select(const BoolOperand &condition, const IntOperand &a, const IntOperand &b) {
  return detail::apply<Int, detail::ScalarOp::select>(condition, a, b);
}
template <class = void>
Float select(const BoolOperand &condition, const FloatOperand &a, const FloatOperand &b) {
  return detail::apply<Float, detail::ScalarOp::select>(condition, a, b);
}

template <std::derived_from<Value> T>
T &operator+=(T &a, const Operand<std::type_identity_t<T>> &b) {
  return a = Operand<T>(a, b.where) + b;
}
template <std::derived_from<Value> T>
T &operator-=(T &a, const Operand<std::type_identity_t<T>> &b) {
  return a = Operand<T>(a, b.where) - b;
}
template <std::derived_from<Value> T>
T &operator*=(T &a, const Operand<std::type_identity_t<T>> &b) {
  return a = Operand<T>(a, b.where) * b;
}
template <std::derived_from<Value> T>
T &operator/=(T &a, const Operand<std::type_identity_t<T>> &b) {
  return a = Operand<T>(a, b.where) / b;
}

/// term(0) || ... || term(count - 1), unrolled. `count` is at most 64.
template <std::invocable<int> Term>
Bool any(int count, Term term, Where where = Where::current()) {
  detail::check_unrolled(count, where);
  Bool result(false, where);
  for (int i = 0; i < count; ++i)
    result = BoolOperand(result, where) || term(i);
  return result;
}

/// term(0) + ... + term(count - 1), unrolled. `count` is at most 64.
template <std::invocable<int> Term>
auto sum(int count, Term term, Where where = Where::current()) {
  detail::check_unrolled(count, where);
  decltype(Int(0) + term(0)) result(0, where);
  for (int i = 0; i < count; ++i)
    result += {term(i), where};
  return result;
}

} // namespace kiln
