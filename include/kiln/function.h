#pragma once

#include <kiln/value.h>

#include <array>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

namespace kiln {

namespace trace {
struct Region;
} // namespace trace

namespace detail {

enum class ScalarType { boolean, integer, real };

template <class T>
constexpr ScalarType scalar_type = std::same_as<T, Bool>  ? ScalarType::boolean
                                   : std::same_as<T, Int> ? ScalarType::integer
                                                          : ScalarType::real;

/// What a user's function returned, as a traced value of its own type.
template <class T>
Value returned(const T &value, Where where) {
  if constexpr (std::derived_from<T, Value>)
    return value;
  else if constexpr (std::same_as<T, bool>)
    return Bool(value, where);
  else if constexpr (std::integral<T>)
    return Int(value, where);
  else
    return Float(value, where);
}

using ScalarBody = std::function<Value(std::span<const Value>)>;
using TracedBody = std::shared_ptr<const trace::Region>;

KILN_API TracedBody trace_function(std::string_view role, ScalarType result,
                                   std::span<const ScalarType> arguments, const ScalarBody &body,
                                   Where where);
KILN_API Value call(const trace::Region *function, std::initializer_list<Value> arguments);

} // namespace detail

template <class Signature>
class Function;

/// A function of Bools, Ints and Floats. Construction calls the C++ function once, to trace it, so
/// its captures need not outlive this object.
template <class Result, class... Arguments>
class Function<Result(Arguments...)> {
public:
  Function() = default;
  /// `role` names the function in errors.
  template <std::invocable<Arguments...> Body>
    requires(!std::same_as<Body, Function>)
  Function(const Body &body, Where where = Where::current(), std::string_view role = "function")
      : body_(detail::trace_function(
            role, detail::scalar_type<Result>,
            std::array<detail::ScalarType, sizeof...(Arguments)>{detail::scalar_type<Arguments>...},
            [&](std::span<const Value> values) {
              return [&]<size_t... I>(std::index_sequence<I...>) {
                return detail::returned(body(Arguments(values[I].node())...), where);
              }(std::index_sequence_for<Arguments...>());
            },
            where)) {}

  bool empty() const { return !body_; }

  /// Records the function's operations on these arguments. It must not be empty.
  Result operator()(const Arguments &...arguments) const {
    return Result(detail::call(body_.get(), {arguments...}).node());
  }

  /// For Kiln's own use.
  const trace::Region *region() const { return body_.get(); }

private:
  detail::TracedBody body_;
};

} // namespace kiln
