#pragma once

#include "runtime/support/fork.h"

#include <kiln/kernel.h>

#include <list>
#include <mutex>

namespace kiln::kernels {

/// A kernel and, if it is to be specialized, its versions for the shapes and scalars seen so far.
class KernelFamily {
public:
  KernelFamily(Kernel general, bool specializes)
      : general_(std::move(general)), specializes_(specializes) {}

  const Kernel &general() const { return general_; }

  const Kernel &select(const Bindings &bindings) {
    if (!specializes_)
      return general_;
    const std::scoped_lock lock(mutex_);
    for (const Kernel &kernel : specialized_)
      if (kernel.is_specialized_for(bindings))
        return kernel;
    return specialized_.emplace_back(general_.specialize(bindings));
  }

private:
  const Kernel general_;
  const bool specializes_;
  runtime::Mutex mutex_;
  std::list<Kernel> specialized_;
};

} // namespace kiln::kernels
