#pragma once

// Sizes that are traced like any other integers, and that the host computes.

#include "dsl/node.h"
#include "runtime/export/interface.h"
#include "runtime/recipes/builder.h"

namespace kiln::runtime {

/// Gives the value of an integer scalar, or of an extent of a tensor.
using ReadSize = std::function<Size(const trace::Node &parameter, int dim, Where use)>;

/// A boolean becomes 1 or 0. Throws ErrorKind::trace for what only a device can compute.
Size to_size(const trace::Node &node, const ReadSize &read);

/// In the words of RoutineParameter::shape.
std::string to_postfix(const HostExpression &size, const Interface &interface);

} // namespace kiln::runtime
