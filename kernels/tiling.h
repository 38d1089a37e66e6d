#pragma once

// The arithmetic with which kernels cut their tensors into tiles.

#include <kiln/loops.h>
#include <kiln/schedule.h>

namespace kiln::kernels {

/// For integers on the host and for traced ones.
template <class Integer>
auto ceil_divide(const Integer &a, int b) {
  return (a + (b - 1)) / b;
}

/// The shape of a Global of [batch, heads, length, `dim`].
inline Dims by_heads(int64_t dim) { return {dynamic, dynamic, dynamic, dim}; }

/// How many heads, in whole groups, fit the schedule's `section_kib` of L2 together. A work loop
/// finishes that many before it starts on the next.
inline Int heads_in_l2(const Int &bytes_per_group, int64_t group, const Int &all_heads,
                       const Schedule &schedule) {
  const Int groups = max(*schedule.get("section_kib") * 1024 / bytes_per_group, 1);
  return max(min(groups * group, all_heads), 1);
}

} // namespace kiln::kernels
