#pragma once

// Solves a mask for its column.
//
// A mask is *affine* in some variables if it is a boolean combination of conditions that do not
// involve them and of linear inequalities in them. Such a mask is a union of clauses, and each
// clause leaves one range of columns:
//
//   k <= q && (k < sinks || q - k < w)   is   {k - q <= 0, k - sinks + 1 <= 0}
//                                        or   {k - q <= 0, -k + q - w + 1 <= 0}
//
// With variables {k}, anything may depend on q and the ranges are exact for one row. With {q, k},
// q appears only linearly, so each inequality is loosest and tightest at the ends of a block of
// rows. That gives the columns which some row *may* see, and those which every row *must* see.

#include "compiler/analysis/LinearForm.h"

namespace kiln::compiler {

/// A boolean, or its negation.
struct Literal {
  mlir::Value value;
  bool holds = true;
};

/// A literal that is the conjunction or the disjunction of two others.
struct Junction {
  bool isAnd = true;
  std::array<Literal, 2> operands;
};

/// Looks through negations.
Literal stripNot(Literal literal);
std::optional<Junction> matchJunction(Literal literal);

/// Holds where every guard does and every limit is at most zero. A guard is a condition that does
/// not involve the variables.
struct Clause {
  llvm::SmallVector<Literal, 2> guards;
  llvm::SmallVector<LinearForm, 2> limits;
};
using Clauses = llvm::SmallVector<Clause, 2>;

/// Columns [lower, upper) as i32, within [0, end].
struct ColumnRange {
  mlir::Value lower;
  mlir::Value upper;
};

/// Whether to solve a comparison with a quotient by a constant, as in `k / 64 == block`.
enum class Quotients { Opaque, Solved };

class AffineMask {
public:
  /// `predicate` takes (q, k) and yields whether q sees k.
  AffineMask(mlir::Block &predicate, llvm::ArrayRef<mlir::Value> variables,
             Quotients quotients = Quotients::Opaque);

  bool dependsOnVariables(mlir::Value value) const { return dependent.contains(value); }

  /// Nothing if the literal is not affine, or needs more than a few clauses.
  std::optional<Clauses> solve(Literal literal);

  /// Clauses that hold wherever the literal does, and perhaps elsewhere: whatever is not affine is
  /// taken to be true.
  Clauses cover(Literal literal);

  /// The range that `clause` leaves of [0, end). `resolve` supplies the value of each guard, and of
  /// each term other than k. Its `sign` is positive if a larger value hides more.
  ColumnRange emitRange(mlir::ImplicitLocOpBuilder &b, const Clause &clause, mlir::Value end,
                        llvm::function_ref<mlir::Value(mlir::Value, int64_t sign)> resolve);

private:
  std::optional<Clauses> solveComparison(mlir::arith::CmpIOp comparison, bool holds);
  std::optional<Clauses> solveLimit(LinearForm limit);
  std::optional<Clauses> solveQuotient(LinearForm limit, ir::FloorDivOp quotient);
  std::optional<Clauses> combine(bool isAnd, std::optional<Clauses> lhs,
                                 std::optional<Clauses> rhs);

  mlir::Value column;
  llvm::SmallVector<mlir::Value, 2> variables;
  Quotients quotients;
  llvm::DenseSet<mlir::Value> dependent;
  IntegerRanges ranges;
  Linearizer linearizer{ranges};
  /// A mask is a graph, and may be exponentially larger as a tree.
  int stepsLeft = 4096;
};

} // namespace kiln::compiler
