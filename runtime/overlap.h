#pragma once

// Whether strided tensors share a byte. That is an integer program, but an easy one for any layout
// that slicing and permuting make. One that is too hard counts as an overlap.

#include <kiln/tensor.h>

namespace kiln::runtime {

/// Both take tensors that have elements.
bool overlaps_itself(const Tensor &tensor);
bool overlap(const Tensor &a, const Tensor &b);

} // namespace kiln::runtime
