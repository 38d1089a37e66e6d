#pragma once

// What the serving kernels share in being traced.

#include "attention/schedules/choose.h"
#include "runtime/support/once_map.h"

#include <kiln/kernel.h>

namespace kiln::serving {

/// The kernel that `Body` traces for this shape class, made when it is first wanted.
template <auto Body, class Class>
const Kernel &kernel_for(const char *name, const Class &shape, const char *schedule = "") {
  static runtime::OnceMap<Class, Kernel> traced;
  return traced.get(shape, [&] {
    return std::make_unique<Kernel>(
        name, [&] { Body(shape); },
        Schedule::parse(schedule).with_defaults(kernels::helper_schedule()));
  });
}

} // namespace kiln::serving
