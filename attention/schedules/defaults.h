#pragma once

// Looks up the default schedule of a kernel. defaults.cpp has the table, with its reasons.

#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"
#include "support/target.h"

namespace kiln::attention {

using namespace kernels;

enum class BackwardKernel {
  main,            ///< It computes dK, and also dV and dQ as far as its `split` says.
  main_without_dq, ///< The same, for a call whose `split` must be at least 1.
  small_main,      ///< The same, for at most 64 keys.
  long_main,       ///< The same, for long loops that add to the sums of dQ.
  dv,
  dq,
  delta,
  round_dq,
};

Schedule default_schedule(compiler::Target target, const Variant &variant, const ShapeClass &shape);
Schedule default_schedule(compiler::Target target, const BackwardClass &backward,
                          BackwardKernel kernel);
/// Whether the kernel for dQ has room for a tile of `out` beside its default tiles.
bool has_room_for_out(compiler::Target target, const BackwardClass &backward);
Schedule default_gemm_schedule(compiler::Target target);

} // namespace kiln::attention
