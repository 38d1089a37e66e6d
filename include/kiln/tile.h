#pragma once

// The tile language, in which a Kernel's body is written. It is sequential: the compiler derives
// warp roles, asynchronous copies and all synchronization from the Kernel's schedule.
// docs/reference/dsl.md introduces it.

#include <kiln/boxes.h>
#include <kiln/function.h>
#include <kiln/parameter.h>
#include <kiln/scalar.h>

#include <concepts>
#include <functional>
#include <optional>
#include <tuple>
#include <vector>

namespace kiln {

/// `size` consecutive rows or columns.
struct Range {
  Int first;
  int size = 0;
};

/// A traced scalar or a C++ number, as a traced value of its own type, with the line that passed
/// it.
struct AnyScalar : Value {
  template <class T>
    requires std::is_arithmetic_v<T> || std::derived_from<T, Bool> || std::derived_from<T, Int> ||
                 std::derived_from<T, Float> || std::derived_from<T, Double>
  AnyScalar(const T &value, Where where = Where::current())
      : Value(detail::returned(value, where)), where(where) {}

  Where where;
};

/// A small matrix of e4m3, f16, bf16, f32, i8, i32 or booleans, held on chip.
class KILN_API Tile : public Value {
public:
  using Value::Value;
  int rows() const;
  int columns() const;
  DType dtype() const;
};

/// In a Global's shape, an extent that is known only at launch.
constexpr int64_t dynamic = -1;

/// A tensor parameter that a kernel loads tiles from or stores tiles to, or one of i64 for
/// `scatter_add`.
class KILN_API Global {
public:
  Global(std::string_view name, DType dtype, const Dims &shape, Where where = Where::current());

  DType dtype() const;
  Int extent(int dim, Where where = Where::current()) const;
  /// The part at `index` of the first dimension. Loads and stores take a part of rank 2.
  Global operator[](const IntOperand &index) const;
  /// At most `count` rows from `first` of a part of rank 2. Whatever follows them is past the end.
  /// A tile must not start before them.
  Global rows(const Int &first, const Int &count, Where where = Where::current()) const;
  /// A part of rank 2 with its rows in this order, for `load`, `store` and `store_add`. The first
  /// row of a tile of n rows is rounded down to a multiple of gcd(n, the volume of a box).
  Global in_boxes(const Boxes &order, Where where = Where::current()) const;

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): `{input = x}` reads as a keyword.
  Binding operator=(const Tensor &tensor) const {
    return {detail::parameter_name(tensor_), tensor};
  }

private:
  friend struct GlobalAccess;
  Value tensor_;
  std::vector<Int> indices_;
  std::optional<std::pair<Int, Int>> rows_; ///< The first row and the end, as `rows` sets them.
  Boxes order_;
};

/// Elements past the matrix's end load as zeros, and are not stored. A kernel may load a tensor
/// that it also writes: a work item's loads and stores of such a tensor take effect in the order of
/// the calls.
KILN_API Tile load(const Global &matrix, const Range &rows, const Range &columns,
                   Where where = Where::current());
/// Casts the tile to the matrix's dtype and writes it from (`row`, `column`).
KILN_API void store(const Global &matrix, const Int &row, const Int &column, const Tile &tile,
                    Where where = Where::current());

/// Says where a tile's row lies in memory: at the first row of the matrix returned. All the
/// matrices must be parts of one tensor.
using RowFinder = std::function<Global(const Int &row)>;

/// Loads the rows in runs of `run`, each from where `find` says that its first row is.
KILN_API Tile load_runs(const RowFinder &find, const Range &rows, int run, const Range &columns,
                        Where where = Where::current());
/// Stores row i of the tile where `find(i)` says, from `column`.
KILN_API void store_rows(const RowFinder &find, const Int &column, const Tile &tile,
                         Where where = Where::current());
