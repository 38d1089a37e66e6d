#pragma once

// Values that a mask or score function reads and that the caller binds at each launch.

#include <kiln/bindings.h>
#include <kiln/double.h>
#include <kiln/half.h>

#include <initializer_list>
#include <string_view>

namespace kiln {

/// When a Table's contents are last written. On sm90 and sm100 a kernel starts while the one before
/// it in the stream still runs, and waits for that one before it touches memory.
enum class Written {
  any_time,
  /// The previous kernel is one of Kiln's and does not write the table, so reads need not wait.
  before_previous_kernel,
};

namespace detail {

KILN_API Value declare_scalar(std::string_view name, DType dtype, Where where);
KILN_API Value declare_table(std::string_view name, DType dtype, int rank, Where where);
KILN_API Value declare_table(std::string_view name, DType dtype, int rank, Written written,
                             Where where);
KILN_API Value lookup(const Value &table, std::initializer_list<IntOperand> indices);
KILN_API std::string_view parameter_name(const Value &parameter);

/// The traced type of what memory holds as a T.
template <class T>
using Traced = std::conditional_t<
    std::same_as<T, bool>, Bool,
    std::conditional_t<std::integral<T>, Int,
                       std::conditional_t<std::same_as<T, double>, Double, Float>>>;

} // namespace detail

/// An int32_t, int64_t, float or double that is bound at launch, so that a new value compiles
/// nothing.
template <class T>
class Scalar : public detail::Traced<T> {
  static_assert(size_of(dtype_of<T>()) >= 4,
                "a Scalar is an int32_t, an int64_t, a float or a double");

public:
  explicit Scalar(std::string_view name, Where where = Where::current())
      : detail::Traced<T>(detail::declare_scalar(name, dtype_of<T>(), where).node()) {}

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): `{window = 1024}` reads as a keyword.
  Binding operator=(detail::Number auto value) const {
    if constexpr (std::integral<decltype(value)>)
      return {detail::parameter_name(*this), static_cast<int64_t>(value)};
    else
      return {detail::parameter_name(*this), static_cast<double>(value)};
  }
};

/// Any Table of this rank whose elements read as an Element: Bool, Int, Float or Double.
///
/// An index outside the table is an error if a visible pair depends on the element. An extent of 1
/// broadcasts, and no read is ever out of bounds.
template <class Element, int Rank>
class TableOf {
  static_assert(Rank >= 1 && Rank <= 4, "a table has rank 1 to 4");
  using Index = const IntOperand &;

public:
  Element operator()(Index i) const
    requires(Rank == 1)
  {
    return read({i});
  }
  Element operator()(Index i, Index j) const
    requires(Rank == 2)
  {
    return read({i, j});
  }
  Element operator()(Index i, Index j, Index k) const
    requires(Rank == 3)
  {
    return read({i, j, k});
  }
  Element operator()(Index i, Index j, Index k, Index l) const
    requires(Rank == 4)
  {
    return read({i, j, k, l});
  }

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): `{doc = ids}` reads as a keyword.
  Binding operator=(const Tensor &tensor) const { return {detail::parameter_name(table_), tensor}; }

protected:
  explicit TableOf(const Value &table) : table_(table) {}

private:
  Element read(std::initializer_list<IntOperand> indices) const {
    return Element(detail::lookup(table_, indices).node());
  }

  Value table_;
};

/// A tensor of T that is bound at launch and read by element.
template <class T, int Rank>
class Table : public TableOf<detail::Traced<T>, Rank> {
  static_assert(dtype_of<T>() != DType::i8, "a Table holds no int8_t; load tiles from a Global");
  using Base = TableOf<detail::Traced<T>, Rank>;

public:
  explicit Table(std::string_view name, Where where = Where::current())
      : Base(detail::declare_table(name, dtype_of<T>(), Rank, where)) {}
  Table(std::string_view name, Written written, Where where = Where::current())
      : Base(detail::declare_table(name, dtype_of<T>(), Rank, written, where)) {}
  using Base::operator=;
};

} // namespace kiln
