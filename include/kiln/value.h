#pragma once

// The types of traced scalars. <kiln/scalar.h> has their operations.

#include <kiln/api.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <source_location>
#include <type_traits>
#include <utility>

namespace kiln {

namespace trace {
struct Node;
} // namespace trace

/// The user's line, which every traced operation records for errors and for the emulator's reports.
using Where = std::source_location;

/// A value that exists only when the kernel runs. Operating on it records the operation. It does
/// not convert to `bool`, so it cannot steer `if` or `?:`; use `select`.
class KILN_API Value {
public:
  /// For Kiln's own use.
  explicit Value(std::shared_ptr<const trace::Node> node);
  Value(const Value &other);
  /// A traced body runs once however often the kernel runs it, so assigning there to a variable
  /// from outside it is an error.
  Value &operator=(const Value &other);
  ~Value();

  /// For Kiln's own use.
  const std::shared_ptr<const trace::Node> &node() const { return node_; }

private:
  std::shared_ptr<const trace::Node> node_;
  uint64_t scopes_opened_before_;
};

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Number = Integer<T> || std::floating_point<T>;

KILN_API Value constant(bool value, Where where);
KILN_API Value constant(int64_t value, Where where);
KILN_API Value constant(float value, Where where);
KILN_API Value constant(double value, Where where);

} // namespace detail

class Float;
class Double;

class Bool : public Value {
public:
  using Value::Value;
  Bool(std::same_as<bool> auto value, Where where = Where::current())
      : Bool(detail::constant(value, where).node()) {}

  template <class T = void>
  explicit operator bool() const {
    static_assert(!std::is_void_v<T>,
                  "a traced value is known only when the kernel runs, so it cannot steer `if`, "
                  "`while` or `?:`; use kiln::select(condition, a, b)");
    return false;
  }
};

/// Behaves as an int64_t that wraps on overflow. The compiler narrows it where that is safe.
class KILN_API Int : public Value {
public:
  using Value::Value;
  Int(detail::Integer auto value, Where where = Where::current())
      : Int(detail::constant(static_cast<int64_t>(value), where).node()) {}
  /// Rounds toward zero and saturates at +-2^62. NaN gives 0.
  explicit Int(const Float &value, Where where = Where::current());
  explicit Int(const Double &value, Where where = Where::current());
  explicit Int(const Bool &value, Where where = Where::current());
};

/// An f32.
class KILN_API Float : public Value {
public:
  using Value::Value;
  Float(detail::Number auto value, Where where = Where::current())
      : Float(detail::constant(static_cast<float>(value), where).node()) {}
  Float(const Int &value, Where where = Where::current());
  explicit Float(const Double &value, Where where = Where::current());
  explicit Float(const Bool &value, Where where = Where::current());
};

/// A T, or whatever converts to one, with the line that passed it. Operators cannot have default
/// arguments, so this is how they learn the user's line.
template <class T>
struct Operand : T {
  Operand(const T &value, Where where = Where::current()) : T(value), where(where) {}
  template <std::convertible_to<T> From>
    requires(!std::derived_from<From, T>)
  Operand(const From &value, Where where = Where::current()) : T(value, where), where(where) {}

  Where where;
};

} // namespace kiln
