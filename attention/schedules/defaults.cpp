// The default schedules. A kernel takes the first row that covers it, and what that row leaves out
// from its target's common rows. Each kind of call has a row for the largest head dim it may have.
//
// Every timing is of an H100 or an H200. sm90's rows come from sweeps of the benchmark unless they
// say otherwise, as do those of sm80's that say "measured". No other row was timed against another
// choice. "Only measured" means that the values won a sweep, and that no cause is on record.

#include "attention/schedules/defaults.h"

#include "attention/bounds/blocks.h"
#include "attention/parameters.h"
#include "attention/schedules/mask_cost.h"
#include "kernels/sparse/kernels.h"

#include <bit>
#include <climits>
#include <numeric>

namespace kiln::attention {
namespace {

using compiler::Target;

/// docs/reference/schedules.md describes these. An option that no row sets is left to the compiler.
struct Options {
  std::optional<int16_t> split, tile_m, tile_n, tile_k, consumers, feeder, occupancy, split_columns,
      stages, outer_stages, early_lookups, lag, ping_pong, early_mmas, early_reads,
      register_operand, staged_store, producer_registers, lazy_rescale, polynomial_exp, correction,
      dynamic_order, section_kib;
};

/// A set of targets, with a bit for each in the order of `Target`.
enum Targets { sm80 = 1, sm86 = 2, sm90 = 4, sm100 = 8, ampere = 1 | 2, tma = 4 | 8, all = 15 };

/// The calls that a forward row covers. The first eight have many queries and 16-bit keys.
enum class Calls {
  small_simple,  ///< As `small`, with at most a mask that neither reads nor divides.
  small_blocks,  ///< As `small`, under a mask with blocks of under 128 keys.
  small,         ///< The sequences are short, or the tiles of queries few.
  mixed,         ///< Decodes may share the kernel, or must get the same bits as it does.
  plain,         ///< There is no mask, no score function and no Sequences.
  simple_mask,   ///< Likewise, but there may be a mask that neither reads nor divides.
  hidden_blocks, ///< The mask may hide blocks, which the tiles must divide.
  prefill,
  prefill_e4m3_cache,
  decode,
  decode_e4m3_cache,
  latent,        ///< A decode whose values are the first columns of its keys.
  e4m3_no_score, ///< The queries are e4m3 too, and there is no score function.
  e4m3,
  prefill_f32,
  decode_f32,
};

/// The most that a call adds to the backward's loop. Each level takes more registers than the last.
enum class Extras {
  nothing,    ///< There is no mask and no Sequences, so work items are also equally long.
  mask,       ///< A mask that reads nothing, or Sequences.
  reads,      ///< A mask that reads, dropout, or a score function whose derivative is 1.
  derivative, ///< A score function's derivative, or a table's gradient.
  anything,   ///< Both of those, or either with dropout.
};

struct ForwardRow {
  Targets targets;
  Calls calls;
  int max_dim; ///< The larger of the two head dims is compared with this.
  Options options;
  int max_sum = INT_MAX; ///< And their sum with this.
};

struct BackwardRow {
  Targets targets;
  BackwardKernel kernel;
  int max_dim;
  Extras max_extras;
  Options options;
  int max_sum = INT_MAX;
};

struct CommonRow {
  Targets targets;
  Options options;
  bool is_for_decode = false;
};

using enum Calls;
using enum Extras;
using enum BackwardKernel;

// clang-format off
/// Masks make work items unequal. So blocks draw them from a counter, and the heads that fit 16 MiB of L2
/// are interleaved, to start the longest items of all of them first.
constexpr CommonRow work_order{all, {.dynamic_order = 1, .section_kib = 16384}};
/// The compiler grants the outer stage and the staged store only from spare shared memory.
constexpr CommonRow with_tma{tma, {.consumers = 2, .outer_stages = 2, .staged_store = 2}};

constexpr CommonRow forward_common[] = {
    // Memory bounds decoding. One consumer reads fastest, and without `lag` there is less code to fetch.
    {tma,    {.tile_m = 64, .consumers = 1, .lag = 0, .ping_pong = 0, .staged_store = 0}, /*is_for_decode=*/true},
    // This is FlashAttention-2's loop, in which a second resident block hides the loads.
    {ampere, {.tile_m = 128, .tile_n = 64, .consumers = 1, .stages = 1, .lazy_rescale = 8}},
    // Each softmax runs under its own consumer's last MMA, and under the other consumer's MMAs.
    {sm90,   {.tile_m = 128, .stages = 2, .lag = 1, .ping_pong = 1, .lazy_rescale = 8}},
    // Only MMAs of 128 rows run at the full rate, and one such tile's MMAs run under the other's
    // softmax.
    {sm100,  {.tile_m = 256, .stages = 3, .lag = 1, .lazy_rescale = 8}},
    work_order, with_tma,
};

constexpr ForwardRow forward_rows[] = {
    // A short work item is a chain of latencies, which the multiprocessor's other blocks hide.
    {sm90,   small_simple,        64, {.tile_m = 64, .tile_n = 64, .consumers = 1, .occupancy = 3, .lag = 0, .ping_pong = 0, .producer_registers = 24, .section_kib = 0}},
    // A map's rows differ in length, so these keep the usual order of work.
    {sm90,   small_blocks,       128, {.tile_m = 64, .tile_n = 64, .consumers = 1, .occupancy = 2, .lag = 0, .ping_pong = 0, .register_operand = 1}},
    {sm90,   small,              128, {.tile_m = 64, .tile_n = 64, .consumers = 1, .occupancy = 2, .lag = 0, .ping_pong = 0, .section_kib = 0}},
    // With more than 128 rows, a decode's products would take longer than its loads. A polynomial would
    // make a row's bits depend on its place in the tile. A producer that follows a work list would spill
    // in its loop with 40 registers. Only sm90's row for dim 128 was timed.
    {sm90,   mixed,               64, {.tile_n = 128, .stages = 4, .producer_registers = 56}},
    {sm90,   mixed,              128, {.tile_n = 128, .producer_registers = 56}},
    {sm90,   mixed,              256, {.tile_n = 64, .producer_registers = 56}},
    {sm100,  mixed,              128, {.tile_m = 128, .tile_n = 128, .stages = 2}},
    // A plain call's work items are equally long, so its rows take one head at a time. To dim 64 the
    // softmax takes as long as the MMAs, and a third and a fourth consumer help to hide it.
    {sm90,   plain,               64, {.tile_m = 256, .tile_n = 64, .consumers = 4, .stages = 4, .producer_registers = 32, .section_kib = 0}},
    {sm90,   simple_mask,         64, {.tile_m = 256, .tile_n = 64, .consumers = 4, .stages = 4, .producer_registers = 32}},
    // The 96 keys of the next row divide no block. No sweep of this row is on record.
    {sm90,   hidden_blocks,       64, {.tile_n = 128, .stages = 4}},
    // Four consumers would leave too few registers for tables or a score function. Rescaling so small
    // an accumulator costs less than the branch that would skip it.
    {sm90,   prefill,             64, {.tile_m = 192, .tile_n = 96, .consumers = 3, .stages = 4, .producer_registers = 40, .lazy_rescale = 0}},
    // With Q in registers, the first MMA reads less shared memory.
    {sm90,   plain,              128, {.tile_n = 128, .register_operand = 1, .section_kib = 0}},
    {sm90,   prefill,            128, {.tile_n = 128, .register_operand = 1}},
    {sm90,   simple_mask,        192, {.tile_n = 96, .register_operand = 1}, /*max_sum=*/320},
    // Shared memory limits the tile. The narrower one leaves room for a variant's tables.
    {sm90,   plain,              256, {.tile_n = 80, .producer_registers = 24, .section_kib = 0}},
    {sm90,   prefill,            256, {.tile_n = 64}},
    // Each tile's product has registers of its own, so `lag` fits only two consumers, and three without
    // it are faster. A score function needs the registers of the two.
    {sm90,   e4m3_no_score,      128, {.tile_m = 192, .tile_n = 128, .consumers = 3, .stages = 4, .lag = 0, .ping_pong = 0}},
    {sm90,   e4m3,               128, {.tile_n = 128, .stages = 4, .ping_pong = 0, .producer_registers = 24}},
    // The product is taken in two halves, and ping-pong costs 6%.
    {sm90,   e4m3,               256, {.tile_n = 128, .lag = 0, .ping_pong = 0, .producer_registers = 24}},

    // A tile holds one whole block of scales. The benchmark has no such call, so this was never timed.
    {tma,    prefill_e4m3_cache, 128, {.tile_m = 128, .tile_n = 128, .stages = 2, .lag = 0}},
    // Only decoding at dims 128 and 576 was measured, and there few stages read fastest. Above dim 128,
    // shared memory narrows the tile. Widening e4m3 takes as long as all the rest, so a feeder does it,
    // and `lag` gives it a second buffer to run ahead in.
    {sm90,   decode_e4m3_cache,  128, {.tile_n = 128, .feeder = 1, .stages = 3, .lag = 1, .producer_registers = 56}},
    {tma,    decode_e4m3_cache,  128, {.tile_n = 128, .stages = 4}},
    {sm100,  decode_e4m3_cache,  256, {.tile_n = 64, .stages = 3}},
    {sm90,   decode_e4m3_cache,  256, {.tile_n = 64, .stages = 3, .lazy_rescale = 0}}, // Lazy would spill.
    {tma,    decode_e4m3_cache,  576, {.tile_n = 64, .tile_k = 128, .stages = 2, .lazy_rescale = 0}},
    {tma,    decode,              64, {.tile_n = 128, .stages = 4}},
    // One consumer leaves the copiers the registers to read the page table a tile ahead.
    {sm90,   decode,             128, {.tile_n = 128, .early_lookups = 1}},
    {sm100,  decode,             128, {.tile_n = 128}},
    {tma,    decode,             256, {.tile_n = 64}},
    // 512 columns of output fill two consumers, so a feeder computes the scores once for both.
    {sm90,   latent,             576, {.tile_n = 64, .consumers = 2, .feeder = 1, .stages = 2, .producer_registers = 56}},
    {sm90,   decode,             512, {.tile_n = 64, .consumers = 2, .feeder = 1, .stages = 1, .producer_registers = 56}},
    {sm90,   decode,             576, {.tile_n = 32, .consumers = 2, .feeder = 1, .stages = 2, .producer_registers = 56}},
    {tma,    decode,             576, {.tile_n = 32, .stages = 2}},

    // These are the largest tiles that do not spill, and with 128 keys no registers are left for correctors.
    // At dim 128 the weights then overwrite the scores in tensor memory, and wait in registers until they may.
    // Polynomials relieve the exponential units, by the estimates of docs/internals/targets.md.
    {sm100,  plain,               64, {.tile_n = 128, .stages = 4, .polynomial_exp = 2, .section_kib = 0}},
    {sm100,  simple_mask,         64, {.tile_n = 128, .stages = 4, .producer_registers = 40, .polynomial_exp = 2}},
    {sm100,  prefill,             64, {.tile_n = 80, .stages = 4, .polynomial_exp = 2}},
    {sm100,  plain,              128, {.tile_n = 128, .stages = 2, .producer_registers = 40, .polynomial_exp = 1, .section_kib = 0}},
    {sm100,  simple_mask,        128, {.tile_n = 128, .stages = 2, .producer_registers = 40}},
    {sm100,  prefill,            128, {.tile_n = 80, .stages = 2}},
    {sm100,  prefill,            256, {.tile_m = 128, .tile_n = 64, .stages = 2}},
    {sm100,  e4m3,               128, {.tile_m = 128, .tile_n = 128, .stages = 4, .polynomial_exp = 2}},
    {sm100,  e4m3,               256, {.tile_m = 128, .tile_n = 128, .stages = 2, .lag = 0, .producer_registers = 24}},

    // These were only measured, within an A100's shared memory. Some gain more than a small spill costs.
    {sm80,   plain,               64, {.tile_n = 128, .stages = 2, .dynamic_order = 0}},
    {sm80,   simple_mask,         64, {.tile_n = 128, .stages = 2}},
    {sm80,   simple_mask,        128, {.section_kib = 0}},
    {sm80,   plain,              256, {.tile_n = 96, .consumers = 2, .lazy_rescale = 0, .section_kib = 0}},
    {sm80,   simple_mask,        256, {.tile_n = 80, .consumers = 2, .lazy_rescale = 0}},
    // The rest are FlashAttention-2's tiles, or where those would spill, narrower ones or a second
    // consumer. sm86 has rows of its own where its 99 KiB are too few for sm80's.
    {sm86,   plain,               64, {.tile_n = 128}},
    {sm86,   plain,              128, {}},
    {ampere, prefill,             64, {}},
    {sm80,   prefill,            128, {.consumers = 2, .stages = 2, .register_operand = 1}},
    {sm86,   prefill,            128, {.consumers = 2, .register_operand = 1}},
    {sm80,   prefill,            256, {.consumers = 2}},
    {sm86,   prefill,            256, {.tile_m = 64, .tile_n = 32}},
    // These rows have no recorded reason, except that they fit.
    {ampere, e4m3,               128, {.consumers = 2, .stages = 2}},
    {sm80,   e4m3,               256, {.tile_n = 32, .consumers = 2, .stages = 2}},
    {sm86,   e4m3,               256, {.tile_n = 32, .consumers = 2}},
    {sm80,   prefill_e4m3_cache, 128, {.tile_n = 128, .consumers = 2}},
    {sm86,   prefill_e4m3_cache, 128, {.tile_m = 64}},
    {ampere, decode_e4m3_cache,  128, {.tile_m = 64, .stages = 2}},
    {ampere, decode_e4m3_cache,  256, {.tile_m = 64}},
    {ampere, decode_e4m3_cache,  576, {.tile_m = 64, .tile_k = 128}},
    {ampere, decode,             128, {.tile_m = 64, .tile_n = 128}},
    {ampere, decode,             256, {.tile_m = 64}},
    {sm80,   decode,             576, {.tile_m = 64, .tile_n = 32}},
    {sm86,   decode,             576, {.tile_m = 64, .tile_n = 16}},

    // In f32, three products take longer than the scalar work, and leave no registers for `lag`. Each
    // consumer waits between them, so the others must be free to start theirs. Above dim 128, every
    // kernel sums 64 columns at a time, as the backward's do. These rows were never timed.
    {sm90,   prefill_f32,         64, {.tile_m = 192, .tile_n = 64, .consumers = 3, .stages = 3}},
    {tma,    prefill_f32,        128, {.tile_m = 128, .tile_n = 64, .stages = 2}},
    {sm80,   prefill_f32,        128, {.consumers = 2}},
    {sm86,   prefill_f32,         64, {.consumers = 2}},
    {sm86,   prefill_f32,        128, {.tile_m = 64, .tile_n = 32}},
    {tma,    decode_f32,          64, {.tile_n = 64, .stages = 4}},
    {tma,    decode_f32,         128, {.tile_n = 64, .stages = 2}},
    {tma,    decode_f32,         576, {.tile_n = 64, .tile_k = 64, .stages = 2}},
    {sm80,   decode_f32,         128, {.tile_m = 64}},
    {sm86,   decode_f32,          64, {.tile_m = 64}},
    {ampere, decode_f32,         576, {.tile_m = 64, .tile_k = 64}},
};

constexpr CommonRow backward_common[] = {
    // Each of two consumers keeps the sums of 64 rows in its registers.
    {ampere, {.tile_m = 128, .tile_n = 64, .consumers = 2, .stages = 2}},
    {tma,    {.tile_m = 128, .stages = 2, .early_mmas = 1}},
    work_order, with_tma,
};

/// A call that cannot add to dQ in the main kernel skips the rows with `split = 0`.
constexpr BackwardRow backward_rows[] = {
    // As in the forward, another block hides a short work item's latencies, where the registers allow one.
    {sm90,   small_main,  64, reads,    {.split = 0, .tile_m = 64, .tile_n = 64, .consumers = 1, .occupancy = 2}},
    {sm90,   small_main, 128, derivative, {.split = 0, .tile_m = 64, .tile_n = 64, .consumers = 1, .early_mmas = 2}},
    // MMAs that start in waves (`early_mmas` of 2 or 3) suit ping-pong. A producer that reads no table
    // can leave all but 24 registers to the consumers.
    {sm90,   main,      64, mask,       {.split = 0, .tile_n = 128, .stages = 3, .ping_pong = 1, .early_mmas = 2, .producer_registers = 24}},
    {sm90,   main,      64, reads,      {.split = 0, .tile_n = 128, .ping_pong = 1, .early_mmas = 2}},
    {sm90,   main,      64, mask,       {.split = 1, .tile_n = 128, .stages = 3, .ping_pong = 1, .early_mmas = 2, .producer_registers = 24}},
    {sm90,   main,      64, reads,      {.split = 1, .tile_n = 128, .ping_pong = 1, .early_mmas = 2}},
    // With a derivative or a table's gradient, the scores stay live too long for 128 queries.
    {sm90,   main,      64, anything,   {.split = 1, .tile_n = 64}},
    // dK and dV take 128 registers. The first row adds to dQ under the last two MMAs, which would spill
    // with any more extras. The most extras leave no registers for starting MMAs early at all.
    {sm90,   main,     128, mask,       {.split = 0, .tile_n = 64, .ping_pong = 1, .early_mmas = 3, .early_reads = 1, .producer_registers = 24}},
    {sm90,   main,     128, derivative, {.split = 0, .tile_n = 64, .ping_pong = 1, .early_mmas = 2}},
    {sm90,   main,     128, anything,   {.split = 0, .tile_n = 64, .ping_pong = 1, .early_mmas = 0}},
    {sm90,   main,     128, reads,      {.split = 1, .tile_n = 64, .ping_pong = 1, .early_mmas = 2, .early_reads = 1}},
    {sm90,   main,     128, derivative, {.split = 1, .tile_n = 64, .ping_pong = 1, .early_mmas = 2}},
    {sm90,   main,     128, anything,   {.split = 1, .tile_n = 64, .early_mmas = 0}},
    // Above dim 128, shared memory has no room for dQ's sums to leave through. Where the sums of dK and dV
    // fit beside the scores, two kernels do seven products. At dim 256 they fit if the consumers divide the
    // columns of 64 keys. Between the two, a third kernel and an eighth product cost less than the padding.
    {sm90,   main,     192, mask,       {.split = 1, .tile_n = 48, .ping_pong = 1, .early_mmas = 0, .producer_registers = 24}, /*max_sum=*/320},
    {sm90,   main,     192, mask,       {.split = 2, .tile_n = 64, .ping_pong = 1, .early_reads = 2}},
    {sm90,   main,     256, mask,       {.split = 1, .tile_m = 64, .tile_n = 64, .ping_pong = 1, .early_mmas = 2, .early_reads = 2, .producer_registers = 32}},
    // These are the largest tiles that fit tensor memory without spilling.
    {sm100,  main,      64, reads,      {.split = 1, .tile_n = 128}},
    {sm100,  main,      64, anything,   {.split = 1, .tile_n = 64}},
    {sm100,  main,     128, anything,   {.split = 0, .tile_n = 64}},
    {sm100,  main,     128, anything,   {.split = 1, .tile_n = 64}},
    // Shared memory limits the tiles at dim 256, here and in the kernels for dV and dQ.
    {tma,    main,     256, anything,   {.split = 2, .tile_n = 48}},
    // Above dim 256, 64 rows of K and V take 128 KiB, and the tiles of queries have one slot each. On sm90 a
    // feeder finds dS once for two consumers. Without one, each half of a gradient finds it again.
    {sm90,   main,     512, reads,      {.split = 2, .tile_m = 64, .tile_n = 32, .feeder = 1, .stages = 1}},
    {tma,    main,     512, anything,   {.split = 2, .tile_m = 64, .tile_n = 32, .consumers = 1, .stages = 1}},

    // dV's loop has the forward's two MMAs, and so overlaps them as the forward does.
    {sm90,   dv,       128, anything,   {.tile_n = 128, .lag = 1, .ping_pong = 1}},
    {sm90,   dv,       256, mask,       {.tile_n = 64, .lag = 1, .ping_pong = 1, .producer_registers = 24}},
    {sm90,   dv,       256, anything,   {.tile_n = 64, .lag = 1, .ping_pong = 1}},
    {sm100,  dv,       128, anything,   {.tile_n = 128, .lag = 1}},
    {sm100,  dv,       256, anything,   {.tile_n = 64, .lag = 1}},
    {sm90,   dv,       512, reads,      {.tile_m = 64, .tile_n = 32, .feeder = 1}},
    {tma,    dv,       512, anything,   {.tile_m = 64, .tile_n = 32, .consumers = 1, .stages = 3, .lag = 1}},
    // dQ's one sum leaves room for 128 keys, but on sm100 the most extras would spill with them.
    {sm90,   dq,       128, anything,   {.tile_n = 128}},
    {sm100,  dq,       128, derivative, {.tile_n = 128}},
    {sm100,  dq,       128, anything,   {.tile_n = 64}},
    {sm90,   dq,       192, mask,       {.tile_n = 64, .ping_pong = 1}},
    {sm90,   dq,       256, mask,       {.tile_n = 48, .ping_pong = 1}},
    {tma,    dq,       256, anything,   {.tile_n = 48}},
    {sm90,   dq,       512, reads,      {.tile_m = 64, .tile_n = 32, .feeder = 1, .stages = 1}},
    {tma,    dq,       512, anything,   {.tile_m = 64, .tile_n = 32, .consumers = 1, .stages = 1}},
    // These stream work items of one length, which need no counter.
    {sm90,   delta,    128, anything,   {.tile_m = 64, .consumers = 1, .occupancy = 4, .producer_registers = 24, .dynamic_order = 0}},
    {tma,    delta,    128, anything,   {.outer_stages = 3, .dynamic_order = 0}},
    {tma,    delta,    512, anything,   {.tile_m = 64, .consumers = 1, .outer_stages = 3, .dynamic_order = 0}},
    {ampere, delta,    512, anything,   {.tile_m = 64, .consumers = 1, .dynamic_order = 0}},
    {sm86,   round_dq, 256, anything,   {.tile_m = 64, .consumers = 1, .dynamic_order = 0}},
    {all,    round_dq, 256, anything,   {.dynamic_order = 0}},

    // sm80's rows with `split = 0` were measured. Warps that share rows each load less of a right operand,
    // and at dim 256 that lets one kernel hold all sums. Some gain more than a small spill costs.
    {sm80,   main,      64, mask,       {.split = 0, .tile_n = 128, .split_columns = 1}},
    {sm80,   main,      64, reads,      {.split = 0, .tile_m = 64, .consumers = 1, .split_columns = 1}},
    {ampere, main,      64, anything,   {.split = 1}},
    {sm80,   main,     128, nothing,    {.split = 0, .split_columns = 1, .early_mmas = 3, .dynamic_order = 0}},
    {sm80,   main,     128, reads,      {.split = 0, .split_columns = 1, .early_mmas = 3}},
    {sm86,   main,     128, reads,      {.split = 0, .tile_m = 64, .tile_n = 32, .consumers = 1}},
    {ampere, main,     128, anything,   {.split = 1, .tile_n = 32, .early_mmas = 2}},
    {sm80,   main,     256, nothing,    {.split = 0, .tile_m = 64, .split_columns = 2, .stages = 1, .early_mmas = 3, .dynamic_order = 0}},
    {sm80,   main,     256, mask,       {.split = 0, .tile_m = 64, .split_columns = 2, .stages = 1, .early_mmas = 2}},
    // Ampere's other rows were chosen only to fit the registers and each target's shared memory.
    {sm80,   main,     256, anything,   {.split = 2, .tile_m = 64, .tile_n = 32, .consumers = 1}},
    {sm86,   main,     256, anything,   {.split = 2, .tile_m = 64, .tile_n = 16, .consumers = 1}},
    {sm80,   dv,       128, anything,   {}},
    {sm80,   dv,       256, anything,   {.tile_n = 32}},
    {sm86,   dv,       128, anything,   {.tile_n = 32}},
    {sm86,   dv,       256, anything,   {.tile_n = 16}},
    {sm80,   dq,       128, anything,   {}},
    {sm80,   dq,       256, anything,   {.tile_m = 64, .tile_n = 32, .consumers = 1}},
    {sm86,   dq,        64, anything,   {}},
    {sm86,   dq,       128, anything,   {.tile_n = 32}},
    {sm86,   dq,       256, anything,   {.tile_m = 64, .tile_n = 16, .consumers = 1}},
    // Above dim 256, shared memory keeps no whole rows, and each product loads 64 columns at a time.
    {ampere, main,     512, anything,   {.split = 2, .tile_n = 32, .tile_k = 64, .stages = 1}},
    {ampere, dv,       512, anything,   {.tile_n = 32, .tile_k = 64}},
    {ampere, dq,       512, anything,   {.tile_n = 32, .tile_k = 64, .stages = 1}},
};

/// An f32 head takes the shared memory and registers of a 16-bit one that is twice as wide. These rows
/// were chosen to fit, and never timed. The producer's registers are for each query's four totals.
constexpr BackwardRow backward_f32_rows[] = {
    {tma,    main,      64, reads,      {.split = 1, .tile_n = 64, .early_mmas = 0, .producer_registers = 56}},
    {tma,    main,      64, anything,   {.split = 1, .tile_n = 48, .early_mmas = 0, .producer_registers = 56}},
    {tma,    main,     128, anything,   {.split = 2, .tile_n = 48, .early_mmas = 0}},
    {tma,    dv,       128, anything,   {.tile_n = 64, .early_mmas = 0}},
    {sm90,   dq,        64, mask,       {.tile_n = 64, .stages = 3}},
    {tma,    dq,        64, anything,   {.tile_n = 64, .stages = 3, .early_mmas = 0}},
    {tma,    dq,       128, anything,   {.tile_n = 48, .early_mmas = 0}},
    {tma,    main,     512, anything,   {.split = 2, .tile_n = 48, .tile_k = 64, .early_mmas = 0}},
    {tma,    dv,       512, anything,   {.tile_n = 64, .tile_k = 64, .early_mmas = 0}},
    {tma,    dq,       512, anything,   {.tile_n = 48, .tile_k = 64, .early_mmas = 0}},
    {all,    delta,    512, anything,   {.tile_m = 64, .consumers = 1, .outer_stages = 3, .dynamic_order = 0}},

    {sm80,   main,      64, anything,   {.split = 1, .tile_n = 32}},
    {sm86,   main,      64, anything,   {.split = 1, .tile_m = 64, .tile_n = 32, .consumers = 1}},
    {sm80,   main,     128, anything,   {.split = 2, .tile_m = 64, .tile_n = 32, .consumers = 1}},
    {sm86,   main,     128, anything,   {.split = 2, .tile_m = 64, .tile_n = 16, .consumers = 1}},
    {ampere, dv,       128, anything,   {.tile_n = 32, .stages = 1}},
    {sm80,   dq,        64, anything,   {}},
    {sm80,   dq,       128, anything,   {.tile_m = 64, .tile_n = 32, .consumers = 1}},
    {sm86,   dq,       128, anything,   {.tile_m = 64, .tile_n = 16, .consumers = 1}},
    {ampere, main,     512, anything,   {.split = 2, .tile_m = 64, .tile_n = 32, .tile_k = 64, .consumers = 1, .stages = 1}},
    {ampere, dv,       512, anything,   {.tile_n = 32, .tile_k = 64, .stages = 1}},
    {ampere, dq,       512, anything,   {.tile_m = 64, .tile_n = 32, .tile_k = 64, .consumers = 1, .stages = 1}},
};

/// These rows have no recorded reason, except that they fit.
constexpr CommonRow gemm_rows[] = {
    {ampere, {.tile_m = 128, .tile_n = 128, .tile_k = 64, .consumers = 1, .stages = 2, .section_kib = 16384}},
    {sm90,   {.tile_m = 128, .tile_n = 128, .tile_k = 64, .consumers = 2, .stages = 4, .staged_store = 2, .section_kib = 16384}},
    {sm100,  {.tile_m = 128, .tile_n = 256, .tile_k = 64, .consumers = 2, .stages = 4, .staged_store = 2, .section_kib = 16384}},
};

Schedule to_schedule(const Options &o) {
  const std::pair<std::string_view, std::optional<int>> options[] = {
      {"split", o.split}, {"tile_m", o.tile_m}, {"tile_n", o.tile_n}, {"tile_k", o.tile_k},
      {"consumers", o.consumers}, {"feeder", o.feeder}, {"early_lookups", o.early_lookups},
      {"occupancy", o.occupancy}, {"split_columns", o.split_columns}, {"stages", o.stages},
      {"outer_stages", o.outer_stages}, {"lag", o.lag}, {"ping_pong", o.ping_pong},
      {"early_mmas", o.early_mmas}, {"early_reads", o.early_reads},
      {"register_operand", o.register_operand}, {"staged_store", o.staged_store},
      {"producer_registers", o.producer_registers}, {"lazy_rescale", o.lazy_rescale},
      {"polynomial_exp", o.polynomial_exp}, {"correction", o.correction},
      {"dynamic_order", o.dynamic_order}, {"section_kib", o.section_kib}};
  // clang-format on
  Schedule schedule;
  for (const auto &[name, value] : options)
    if (value)
      schedule.set(name, *value);
  return schedule;
}

bool has(Targets targets, Target target) { return (targets >> static_cast<int>(target) & 1) != 0; }

bool covers(Calls calls, const Variant &variant, const ShapeClass &shape) {
  if (shape.terms != 0)
    return calls == (shape.has_few_queries ? decode_f32 : prefill_f32);
  if (shape.float8 == Float8Inputs::all)
    return calls == e4m3 || (calls == e4m3_no_score && variant.score.empty());
  if (shape.float8 == Float8Inputs::cache)
    return calls == (shape.has_few_queries ? decode_e4m3_cache : prefill_e4m3_cache);
  if (shape.has_few_queries)
    return calls == decode || (calls == latent && shape.has_values_in_keys);
  if (shape.has_work_list || shape.is_batch_invariant)
    return calls == mixed || calls == prefill;
  const bool has_only_mask =
      variant.score.empty() && shape.packing == Packing() && !shape.writes_max_scores;
  if (shape.has_small_tiles)
    return calls == small || (calls == small_blocks && shape.block % usual_block != 0) ||
           (calls == small_simple && has_only_mask && !shape.drops && is_simple(variant.mask));
  return calls == prefill || (calls == hidden_blocks && shape.block != 0) ||
         (calls == simple_mask && has_only_mask && is_simple(variant.mask)) ||
         (calls == plain && has_only_mask && variant.mask.empty());
}

bool serves(const BackwardRow &row, BackwardKernel kernel) {
  if (kernel == main_without_dq)
    return row.options.split > 0;
  return row.kernel == kernel ||
         ((kernel == small_main || kernel == long_main) && row.kernel == main);
}

Extras extras_of(const BackwardClass &backward) {
  const Variant &variant = backward.variant;
  const bool drops = backward.shape.drops, learns = !backward.tables.empty();
  const bool has_derivative = !kiln::derivative(variant.score).empty();
  if (has_derivative || learns)
    return drops || (has_derivative && learns) ? anything : derivative;
  if (drops || !variant.score.empty() || !names_in(variant).empty())
    return reads;
  return variant.mask.empty() && backward.shape.packing == Packing() ? nothing : mask;
}

Schedule common_options(std::span<const CommonRow> rows, Target target, bool is_decode = false) {
  Schedule schedule;
  for (const CommonRow &row : rows)
    if (has(row.targets, target) && (is_decode || !row.is_for_decode))
      schedule = schedule.with_defaults(to_schedule(row.options));
  return schedule;
}

/// Finding a mask apart was timed only at these head dims, and not on a streamed table.
bool may_find_apart(Target target, const Mask &mask, int dim) {
  return target == Target::sm90 && dim > 64 && dim <= 128 && !reads_by_pair(mask.traced().region());
}

/// Narrows the tile until it divides `block`, so that it cannot reach into a hidden one.
Schedule within_block(Schedule schedule, int block) {
  if (const std::optional<int> columns = schedule.get("tile_n"); columns && block != 0)
    schedule.set("tile_n", std::min<int>(std::bit_floor<unsigned>(*columns), block));
  return schedule;
}

/// As `within_block`, and if the mask has blocks smaller than a tile or a tiling of its own, also
/// computes once what is the same over a block.
Schedule for_mask(Schedule schedule, int block, const MaskTiling &tiling) {
  if (tiling.is_long)
    schedule.set("plan_bits", 0);
  if (tiling.widest != 0 || (block != 0 && block < usual_block))
    schedule.set("fold_divisions", 1);
  return within_block(schedule, std::gcd(block, tiling.widest));
}

} // namespace

Schedule default_schedule(Target target, const Variant &variant, const ShapeClass &shape) {
  const ForwardRow *row = std::ranges::find_if(forward_rows, [&](const ForwardRow &row) {
    return has(row.targets, target) && covers(row.calls, variant, shape) &&
           std::max(shape.dim, shape.v_dim) <= row.max_dim &&
           shape.dim + shape.v_dim <= row.max_sum;
  });
  Schedule common = common_options(forward_common, target, shape.has_few_queries);
  if (shape.terms != 0)
    common.set("lag", 0).set("ping_pong", 0).set("lazy_rescale", 0);
  if (shape.terms == 2)
    common.set("exact_shift", 1);
  // The backward over lists sums in steps from this width on, and the scores must round alike.
  if (shape.terms != 0 && shape.has_indices && std::max(shape.dim, shape.v_dim) > listed_f32_step)
    common.set("tile_k", listed_f32_step);
  // A decode's work items are equally long if nothing but the shapes says what they see.
  if (shape.has_few_queries && !shape.has_work_list && shape.packing == Packing() &&
      variant.mask.empty())
    common.set("dynamic_order", 0);
  const Schedule usual = to_schedule(row->options).with_defaults(common);
  if (shape.float8 == Float8Inputs::none && !shape.has_few_queries && !shape.has_work_list) {
    Schedule schedule = for_mask(usual, shape.block, shape.tiling);
    // A mask of few tests is faster in one step.
    if (may_find_apart(target, variant.mask, std::max(shape.dim, shape.v_dim)) &&
        has_many_tests(variant.mask))
      schedule.set("early_masks", 1);
    // Under most masks a query sees its own key, which is in its last tile. A row that has seen
    // nothing yet would keep its warp from the softmax's quick path.
    if (target == Target::sm90 && schedule.get("lazy_rescale") > 0 && !variant.mask.empty())
      schedule.set("descending", 1);
    // Narrower tiles are fetched as far ahead in the same shared memory.
    const int narrower = *usual.get("tile_n") / *schedule.get("tile_n");
    return schedule.set("stages", std::min(*usual.get("stages") * narrower, 4));
  }
  // An 8-bit product sums 32 keys at a time.
  return within_block(usual,
                      shape.float8 == Float8Inputs::all ? std::lcm(shape.block, 32) : shape.block);
}

Schedule default_schedule(Target target, const BackwardClass &backward, BackwardKernel kernel) {
  // Finding the tokens of an order, or a heavy mask, would spill under sm90's tightest rows, and
  // above dim 64 so would stopping dQ's sums at the end of a packed sequence.
  const int dim = backward.shape.dim, v_dim = backward.shape.v_dim, widest = std::max(dim, v_dim);
  const bool cuts_sums = kernel == main && backward.shape.packing.packs_queries && widest > 64;
  const bool is_tight =
      target == Target::sm90 && widest <= 128 &&
      (!backward.shape.tiling.order.empty() || !is_light(backward.variant.mask) || cuts_sums);
  const Extras extras = std::max(extras_of(backward), is_tight ? reads : nothing);
  const auto rows =
      backward.shape.terms != 0 ? std::span<const BackwardRow>(backward_f32_rows) : backward_rows;
  const auto row = std::ranges::find_if(rows, [&](const BackwardRow &row) {
    return has(row.targets, target) && extras <= row.max_extras && serves(row, kernel) &&
           widest <= row.max_dim && dim + v_dim <= row.max_sum;
  });
  Schedule schedule =
      to_schedule(row->options).with_defaults(common_options(backward_common, target));
  // With two stages, ptxas still spills a few bytes of that loop.
  if (is_tight && cuts_sums && extras_of(backward) == mask)
    schedule.set("stages", 3);
  // Work items of one length gain nothing from interleaving heads.
  if (row->options.split && backward.variant.mask.empty() && backward.shape.packing == Packing())
    schedule.set("section_kib", 0);
  // Beside 128 queries, a dense table spills the consumers' loop unless they get every spare
  // register.
  const bool streams_table = reads_by_pair(backward.variant.mask.traced().region()) ||
                             reads_by_pair(backward.variant.score.traced().region());
  if (target == Target::sm90 && row->kernel == main && row->options.tile_n == 128 && streams_table)
    schedule.set("producer_registers", 24);
  // Before the first MMA, a mask has the scores' registers to work in. Under a plan, the
  // tightest row must also give up its early read.
  const Mask &mask = backward.variant.mask;
  const bool finds_mask_apart =
      row->kernel == main && may_find_apart(target, mask, widest) && !is_one_range(mask);
  if (finds_mask_apart) {
    schedule.set("early_masks", 2);
    if (row->options.early_mmas == 3 && !is_simple(mask))
      schedule.set("early_reads", 0);
  }
  // With dQ a round late, consumers above dim 64 fall out of step by themselves. To dim 64, the
  // third stage gives way to a second buffer of dS, for which a table or a copy of K has no room.
  // A mask that is found apart needs the registers in which dS would wait.
  if (kernel == long_main && row->options.split == 0 && backward.tables.empty() && !streams_table &&
      !finds_mask_apart && extras <= (widest <= 64 ? Extras::mask : derivative) &&
      !backward.has_blocks_within(usual_block) && backward.shape.tiling == MaskTiling()) {
    schedule.set("late_exchange", 1).set("stages", 2).set("ping_pong", widest <= 64);
    if (extras == derivative)
      schedule.set("producer_registers", 24);
  }
  return for_mask(schedule, backward.block, backward.shape.tiling);
}

bool has_room_for_out(Target target, const BackwardClass &backward) {
  const int dim = std::max(backward.shape.dim, backward.shape.v_dim);
  return target == Target::sm90 && backward.shape.terms == 0 &&
         (dim <= 64 || (dim <= 128 && extras_of(backward) <= mask));
}

Schedule default_gemm_schedule(Target target) { return common_options(gemm_rows, target); }

} // namespace kiln::attention
