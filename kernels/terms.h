#pragma once

// The operands of attention's products. Those of 16 bits or fewer are multiplied as they are.
//
// The tensor cores have no f32 product, so each f32 row becomes `unit * (high + low)`: the *unit*
// is a power of two that brings the row's largest element to the top of f16's range, and the other
// two are f16 *terms*. They hold 23 bits of every element that is within 2^16 of the largest. Three
// products of terms then give f32's accuracy in half the time of the language's own f32 `dot`, or
// of three products in tf32. The first term alone has tf32's 11 bits.

#include "kernels/batch.h"

namespace kiln::kernels {

/// How many terms the inputs become. 0 leaves them as they are.
constexpr int count_terms(DType dtype, bool allows_tf32) {
  return dtype != DType::f32 ? 0 : allows_tf32 ? 1 : 2;
}

/// Some tokens' rows, as `units * (high + low)`. Rows of 16 bits or fewer have only `high`.
struct Terms {
  /// Splits a tile that is already on chip into `count` terms.
  static Terms of(const Tile &tile, int count);

  Tile high;
  std::optional<Tile> low = {};
  /// The rows' units as a column, and laid across a tile of so many rows, for f32.
  std::optional<Tile> units = {};
  std::function<Tile(int rows)> units_across = {};
};

/// The tensor cores cut their sums toward zero, so the errors of one accumulator all lean one way.
/// A sum is more exact in parts, each with registers of its own. Scores get more care than dP,
/// since the exponential magnifies their errors.
enum class Care { usual, most };

/// The product of each row of `a`, which is of `side`, with each of `b`. The bits are the same if
/// the two are exchanged, because every kernel must round a large score alike.
Tile dot_rows(const Terms &a, const Terms &b, Side side, Care care,
              const std::optional<Tile> &addend = {}, Where where = Where::current());
/// The product of `weights` with `rows`.
Tile weighted(const Tile &weights, const Terms &rows, Where where = Where::current());
/// `sum` plus the product of `weights` with `rows`.
Tile add_weighted(const Tile &sum, const Tile &weights, const Terms &rows,
                  Where where = Where::current());

/// Q, K, V or dO, as products read it. The terms of an f32 tensor such as "q" are "q_high", "q_low"
/// and "q_units", which `write_terms` has written.
class TermsTensor {
public:
  TermsTensor(const Global &tensor, const std::string &name, int dim, int count);

  Terms load(const Span &span, const Int &head, const Range &tokens, const Range &dims,
             Where where = Where::current()) const;
  /// `read` loads `rows` of a tensor of this one's shape, and `place` gives a row's head and token.
  Terms load(const std::function<Tile(const Global &)> &read, const Span &span, int rows,
             const std::function<std::pair<Int, Int>(const Int &row)> &place) const;

private:
  int count_;
  Global high_, low_;
  Table<float, 4> units_;
};

/// Traces the kernel that turns "terms_source" into "terms_high", "terms_low" and "terms_units", of
/// which the last has one column.
void write_terms(int count);

} // namespace kiln::kernels
