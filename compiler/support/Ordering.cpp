#include "compiler/support/Ordering.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

static bool hasOrderedLoad(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    if (auto load = dyn_cast<DirectLoadOp>(user))
      return load.getOrdered();
    return isa<BoxesOp, CutOp>(user) && hasOrderedLoad(user->getResult(0));
  });
}

bool isOrdered(Value tensor) { return hasOrderedLoad(getViewed(tensor)); }

bool hasOrderedAccess(Operation *op) {
  bool found = false;
  op->walk([&](Operation *inner) {
    if (isa<DirectLoadOp, StoreOp, ScatterOp>(inner))
      found |= isOrdered(inner->getOperand(isa<DirectLoadOp>(inner) ? 0 : 1));
    found |= isa<AtomicOp>(inner);
  });
  return found;
}

} // namespace kiln::compiler
