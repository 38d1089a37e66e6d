#pragma once

// Differentiates score functions, so that callers of `Attention::backward` write no derivatives.
//
// The side of a `select`, `min` or `max` that is not taken contributes exactly 0, even where it is
// NaN. At a tie `min` and `max` take their first operand, and `abs` has slope 0 at 0. Nothing flows
// through an Int, a Bool, `floor` or `rint`. Slopes are computed in f32, even those of a Double.

#include <kiln/variant.h>

#include <string_view>
#include <vector>

namespace kiln {

/// d(result) / d(score), as a function of the same arguments. It is empty where that is always 1.
KILN_API Score derivative(const Score &score);

/// One place where a score function reads a table.
struct TableDerivative {
  /// Takes the arguments of Score::Traced.
  using Index = Function<Int(Float, Int, Int, Int, Int, Int, Int, Int)>;

  std::vector<Index> indices; ///< One for each of the table's dimensions, not yet clamped.
  Score partial;              ///< d(result) / d(the element read); empty where that is always 1.
};

/// One for each read of the table through which a gradient flows. Throws ErrorKind::argument if
/// there is none, or the table does not hold floats.
KILN_API std::vector<TableDerivative> derivatives(const Score &score, std::string_view table);

} // namespace kiln
