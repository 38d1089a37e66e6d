#pragma once

#include "compiler/target.h"
#include "kernels/forward/kernels.h"

#include <kiln/schedule.h>
#include <kiln/variant.h>

namespace kiln::kernels {

/// `wanted`, with a default for each option that it leaves out.
Schedule attention_schedule(compiler::Target target, const ShapeClass &shape,
                            const Variant &variant, const Schedule &wanted = {});
Schedule default_gemm_schedule(compiler::Target target);

/// For the small kernels beside the main ones, whose work is too short to gain from deeper rings.
Schedule helper_schedule();

enum class BackwardKernel {
  fused,   ///< By keys: dK, dV and dQ.
  keys,    ///< By keys: dK, and dV unless `split` is 2.
  values,  ///< By keys: dV alone.
  queries, ///< dQ alone.
  delta,
  round_dq,
};
/// How many registers a variant takes from the tiles.
enum class Demand {
  lowest, ///< No score function, no mask and no Sequences, so work items are equally long too.
  low,    ///< No score function, and a mask that reads nothing.
  medium,
  high,    ///< A score function's derivative, or a table's gradient.
  highest, ///< Both, or either with dropout.
};
/// `dim` is the larger of the two head dims, and `block` is as in ShapeClass.
Schedule backward_schedule(compiler::Target target, BackwardKernel kernel, int dim, Demand demand,
                           const Schedule &wanted = {}, int block = 0);

} // namespace kiln::kernels
