#pragma once

// Chooses each kernel's schedule: the options that the caller names, or else those of the tuning
// file, over the defaults. Only where there are such options is anything traced or compiled here.

#include "attention/bounds/blocks.h"
#include "attention/schedules/division.h"
#include "kernels/backward/kernels.h"
#include "kernels/forward/kernels.h"
#include "support/target.h"

#include <kiln/attention.h>

namespace kiln::attention {

using namespace kernels;

/// Traces one kernel with a schedule. It may be called many times, or never.
using TraceWith = std::function<Kernel(const Schedule &)>;

/// The `named` options over the `defaults`. As few defaults as possible are shrunk, until the
/// compiler accepts the kernel. Throws ErrorKind::schedule if it never does.
Schedule fit_schedule(compiler::Target target, const Schedule &named, const Schedule &defaults,
                      const TraceWith &trace);

/// Whether the usual tiles would be mostly empty, or too few. See ShapeClass::has_small_tiles.
bool suits_small_tiles(compiler::Target target, const ShapeClass &shape, const WorkModel &work,
                       const MaskBlocks &blocks, const AttentionArguments &call,
                       const Bindings &bindings);

Schedule choose_forward_schedule(compiler::Target target, const Variant &variant,
                                 const ShapeClass &shape, const AttentionOptions &options,
                                 const TraceWith &main);

/// How a call's lengths would have dQ computed. A named `split`, or the variant, may overrule it.
enum class DqWay {
  by_sums,      ///< The main kernel adds to f32 sums.
  by_late_sums, ///< Likewise, and its loops are long enough to repay `late_exchange`.
  by_kernel,    ///< Zeroing and rounding those would take longer than a kernel of its own.
  from_64_keys, ///< There are at most so many keys, so one product of the main kernel is all of dQ.
  from_128_keys,
};

constexpr bool has_all_keys(DqWay way, int tile_keys) {
  return (way == DqWay::from_64_keys && tile_keys >= 64) ||
         (way == DqWay::from_128_keys && tile_keys >= 128);
}

DqWay choose_dq_way(compiler::Target target, const Variant &variant, const WorkModel &work,
                    const AttentionArguments &call, const Bindings &bindings);

struct BackwardSchedules {
  Schedule delta;
  Schedule large_rows;
  Schedule main; ///< Its `split` says which of the next two kernels run.
  Schedule dq;   ///< With a `split` of 0, this is for the kernel that rounds dQ's sums.
  Schedule dv;   ///< This is empty unless `split` is 2.
};

BackwardSchedules choose_backward_schedules(compiler::Target target, const BackwardClass &backward,
                                            const AttentionOptions &options, DqWay dq_way,
                                            const TraceWith &main, const TraceWith &dv);

/// For a backward that has one main kernel, and `defaults` of its own for that.
Schedule choose_backward_schedule(compiler::Target target, const BackwardClass &backward,
                                  const AttentionOptions &options, const Schedule &defaults,
                                  const TraceWith &main);

Schedule choose_gemm_schedule(compiler::Target target, const Schedule &named,
                              const TraceWith &trace);

/// For the small kernels beside the main ones, whose work is too short to gain from deeper rings.
inline Schedule helper_schedule() {
  return {{"stages", 2}, {"outer_stages", 1}, {"staged_store", 0}};
}

} // namespace kiln::attention
