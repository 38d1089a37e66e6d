#pragma once

#include "kernels/dropout.h"

#include <kiln/attention.h>

#include <array>

namespace kiln::kernels {

/// The values of a TracedDropout's parameters.
std::array<Binding, 5> dropout_bindings(const Dropout &dropout);

/// Throws ErrorKind::argument for a bad probability, or unless there is one seed.
void expect_dropout(const Dropout &dropout);

} // namespace kiln::kernels
