#pragma once

// A mask that a loop has built, such as one square for each of 300 images, is a long disjunction of
// terms that differ only in their numbers. Emitted term by term, it would take minutes to compile
// and far more registers than there are. So such terms become a loop again, which reads each
// term's numbers from the start of the plan:
//
//   k < 10 || k < 25 || ...     becomes     any i: k < plan[i]

#include "dialect/Dialect.h"

namespace kiln::compiler {

/// A loop in a predicate, which gives whether `term` holds for any `index` below `count`.
struct Union {
  mlir::Value result;
  mlir::Value index;
  mlir::Value term;
  int64_t count = 0;
  /// The term's reads of the plan.
  llvm::SmallVector<mlir::Value> numbers;
};

struct Unions {
  llvm::SmallVector<Union, 0> loops;
  /// What the plan must start with. Each is a constant or an argument of the kernel, and fits i32.
  llvm::SmallVector<mlir::Value> numbers;

  const Union *find(mlir::Value result) const;
};

/// Makes a loop of each large set of like terms that are affine in the column. No predicate may
/// keep one, so the calling pass must go on to replace the predicate's op.
Unions rollUnions(mlir::Block &predicate);

/// Marks a `kiln.mask` whose unions' numbers are in the plan.
constexpr llvm::StringLiteral kHasPlannedNumbers = "kiln.has_planned_numbers";

} // namespace kiln::compiler
