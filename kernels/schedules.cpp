// The default schedules. A kernel takes the first row of its target's table that covers it, over
// that target's base. docs/schedules.md gives the reasons.
//
// The general tables complete the schedules that users name or have stored, so their sizes must
// never change. The fastest rows come first where no option is named.

#include "kernels/schedules.h"

#include "kernels/parameters.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace kiln::kernels {
namespace {

using compiler::Target;

/// What a forward row is for.
enum class Use {
  plain,          ///< No mask, no score function and no Sequences.
  light,          ///< Likewise, but for a simple mask.
  blocks,         ///< 16-bit keys, in tiles that must divide a block.
  any,            ///< 16-bit keys.
  decode,         ///< Few queries.
  decode_cache,   ///< Few queries, and an e4m3 cache.
  cache,          ///< An e4m3 cache.
  float8,         ///< e4m3 queries too.
  float8_unscored ///< Likewise, with no score function.
};

struct ForwardRow {
  Use use;
  int max_dim;
  const char *options;
};

struct BackwardRow {
  BackwardKernel kernel;
  int max_dim;
  const char *options;
  Demand most = Demand::highest;
};

struct Defaults {
  const char *forward_base;
  std::span<const ForwardRow> forward;
  const char *backward_base;
  std::span<const BackwardRow> backward;
  const char *gemm;
  std::span<const ForwardRow> fastest_forward = {};
  std::span<const BackwardRow> fastest_backward = {};
};

using enum Use;
using enum BackwardKernel;

// clang-format off
constexpr ForwardRow sm80_forward[] = {
    {decode,       128, "tile_m=64, tile_n=128"},
    {decode,       256, "tile_m=64"},
    {decode,       576, "tile_m=64, tile_n=32"},
    {decode_cache, 128, "tile_m=64, stages=2"},
    {decode_cache, 256, "tile_m=64"},
    {cache,        128, "consumers=2, tile_n=128"},
    {float8,       128, "consumers=2, stages=2"},
    {float8,       256, "consumers=2, stages=2, tile_n=32"},
    {plain,         64, "tile_n=128"},
    {plain,        128, ""},
    {any,           64, ""},
    {any,          128, "consumers=2, stages=2, register_operand=1"},
    {any,          256, "consumers=2"},
};
constexpr BackwardRow sm80_backward[] = {
    {fused,     64, "split=0, tile_n=128", Demand::low},
    {fused,     64, "split=1"},
    {fused,    128, "split=0", Demand::medium},
    {fused,    128, "split=1"},
    {fused,    256, "split=2"},
    {keys,      64, "split=1"},
    {keys,     128, "split=1, tile_n=32"},
    {keys,     256, "split=2, tile_m=64, consumers=1, tile_n=32"},
    {values,   128, ""},
    {values,   256, "tile_n=32"},
    {queries,  128, ""},
    {queries,  256, "tile_m=64, consumers=1, tile_n=32"},
    {delta,    256, "tile_m=64, consumers=1, dynamic_order=0"},
    {round_dq, 256, "dynamic_order=0"},
};
constexpr ForwardRow sm80_fastest_forward[] = {
    {light,         64, "tile_n=128, stages=2"},
    {light,        128, "section_kib=0"},
    {plain,        256, "consumers=2, tile_n=96, lazy_rescale=0, section_kib=0"},
    {light,        256, "consumers=2, tile_n=80, lazy_rescale=0"},
};
#define WIDE "split=0, split_columns=2, tile_m=64, stages=1"
constexpr BackwardRow sm80_fastest_backward[] = {
    {fused,     64, "split=0, split_columns=1, tile_n=128", Demand::low},
    {fused,     64, "split=0, split_columns=1, tile_m=64, consumers=1", Demand::medium},
    {fused,    128, "split=0, split_columns=1, early_mmas=3, dynamic_order=0", Demand::lowest},
    {fused,    128, "split=0, split_columns=1, early_mmas=3", Demand::medium},
    {fused,    256, WIDE ", early_mmas=3, dynamic_order=0", Demand::lowest},
    {fused,    256, WIDE ", early_mmas=2", Demand::low},
};
#undef WIDE

constexpr ForwardRow sm86_forward[] = {
    {decode,       128, "tile_m=64, tile_n=128"},
    {decode,       256, "tile_m=64"},
    {decode,       576, "tile_m=64, tile_n=16"},
    {decode_cache, 128, "tile_m=64, stages=2"},
    {decode_cache, 256, "tile_m=64"},
    {cache,        128, "tile_m=64"},
    {float8,       128, "consumers=2, stages=2"},
    {float8,       256, "consumers=2, tile_n=32"},
    {plain,         64, "tile_n=128"},
    {plain,        128, ""},
    {any,           64, ""},
    {any,          128, "consumers=2, register_operand=1"},
    {any,          256, "tile_m=64, tile_n=32"},
};
constexpr BackwardRow sm86_backward[] = {
    {fused,     64, "split=1"},
    {fused,    128, "split=0, tile_m=64, consumers=1, tile_n=32", Demand::medium},
    {fused,    128, "split=1"},
    {fused,    256, "split=2"},
    {keys,      64, "split=1"},
    {keys,     128, "split=1, tile_n=32"},
    {keys,     256, "split=2, tile_m=64, consumers=1, tile_n=16"},
    {values,   128, "tile_n=32"},
    {values,   256, "tile_n=16"},
    {queries,   64, ""},
    {queries,  128, "tile_n=32"},
    {queries,  256, "tile_m=64, consumers=1, tile_n=16"},
    {delta,    256, "tile_m=64, consumers=1, dynamic_order=0"},
    {round_dq, 256, "tile_m=64, consumers=1, dynamic_order=0"},
};

#define FEW "tile_m=64, consumers=1, lag=0, ping_pong=0, staged_store=0, "
constexpr ForwardRow sm90_forward[] = {
    {decode,           64, FEW "tile_n=128, stages=4"},
    {decode,          128, FEW "tile_n=128"},
    {decode,          256, FEW "tile_n=64"},
    {decode,          576, FEW "tile_n=32"},
    {decode_cache,    128, FEW "tile_n=128, stages=4"},
    {decode_cache,    256, FEW "tile_n=64, stages=3, lazy_rescale=0"},
    {cache,           128, "tile_n=128"},
    {float8_unscored, 128, "tile_m=192, tile_n=128, consumers=3, stages=4, lag=0, ping_pong=0"},
    {float8,          128, "tile_n=128, stages=4, ping_pong=0, producer_registers=24"},
    {float8,          256, "tile_n=128, lag=0, ping_pong=0, producer_registers=24"},
    {plain,            64, "tile_m=192, tile_n=128, consumers=3, lazy_rescale=0, section_kib=0"},
    {plain,           128, "tile_n=128, register_operand=1, section_kib=0"},
    {plain,           256, "tile_n=80, producer_registers=24, section_kib=0"},
    {any,              64, "tile_m=192, tile_n=96, consumers=3, stages=4, lazy_rescale=0, producer_registers=40"},
    {any,             128, "tile_n=128, register_operand=1"},
    {any,             256, "tile_n=64"},
};
constexpr BackwardRow sm90_backward[] = {
    {fused,     64, "split=0, tile_n=128, ping_pong=1", Demand::medium},
    {fused,     64, "split=1, tile_n=64"},
    {fused,    128, "split=0, tile_n=64, ping_pong=1"},
    {fused,    256, "split=2, tile_n=32"},
    {keys,      64, "split=1, tile_n=128", Demand::medium},
    {keys,      64, "split=1, tile_n=64"},
    {keys,     128, "split=1, tile_n=80, ping_pong=1, producer_registers=24", Demand::low},
    {keys,     128, "split=1, tile_n=64"},
    {keys,     256, "split=2, tile_n=48"},
    {values,   128, "tile_n=128, lag=1, ping_pong=1"},
    {values,   256, "tile_n=64, lag=1, ping_pong=1"},
    {queries,  128, "tile_n=128"},
    {queries,  256, "tile_n=48"},
    {delta,    128, "outer_stages=3, dynamic_order=0"},
    {delta,    256, "tile_m=64, consumers=1, outer_stages=3, dynamic_order=0"},
    {round_dq, 256, "dynamic_order=0"},
};
#define FOUR "tile_m=256, tile_n=64, consumers=4, stages=4, producer_registers=32"
constexpr ForwardRow sm90_fastest_forward[] = {
    {plain,            64, FOUR ", section_kib=0"},
    {light,            64, FOUR},
    {blocks,           64, "tile_n=128, stages=4"},
};
#undef FOUR
#define WAVES "ping_pong=1, early_mmas=2, "
constexpr BackwardRow sm90_fastest_backward[] = {
    {fused,     64, "ping_pong=1, early_mmas=3, split=0, tile_n=128, producer_registers=24", Demand::low},
    {fused,     64, WAVES "split=0, tile_n=128", Demand::medium},
    {fused,     64, "split=1, tile_n=64"},
    {fused,    128, "ping_pong=1, early_mmas=3, split=0, tile_n=64, early_reads=1, producer_registers=24", Demand::low},
    {fused,    128, WAVES "split=0, tile_n=64", Demand::high},
    {fused,    128, "split=0, tile_n=64, ping_pong=1, early_mmas=0"},
    {keys,      64, WAVES "split=1, tile_n=128, producer_registers=24", Demand::low},
    {keys,      64, WAVES "split=1, tile_n=128", Demand::medium},
    {keys,      64, "split=1, tile_n=64"},
    {keys,     128, WAVES "split=1, tile_n=64, early_reads=1", Demand::medium},
    {keys,     128, WAVES "split=1, tile_n=64", Demand::high},
    {keys,     128, "split=1, tile_n=64, early_mmas=0"},
    {keys,     192, "split=2, tile_n=64, ping_pong=1, early_reads=2", Demand::low},
    {keys,     256, "split=2, tile_n=48, ping_pong=1, early_reads=2", Demand::low},
    {queries,  128, "tile_n=128"},
    {queries,  192, "tile_n=64, ping_pong=1", Demand::low},
};
#undef WAVES

constexpr ForwardRow sm100_forward[] = {
    {decode,        64, FEW "tile_n=128, stages=4"},
    {decode,       128, FEW "tile_n=128"},
    {decode,       256, FEW "tile_n=64"},
    {decode,       576, FEW "tile_n=32, stages=2"},
    {decode_cache, 128, FEW "tile_n=128, stages=4"},
    {decode_cache, 256, FEW "tile_n=64, stages=3"},
    {cache,        128, "tile_m=128, tile_n=128, stages=2"},
    {float8,       128, "tile_m=128, tile_n=128, stages=4, polynomial_exp=2"},
    {float8,       256, "tile_m=128, tile_n=128, stages=2, lag=0, producer_registers=24"},
    {plain,         64, "tile_n=96, stages=4, correction=1, polynomial_exp=2, section_kib=0"},
    {plain,        128, "tile_n=80, correction=1, polynomial_exp=1, section_kib=0"},
    {any,           64, "tile_n=80, stages=4, polynomial_exp=2"},
    {any,          128, "tile_n=80, stages=2"},
    {any,          256, "tile_m=128, tile_n=64, stages=2"},
};
constexpr BackwardRow sm100_backward[] = {
    {fused,     64, "split=1"},
    {fused,    128, "split=0, tile_n=64"},
    {fused,    256, "split=2, tile_n=32"},
    {keys,      64, "split=1, tile_n=128", Demand::medium},
    {keys,     128, "split=1, tile_n=64"},
    {keys,     256, "split=2, tile_n=48"},
    {values,   128, "tile_n=128, lag=1"},
    {values,   256, "tile_n=64, lag=1"},
    {queries,  128, "tile_n=128", Demand::high},
    {queries,  128, "tile_n=64"},
    {queries,  256, "tile_n=48"},
    {delta,    128, "outer_stages=3, dynamic_order=0"},
    {delta,    256, "tile_m=64, consumers=1, outer_stages=3, dynamic_order=0"},
    {round_dq, 256, "dynamic_order=0"},
};
#undef FEW

#define COMMON "dynamic_order=1, section_kib=16384, "
#define TMA COMMON "consumers=2, outer_stages=2, staged_store=2, "
constexpr const char *ampere_forward = COMMON "tile_m=128, tile_n=64, consumers=1, stages=1, lazy_rescale=8";
constexpr const char *ampere_backward = COMMON "tile_m=128, tile_n=64, consumers=2, stages=2";
constexpr const char *ampere_gemm = "tile_m=128, tile_n=128, tile_k=64, consumers=1, stages=2, section_kib=16384";
constexpr const char *tma_backward = TMA "tile_m=128, stages=2, early_mmas=1";

/// In the order of `Target`.
constexpr Defaults defaults[] = {
    {ampere_forward, sm80_forward, ampere_backward, sm80_backward, ampere_gemm,
     sm80_fastest_forward, sm80_fastest_backward},
    {ampere_forward, sm86_forward, ampere_backward, sm86_backward, ampere_gemm},
    {TMA "tile_m=128, stages=2, lag=1, ping_pong=1, lazy_rescale=8", sm90_forward,
     tma_backward, sm90_backward,
     "tile_m=128, tile_n=128, tile_k=64, consumers=2, stages=4, staged_store=2, section_kib=16384",
     sm90_fastest_forward, sm90_fastest_backward},
    {TMA "tile_m=256, stages=3, lag=1, lazy_rescale=8", sm100_forward,
     tma_backward, sm100_backward,
     "tile_m=128, tile_n=256, tile_k=64, consumers=2, stages=4, staged_store=2, section_kib=16384"},
};
#undef COMMON
#undef TMA
// clang-format on

const Defaults &defaults_of(Target target) { return defaults[static_cast<int>(target)]; }

bool covers(Use use, const ShapeClass &shape, const Variant &variant) {
  if (shape.float8 == Float8Inputs::all)
    return use == float8 || (use == float8_unscored && variant.score.empty());
  if (shape.float8 == Float8Inputs::cache)
    return use == (shape.has_few_queries ? decode_cache : cache);
  if (shape.has_few_queries)
    return use == decode;
  if (use == blocks)
    return shape.block != 0;
  if (use == any || !variant.score.empty() || shape.layout != Layout())
    return use == any;
  return use == light ? is_simple(variant.mask) : use == plain && variant.mask.empty();
}

template <class Row>
Schedule complete(const Schedule &wanted, std::span<const Row> fastest,
                  std::span<const Row> general, const char *base, const auto &is_covered) {
  auto row = std::ranges::find_if(fastest, is_covered);
  if (row == fastest.end() || !wanted.to_string().empty())
    row = std::ranges::find_if(general, is_covered);
  return wanted.with_defaults(Schedule::parse(row->options)).with_defaults(Schedule::parse(base));
}

/// `schedule` with columns that divide `block`, unless the caller has `wanted` others.
Schedule fit_to_block(Schedule schedule, int block, const Schedule &wanted) {
  if (const auto columns = schedule.get("tile_n"); columns && block != 0 && !wanted.get("tile_n"))
    schedule.set("tile_n", std::min<int>(std::bit_floor<unsigned>(*columns), block));
  return schedule;
}

} // namespace