/// Stores row i of the tile where `find(numbers[i])` says. `numbers` is a column of i32.
KILN_API void store_rows(const Tile &numbers, const RowFinder &find, const Int &column,
                         const Tile &tile, Where where = Where::current());

/// Adds the tile to an f32 matrix, atomically by element.
KILN_API void store_add(const Global &matrix, const Int &row, const Int &column, const Tile &tile,
                        Where where = Where::current());
/// As `store_add`, but adds row i of the tile where `find(i)` says.
KILN_API void store_add_rows(const RowFinder &find, const Int &column, const Tile &tile,
                             Where where = Where::current());

/// Adds to an element of an i32 matrix, once for the work item, and gives what it held, or -1 if it
/// is out of bounds. Later loads see what any work item stored before an earlier call on that
/// element.
KILN_API Int fetch_add(const Global &matrix, const Int &row, const Int &column, const Int &amount,
                       Where where = Where::current());
/// Whether this is the last of `expected` calls on an element of an i32 matrix. If so, later loads
/// see what each caller stored before its call. It never waits. The element must be 0 before the
/// first call, and is 0 again after the last.
KILN_API Bool arrives_last(const Global &matrix, const Int &row, const Int &column,
                           const Int &expected, Where where = Where::current());

/// An element of a tensor for each element of a tile that starts at (`row`, `column`).
struct Places {
  Int row;
  Int column;
  Tile tile;
  /// One function of (value, row, column) for each of the tensor's dimensions. They clamp, as a
  /// Table's indices do.
  std::vector<Function<Int(Float, Int, Int)>> indices;
};

/// Adds each value at its place, atomically, after summing on chip the values that share a place.
/// The tensor holds f32, or i64 for sums that are rounded to integers and so are the same in any
/// order.
KILN_API void scatter_add(const Global &tensor, const Places &places, const Tile &values,
                          Where where = Where::current());
/// Raises each place of an f32 tensor, which must not be negative, to its values' largest
/// magnitude. NaN counts as the largest.
KILN_API void scatter_max_abs(const Global &tensor, const Places &places, const Tile &values,
                              Where where = Where::current());

/// An f32 tile.
KILN_API Tile zeros(int rows, int columns, Where where = Where::current());
KILN_API Tile zeros(int rows, int columns, DType dtype, Where where = Where::current());
/// To i8 or i32, a number rounds toward zero and saturates, and NaN gives 0. Only zero becomes
/// false.
KILN_API Tile cast(const Tile &tile, DType dtype, Where where = Where::current());

// `transpose`, `slice`, the joins and `permute_columns` move elements between threads, at a cost
// that the kernel's remarks report. An operand of a `dot` is transposed for free, and so is a load
// sliced for one, at multiples of 16 rows and 64 columns.

KILN_API Tile transpose(const Tile &tile, Where where = Where::current());
/// The `rows` x `columns` elements from (`row`, `column`), which must all be within the tile.
KILN_API Tile slice(const Tile &tile, int row, int column, int rows, int columns,
                    Where where = Where::current());
/// The rows of `top`, and then those of `bottom`.
KILN_API Tile join_rows(const Tile &top, const Tile &bottom, Where where = Where::current());
KILN_API Tile join_columns(const Tile &left, const Tile &right, Where where = Where::current());
/// Column j of the result is column `source(j)` of the tile. `source` is called while tracing, and
/// must name each column once.
KILN_API Tile permute_columns(const Tile &tile, const std::function<int(int)> &source,
                              Where where = Where::current());

// Sums and maxima of floats are f32, and those of integers and booleans are i32.

/// The column of each row's sum.
KILN_API Tile row_sums(const Tile &tile, Where where = Where::current());
/// The same for its maximum, which ignores NaN.
KILN_API Tile row_maxima(const Tile &tile, Where where = Where::current());
/// The row of each column's sum, or maximum.
KILN_API Tile column_sums(const Tile &tile, Where where = Where::current());
KILN_API Tile column_maxima(const Tile &tile, Where where = Where::current());

