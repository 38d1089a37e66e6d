#pragma once

// The little that planning needs of threads: who they are, loops, and warp-wide votes.

#include "compiler/support/Scalar.h"

namespace kiln::compiler {

Scalar emitLane(mlir::ImplicitLocOpBuilder &b);
Scalar emitThread(mlir::ImplicitLocOpBuilder &b);

void emitIf(Scalar condition, llvm::function_ref<void()> body);

/// `for (i = start; i < end; i += step)`, in the type of `start`.
void emitFor(Scalar start, Scalar::Operand end, Scalar::Operand step,
             llvm::function_ref<void(Scalar)> body);

using State = llvm::SmallVector<Scalar>;

/// `while (condition(state)) state = step(state)`. Returns the last state.
State emitWhile(const State &initial, llvm::function_ref<Scalar(const State &)> condition,
                llvm::function_ref<State(const State &)> step);

/// One bit for each lane in which `holds` is true.
Scalar emitBallot(Scalar holds);

/// The minimum or maximum over the warp, for i1 (false is less than true), i32 and i64.
Scalar emitWarpMin(Scalar value);
Scalar emitWarpMax(Scalar value);
/// For i32.
Scalar emitWarpSum(Scalar value);

Scalar emitCountBits(Scalar bits);
/// The index of the lowest set bit, or 32 if there is none.
Scalar emitLowestBit(Scalar bits);
Scalar emitHighestBit(Scalar bits);

} // namespace kiln::compiler
