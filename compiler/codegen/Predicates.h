#pragma once

#include "llvm/IR/Function.h"

namespace kiln::compiler {

/// Keeps LLVM's back end from rewriting the logic that chooses between two floats.
void pinPredicates(llvm::Function &function);

} // namespace kiln::compiler