Schedule attention_schedule(Target target, const ShapeClass &shape, const Variant &variant,
                            const Schedule &wanted) {
  const Defaults &all = defaults_of(target);
  const auto is_covered = [&](const ForwardRow &row) {
    return std::max(shape.dim, shape.v_dim) <= row.max_dim && covers(row.use, shape, variant);
  };
  // An 8-bit product sums 32 keys at a time.
  const int block = shape.float8 == Float8Inputs::all ? std::lcm(shape.block, 32) : shape.block;
  return fit_to_block(
      complete(wanted, all.fastest_forward, all.forward, all.forward_base, is_covered), block,
      wanted);
}

Schedule backward_schedule(Target target, BackwardKernel kernel, int dim, Demand demand,
                           const Schedule &wanted, int block) {
  const Defaults &all = defaults_of(target);
  const auto is_covered = [&](const BackwardRow &row) {
    return kernel == row.kernel && dim <= row.max_dim && demand <= row.most;
  };
  return fit_to_block(
      complete(wanted, all.fastest_backward, all.backward, all.backward_base, is_covered), block,
      wanted);
}

Schedule default_gemm_schedule(Target target) { return Schedule::parse(defaults_of(target).gemm); }

Schedule helper_schedule() { return Schedule::parse("stages=2, outer_stages=1, staged_store=0"); }

Int heads_in_l2(const Int &bytes_per_group, int64_t group, const Int &all_heads,
                const Schedule &schedule) {
  const Int groups = max(*schedule.get("section_kib") * 1024 / bytes_per_group, 1);
  return max(min(groups * group, all_heads), 1);
}

} // namespace kiln::kernels
