#pragma once

// Softmaxes over two separate sets of keys merge into one by their LSEs. A sink is such a set too:
// its LSE is its logit, and its output is 0.

#include <kiln/scalar.h>

namespace kiln::kernels {

/// log(exp(a) + exp(b)), for any two LSEs that are not NaN.
inline Float merged_lse(const Float &a, const Float &b) {
  return max(a, b) + log(1 + exp(select(a == b, 0, -abs(a - b))));
}

/// The fraction of the merged softmax that falls to the set with `lse`. It is NaN if both sets are
/// empty.
inline Float share_of(const Float &lse, const Float &other_lse) { return sigmoid(lse - other_lse); }

} // namespace kiln::kernels
