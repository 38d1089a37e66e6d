#pragma once

// `bound_scalar` and `bound_tensor` in two halves, for a caller that has no need to search.

#include "dsl/trace.h"

namespace kiln::trace {

using BoundValue = decltype(Binding::value);

/// Null if the parameter is not bound.
inline const BoundValue *find_value(const Parameter &parameter, const Bindings &bindings) {
  const Binding *binding = bindings.find(parameter.name);
  return binding ? &binding->value : nullptr;
}

Number checked_scalar(const Parameter &parameter, const BoundValue *given);
const Tensor &checked_tensor(const Parameter &parameter, const BoundValue *given);

} // namespace kiln::trace
