#pragma once

// The ops that a loop's first iteration skips once FoldPrologues.cpp has taken its prologue away:
// an MMA, the wait for its right operand just before it, and the release of that slot.

#include "compiler/codegen/Emitter.h"

namespace kiln::compiler {

/// A unit attribute on each of the three.
constexpr llvm::StringLiteral kLaggingAttribute = "kiln.lagging";

void emitLagging(Emitter &e, mlir::Operation &op);

} // namespace kiln::compiler