/// Adds to each element all those to its left.
KILN_API Tile row_prefix_sums(const Tile &tile, Where where = Where::current());
/// Adds to each element all those above it.
KILN_API Tile column_prefix_sums(const Tile &tile, Where where = Where::current());

/// Writes the tile to standard output on the emulator, each time that `when` holds. On a GPU it
/// writes nothing.
KILN_API void print(const Tile &tile, const Bool &when = true, Where where = Where::current());

/// The product of two tiles of one dtype, plus `addend`. Floats give f32. In e4m3 the sum keeps
/// only about 13 bits. In f32 it is as accurate as f32 arithmetic, and takes six products in bf16.
/// In i8 the result is an exact i32, which wraps only through `addend`.
KILN_API Tile dot(const Tile &a, const Tile &b, Where where = Where::current());
KILN_API Tile dot(const Tile &a, const Tile &b, const Tile &addend, Where where = Where::current());
/// One product of two f32 tiles in tf32: each element is cut toward zero, to 10 fraction bits, and
/// the sum is in f32.
KILN_API Tile dot_tf32(const Tile &a, const Tile &b, Where where = Where::current());
KILN_API Tile dot_tf32(const Tile &a, const Tile &b, const Tile &addend,
                       Where where = Where::current());

namespace detail {

KILN_API Tile map(const ScalarBody &element, std::initializer_list<ScalarType> parameters,
                  std::initializer_list<Tile> tiles, Where where);
KILN_API Value scalar_of(const Tile &tile, ScalarType type, Where where);
/// Each operand is a tile or a scalar.
KILN_API Tile apply_to_elements(ScalarOp op, std::initializer_list<Value> operands, Where where);

template <size_t I, class Result, class... Parameters>
auto parameter_of(std::function<Result(Parameters...)>)
    -> std::remove_cvref_t<std::tuple_element_t<I, std::tuple<Parameters...>>>;

template <class Element, size_t I, class T>
concept Declares =
    std::derived_from<decltype(parameter_of<I>(std::function(std::declval<Element>()))), T>;

/// What `map` passes as a function's I-th argument.
template <class Element, size_t I>
using ArgumentOf = std::conditional_t<Declares<Element, I, Bool>, Bool,
                                      std::conditional_t<Declares<Element, I, Int>, Int, Float>>;

} // namespace detail

/// The tile of `element(x...)`. A tile with one row or one column broadcasts along it.
///
/// The function takes each element as the Bool, Int or Float that it declares, where `auto` is a
/// Float. A Bool result gives a boolean tile, an Int one of i32, which wraps, and a Float one of
/// f32.
template <class Element, std::derived_from<Tile>... More>
Tile map(const Element &element, const Operand<Tile> &tile, const More &...more) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    const auto body = [&](std::span<const Value> values) {
      return detail::returned(element(detail::ArgumentOf<Element, I>(values[I].node())...),
                              tile.where);
    };
    return detail::map(body, {detail::scalar_type<detail::ArgumentOf<Element, I>>...},
                       {tile, more...}, tile.where);
  }(std::make_index_sequence<1 + sizeof...(More)>());
}

/// The element of a 1 x 1 tile, as a Bool, an Int or a Float. It may steer loops, branches and
/// loads.
template <class T>
  requires std::same_as<T, Bool> || std::same_as<T, Int> || std::same_as<T, Float>
T scalar_of(const Tile &tile, Where where = Where::current()) {
  return T(detail::scalar_of(tile, detail::scalar_type<T>, where).node());
}

/// The tile of `element(row, column)`. Its dtype follows the function's result, as in `map`.
KILN_API Tile tabulate(const Range &rows, const Range &columns,
                       const std::function<AnyScalar(Int, Int)> &element,
                       Where where = Where::current());
/// The column of `element(row)`.
KILN_API Tile tabulate(const Range &rows, const std::function<AnyScalar(Int)> &element,
                       Where where = Where::current());

