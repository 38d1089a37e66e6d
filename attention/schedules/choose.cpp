#include "attention/schedules/choose.h"

#include "attention/bounds/blocks.h"
#include "attention/schedules/defaults.h"
#include "attention/sequences.h"
#include "attention/tuning/file.h"

#include <bit>

namespace kiln::attention {
namespace {

using compiler::Target;

bool is_empty(const Schedule &schedule) { return schedule.to_string().empty(); }

/// This many tiles of 64 queries are about four for each of an H100's multiprocessors. A smaller
/// call is over so soon that kernels of its own would not repay their compile.
constexpr int64_t many_small_tiles = 512;

int64_t count_small_tiles(const AttentionArguments &call) {
  const Dims &q = call.q.shape();
  return q[0] * q[1] * ceil_divide(q[2], 64);
}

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

BackwardKernel main_for(DqWay dq_way, const Schedule &named) {
  if (dq_way == DqWay::from_64_keys && is_empty(named)) // Options were named for the usual tiles.
    return BackwardKernel::small_main;
  return dq_way == DqWay::by_late_sums ? BackwardKernel::long_main : BackwardKernel::main;
}

Schedule choose_main(Target target, const BackwardClass &backward, Schedule named,
                     const AttentionOptions &options, DqWay dq_way, const TraceWith &trace) {
  // With small blocks, dQ's product takes a copy of the keys. That fits and pays only here.
  const bool copies_keys = target == Target::sm90 && backward.shape.dim > 64;
  // Only sm90 stops a tile's sums for dQ at the next sequence's, and they have no room for an
  // order's gaps. The terms of dS have a unit for each key, and dQ sums over those.
  const bool cuts_sums = target == Target::sm90 && !options.batch_invariant;
  // A default tile that holds all the keys stores dQ, and so is deterministic as it is.
  const int tile_keys = *default_schedule(target, backward, main_for(dq_way, named)).get("tile_m");
  const bool stores_dq = has_all_keys(dq_way, tile_keys) && is_empty(named) &&
                         backward.tables.empty() && !options.batch_invariant;
  const bool needs_dq_kernel = (options.deterministic && !stores_dq) ||
                               (backward.shape.packing.packs_queries && !cuts_sums) ||
                               backward.shape.tiling.has_gaps || backward.shape.terms != 0 ||
                               (backward.has_blocks_within(usual_block) && !copies_keys);
  const std::optional<int> split = named.get("split");
  const bool has_dq_kernel = needs_dq_kernel || (split ? *split > 0 : dq_way == DqWay::by_kernel);
  const Schedule defaults = default_schedule(
      target, backward, has_dq_kernel ? BackwardKernel::main_without_dq : main_for(dq_way, named));
  if ((needs_dq_kernel && split == 0) || (split && is_wide(backward.shape)))
    named.set("split", *defaults.get("split"));
  // The compiler ignores this option, and so must the kernel's source. With terms, its padding
  // would make this kernel sum unlike the others.
  if ((!is_ampere(target) || backward.shape.terms != 0) && named.get("split_columns"))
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
  Schedule schedule =
      helper_schedule().set("exact_shift", 1).set("consumers", *dq.get("tile_m") / 64);
  for (const char *option : {"tile_m", "tile_k", "stages", "dynamic_order"})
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
    if (shape.keeps_denominators() && named.get("exact_shift")) // Their base is the largest score.
      named.set("exact_shift", 1);
    if (shape.float8 != Float8Inputs::none && Scales::block % named.get("tile_n").value_or(1) != 0)
      throw Error(ErrorKind::schedule, "with e4m3 keys, tile_n must divide a block of 128 scales");
    ShapeClass defaults_for = shape;
    defaults_for.has_small_tiles &= is_empty(named); // Options were named for the usual tiles.
    return over_defaults(target, named, default_schedule(target, variant, defaults_for), main);
  };
  // A tuning file that covers only some classes would change the bits of those classes.
  if (options.batch_invariant)
    return choose(options.schedule);
  return named_or_tuned(options.schedule, options, {target, variant, tuning::name_class(shape)},
                        shape.block, choose);
}

BackwardSchedules choose_backward_schedules(Target target, const BackwardClass &backward,
                                            const AttentionOptions &options, DqWay dq_way,
                                            const TraceWith &main, const TraceWith &dv) {
  const auto default_of = [&](BackwardKernel kernel) {
    return default_schedule(target, backward, kernel);
  };
  const auto choose = [&](const Schedule &named) {
    BackwardSchedules chosen{
        .delta = default_of(BackwardKernel::delta),
        .large_rows = large_rows_schedule(default_of(BackwardKernel::dq), backward.shape),
        .main = choose_main(target, backward, named, options, dq_way, main)};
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

bool suits_small_tiles(Target target, const ShapeClass &shape, const WorkModel &work,
                       const MaskBlocks &blocks, const AttentionArguments &call,
                       const Bindings &bindings) {
  const int dim = std::max(shape.dim, shape.v_dim);
  if (target != Target::sm90 || dim > 128 || shape.terms != 0 ||
      shape.float8 != Float8Inputs::none || shape.packing != Packing() || shape.has_indices ||
      shape.is_batch_invariant)
    return false;
  // The usual tile would visit every block that any of its blocks of queries sees.
  if (blocks.has_small_map() && !shape.has_few_queries)
    return true;
  const Dims &q = call.q.shape();
  const int64_t tiles = count_small_tiles(call), keys = call.k.shape()[2];
  // Half of the usual tile's rows, which above dim 64 are half as many.
  const int64_t few = dim <= 64 ? 128 : 64;
  if (tiles < many_small_tiles) // The usual tiles would leave most multiprocessors idle, for long.
    return dim <= 64 && !shape.has_few_queries && tiles >= 16 && tiles <= many_small_tiles / 2 &&
           keys >= 2048;
  if (shape.has_few_queries) // Only a decode's tiles hold several heads.
    return keys <= few && (shape.group == 1 || q[2] >= 32);
  // Under a mask, the usual tile's 256 rows also visit that many more keys than each row sees.
  return q[2] <= few || keys <= few ||
         (dim <= 64 && work.has_mask() && work.sees_at_most(320, call, bindings));
}

/// Whether the kernel that also sums dQ runs at its best. It loses at other head dims, and where a
/// mask and a group of heads make its work items both uneven and long.
static bool sums_pay_early(Target target, const Variant &variant, const AttentionArguments &call) {
  const bool is_grouped = call.q.shape()[1] != call.k.shape()[1];
  return target == Target::sm90 && packing_of(call) == Packing() && variant.score.empty() &&
         std::has_single_bit<uint64_t>(call.q.shape()[3]) && (variant.mask.empty() || !is_grouped);
}

DqWay choose_dq_way(Target target, const Variant &variant, const WorkModel &work,
                    const AttentionArguments &call, const Bindings &bindings) {
  const int64_t keys = call.k.shape()[2];
  if (target == Target::sm90 && variant.mask.empty() && packing_of(call) == Packing() &&
      count_small_tiles(call) >= many_small_tiles && keys > 0 && keys <= 128)
    return keys <= 64 ? DqWay::from_64_keys : DqWay::from_128_keys;

  constexpr int64_t l2_bytes = 32 << 20;
  // The narrower the heads, the more of a second kernel's extra work is exponentials.
  const int64_t dim = call.q.shape()[3];
  if (!is_ampere(target) && 4 * call.q.elements() > l2_bytes &&
      work.sees_at_most((sums_pay_early(target, variant, call) ? 7 : 12) * dim, call, bindings))
    return DqWay::by_kernel;
  // A late exchange costs each loop about half a round, and saves a twentieth of the others.
  const int64_t queries_in_round = std::max(dim, call.v.shape()[3]) <= 64 ? 128 : 64;
  const int64_t long_loop = 12 * queries_in_round;
  const bool has_long_loops = target == Target::sm90 && packing_of(call) == Packing() &&
                              call.q.shape()[2] > long_loop &&
                              !work.sees_at_most(long_loop, call, bindings);
  return has_long_loops ? DqWay::by_late_sums : DqWay::by_sums;
}

Schedule choose_gemm_schedule(Target target, const Schedule &named, const TraceWith &trace) {
  return over_defaults(target, named, default_gemm_schedule(target), trace);
}

} // namespace kiln::attention
