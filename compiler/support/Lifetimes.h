#pragma once

#include "mlir/IR/Operation.h"

namespace kiln::compiler {

/// A stretch of a sequential kernel, from one op to another.
struct Lifetime {
  int64_t first = INT64_MAX;
  int64_t last = -1;

  void extend(Lifetime other) {
    *this = {std::min(first, other.first), std::max(last, other.last)};
  }
  bool overlaps(Lifetime other) const { return first <= other.last && other.first <= last; }
};

/// Numbers a kernel's ops in the order in which they end.
class Lifetimes {
public:
  explicit Lifetimes(mlir::Operation *kernel) {
    kernel->walk([&](mlir::Operation *op) { numbers.try_emplace(op, numbers.size()); });
  }

  /// From its op to its last use, or to the end of the loop or branch that holds that use.
  Lifetime of(mlir::OpResult value) const {
    int64_t first = numbers.at(value.getOwner());
    Lifetime lifetime{first, first};
    for (mlir::Operation *user : value.getUsers())
      lifetime.extend({first, numbers.at(value.getParentBlock()->findAncestorOpInBlock(*user))});
    return lifetime;
  }

private:
  llvm::DenseMap<mlir::Operation *, int64_t> numbers;
};

} // namespace kiln::compiler