/// The f32 tile of `element(value, row, column)`, for a tile that starts at (`row`, `column`).
KILN_API Tile map_at(const Int &row, const Int &column, const Tile &tile,
                     const Function<Float(Float, Int, Int)> &element,
                     Where where = Where::current());

/// The same if `condition` holds, and else the f32 tile as it is, at the cost of one branch.
KILN_API Tile map_at_if(const Bool &condition, const Int &row, const Int &column, const Tile &tile,
                        const Function<Float(Float, Int, Int)> &element,
                        Where where = Where::current());

/// A tile, or a scalar that stands for each of its elements.
struct TileOrScalar : Value {
  TileOrScalar(const Tile &tile) : Value(tile) {}
  template <std::convertible_to<AnyScalar> T>
  TileOrScalar(const T &scalar, Where where = Where::current())
      : Value(detail::returned(scalar, where)) {}
};

// Arithmetic gives i32 if neither side is a float, and otherwise f32. Division always gives f32.
// clang-format off
#define KILN_ELEMENTWISE(symbol, op, ...) \
  inline Tile operator symbol(const Operand<Tile> &a, const TileOrScalar &b) { \
    return detail::apply_to_elements(detail::ScalarOp::op, {__VA_ARGS__}, a.where); \
  } \
  inline Tile operator symbol(const AnyScalar &a, const Tile &b) { \
    return detail::apply_to_elements(detail::ScalarOp::op, {__VA_ARGS__}, a.where); \
  }
KILN_ELEMENTWISE(+, add, a, b)
KILN_ELEMENTWISE(-, subtract, a, b)
KILN_ELEMENTWISE(*, multiply, a, b)
KILN_ELEMENTWISE(/, divide, a, b)
KILN_ELEMENTWISE(==, equal, a, b)
KILN_ELEMENTWISE(!=, not_equal, a, b)
KILN_ELEMENTWISE(<, less, a, b)
KILN_ELEMENTWISE(<=, less_equal, a, b)
KILN_ELEMENTWISE(>, less, b, a)
KILN_ELEMENTWISE(>=, less_equal, b, a)
KILN_ELEMENTWISE(&&, bit_and, a, b)
KILN_ELEMENTWISE(||, bit_or, a, b)
#undef KILN_ELEMENTWISE
// clang-format on

inline Tile operator!(const Operand<Tile> &tile) {
  return detail::apply_to_elements(detail::ScalarOp::bit_xor, {tile, Bool(true)}, tile.where);
}

/// By element, `a` where a boolean tile holds and `b` elsewhere.
inline Tile select(const Operand<Tile> &condition, const TileOrScalar &a, const TileOrScalar &b) {
  return detail::apply_to_elements(detail::ScalarOp::select, {condition, a, b}, condition.where);
}

/// The running maximum and sum of a softmax that sees each row a few columns at a time.
class KILN_API OnlineSoftmax : public Value {
public:
  using Value::Value;
  explicit OnlineSoftmax(int rows, Where where = Where::current());

  struct Step {
    Tile weights; ///< exp(scale * scores - the new maximum)
    Tile rescale; ///< A column, by which to multiply anything accumulated from earlier weights.
  };
  /// Takes in more columns of f32 scores. `scale` must be positive.
  Step step(const Tile &scores, const Float &scale = 1, Where where = Where::current());
  /// The same with a column of scales. Weights and sums are 2^`boost` times as large, which must be
  /// the same for every step.
  Step step(const Tile &scores, const Tile &scales, int boost, Where where = Where::current());

  /// Two columns. A row that saw only -inf has a sum of 1 and an LSE of -inf.
  struct Totals {
    Tile sum;
    Tile lse;
  };
  Totals finish(Where where = Where::current()) const;
  /// A column: the error of rounding each LSE to f32. Where scores are huge, that error is the
  /// whole log of the number of keys that share the largest one.
  Tile lse_remainder(Where where = Where::current()) const;
};

} // namespace kiln
