#include "attention/schedules/choose.h"

#include "attention/bounds/blocks.h"
#include "attention/schedules/defaults.h"
#include "attention/tuning/file.h"

namespace kiln::attention {
namespace {

using compiler::Target;

bool is_empty(const Schedule &schedule) { return schedule.to_string().empty(); }

/// The defaults are known to fit, so a call that names nothing is not compiled to find out.
Schedule over_defaults(Target target, const Schedule &named, const Schedule &defaults,
                       const TraceWith &trace) {
  return is_empty(named) ? defaults : fit_schedule(target, named, defaults, trace);
}

/// Calls `choose` with the named options, or if there are none, with those of the tuning file.
template <class Choose>
auto named_or_tuned(const Schedule &named, const AttentionOptions &options, const tuning::Key &key,
                    int block, const Choose &choose) {
  std::optional<decltype(choose(named))> tuned;
  if (is_empty(named) && !options.specialize)
    tuning::try_stored(key, [&](const Schedule &stored) {
      // Tiles that do not divide the block would reach into hidden ones.
      if (block % stored.get("tile_n").value_or(1) == 0)
        tuned = choose(stored);
    });
  return tuned ? *tuned : choose(named);
}

template <class Choose>
auto named_or_tuned(Target target, const BackwardClass &backward, const AttentionOptions &options,
                    const Choose &choose) {
  const std::string shape_class =
      tuning::name_class(backward.shape, !backward.tables.empty(), options.deterministic);
  return named_or_tuned(options.backward_schedule, options, {target, backward.variant, shape_class},
                        backward.block, choose);
}

Schedule choose_main(Target target, const BackwardClass &backward, Schedule named,
                     bool is_deterministic, bool prefers_dq_kernel, const TraceWith &trace) {
  // With small blocks, dQ's product takes a copy of the keys. That fits and pays only here.
  const bool copies_keys = target == Target::sm90 && backward.shape.dim > 64;
  // A tile's sums for dQ would reach into the next sequence's, or need room for an order's gaps.
  // The terms of dS have a unit for each key, and dQ sums over those.
  const bool needs_dq_kernel = is_deterministic || backward.shape.packing.packs_queries ||
                               backward.shape.tiling.has_gaps || backward.shape.terms != 0 ||
                               (backward.has_blocks_within(usual_block) && !copies_keys);
  const std::optional<int> split = named.get("split");
  const bool has_dq_kernel = needs_dq_kernel || (split ? *split > 0 : prefers_dq_kernel);
  const Schedule defaults = default_schedule(
      target, backward, has_dq_kernel ? BackwardKernel::main_without_dq : BackwardKernel::main);
  if ((needs_dq_kernel && split == 0) || (split && is_wide(backward.shape)))
    named.set("split", *defaults.get("split"));
  // The compiler ignores this option, and so must the kernel's source.
  if (!is_ampere(target) && named.get("split_columns"))
    named.set("split_columns", 0);
  if (backward.shape.terms != 0 && named.get("tile_k"))
    throw Error(ErrorKind::schedule,
                "with f32 inputs, all of the backward's kernels must sum alike; leave out tile_k");
  return over_defaults(target, named, defaults, trace);
}

/// This kernel's tiles have as many rows as those of the kernel for dQ, since a packed batch is cut
/// into tiles once for both. Where it seldom runs, narrow tiles keep it quick to compile.
Schedule large_rows_schedule(Schedule dq, const BackwardShape &shape) {
  if (RowTotals::are_all_summed(shape))
    return dq.set("exact_shift", 1).set("early_mmas", 1);
  Schedule schedule = helper_schedule().set("exact_shift", 1);
  for (const char *option : {"tile_m", "tile_k", "consumers", "stages", "dynamic_order"})
    if (const std::optional<int> value = dq.get(option))
      schedule.set(option, *value);
  return schedule.set("tile_n", std::min(*dq.get("tile_n"), 32));
}

} // namespace

Schedule choose_forward_schedule(Target target, const Variant &variant, const ShapeClass &shape,
                                 const AttentionOptions &options, const TraceWith &main) {
  const auto choose = [&](Schedule named) {
    if (shape.terms == 2 && named.get("polynomial_exp")) // The polynomial has only 13 bits.
      named.set("polynomial_exp", 0);
    if (shape.float8 != Float8Inputs::none && Scales::block % named.get("tile_n").value_or(1) != 0)
      throw Error(ErrorKind::schedule, "with e4m3 keys, tile_n must divide a block of 128 scales");
    return over_defaults(target, named, default_schedule(target, variant, shape), main);
  };
  // A tuning file that covers only some classes would change the bits of those classes.
  if (options.batch_invariant)
    return choose(options.schedule);
  return named_or_tuned(options.schedule, options, {target, variant, tuning::name_class(shape)},
                        shape.block, choose);
}

BackwardSchedules choose_backward_schedules(Target target, const BackwardClass &backward,
                                            const AttentionOptions &options, bool prefers_dq_kernel,
                                            const TraceWith &main, const TraceWith &dv) {
  const auto default_of = [&](BackwardKernel kernel) {
    return default_schedule(target, backward, kernel);
  };
  const auto choose = [&](const Schedule &named) {
    BackwardSchedules chosen{
        .delta = default_of(BackwardKernel::delta),
        .large_rows = large_rows_schedule(default_of(BackwardKernel::dq), backward.shape),
        .main =
            choose_main(target, backward, named, options.deterministic, prefers_dq_kernel, main)};
    const int split = *chosen.main.get("split");
    chosen.dq = default_of(split == 0 ? BackwardKernel::round_dq : BackwardKernel::dq);
    if (split == 2) {
      // The kernel for dV has the main kernel's rows, since a packed batch is cut into tiles once
      // for both.
      const Schedule rows{{"tile_m", *chosen.main.get("tile_m")}};
      chosen.dv = rows.with_defaults(default_of(BackwardKernel::dv))
                      .set("consumers", *chosen.main.get("consumers"));
      if (!is_empty(named))
        chosen.dv = fit_schedule(target, rows, chosen.dv, dv);
    }
    return chosen;
  };
  return named_or_tuned(target, backward, options, choose);
}

Schedule choose_backward_schedule(Target target, const BackwardClass &backward,
                                  const AttentionOptions &options, const Schedule &defaults,
                                  const TraceWith &main) {
  return named_or_tuned(target, backward, options, [&](const Schedule &named) {
    return over_defaults(target, named, defaults, main);
  });
}

bool prefers_dq_kernel(Target target, const Variant &variant, const AttentionArguments &call) {
  constexpr int64_t l2_bytes = 32 << 20;
  // The narrower the heads, the more of a second kernel's extra work is exponentials.
  const int64_t most_keys = 8 * call.q.shape()[3];
  const int64_t keys_seen = call.k.shape()[2] / (variant.mask.empty() ? 1 : 2);
  return !is_ampere(target) && keys_seen <= most_keys && 4 * call.q.elements() > l2_bytes;
}

Schedule choose_gemm_schedule(Target target, const Schedule &named, const TraceWith &trace) {
  return over_defaults(target, named, default_gemm_schedule(target), trace);
}

} // namespace kiln::attention
