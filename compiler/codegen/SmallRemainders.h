#pragma once

#include "llvm/IR/Function.h"

namespace kiln::compiler {

/// Rewrites each remainder of a provably small number by a constant as two multiplications.
void expandSmallRemainders(llvm::Function &function);

} // namespace kiln::compiler
