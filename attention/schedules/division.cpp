// Time is counted in steps of a kernel's loop. The costs below are estimates from the bytes that
// each thing moves, beside an H100's measured step; they grow with the head dim as a step does.
// Dividing must beat an optimistic estimate for whole tiles, so a call that fills the device is
// left as it is.

#include "attention/schedules/division.h"

#include "attention/parameters.h"
#include "attention/sequences.h"
#include "kernels/backward/kernels.h"
#include "kernels/tiling.h"

#include <bit>

namespace kiln::attention {
namespace {

using namespace kernels;

constexpr double cost_of_tile = 2;   ///< Loading what an item keeps, and storing its gradients.
constexpr double cost_of_part = 4;   ///< The same, with f32 sums to add to.
constexpr double cost_of_sums = 8;   ///< Zeroing a part's sums, and reading them again.
constexpr double cost_of_launch = 3; ///< The kernels that add up the parts.
/// The first division must save this share of the time, and each later choice this much more.
constexpr double first_saving = 0.15, further_saving = 0.05;
/// This bounds the parts' sums, whatever the length. More parts would gain little.
constexpr int64_t most_parts_per_multiprocessor = 8;

/// One kernel's work, before it is divided.
struct KernelWork {
  int64_t tiles;
  int64_t idle_tiles = 0; ///< Further ones, whose keys no query sees.
  int64_t heads;          ///< Each tile visits this many, which parts may share out.
  int64_t length;         ///< The steps that cover the other side.
  int64_t most_steps;     ///< The steps that the busiest tile takes for each of `heads`.
  double mean_steps;
  bool is_even;
};

double estimate_time(const KernelWork &work, TileDivision division, int64_t blocks) {
  const bool is_divided = division.parts() > 1;
  const int64_t items = work.tiles * division.parts();
  const int64_t range = (work.length + division.ranges - 1) / division.ranges;
  const int64_t steps = work.heads / division.heads * std::min(work.most_steps, range);
  const int64_t waves = (items + blocks - 1) / blocks;
  const auto each_block = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(blocks);
  };

  const double overhead = is_divided ? cost_of_part : cost_of_tile;
  const double longest = static_cast<double>(steps) + overhead;
  const double average =
      each_block(work.tiles * work.heads) * work.mean_steps + each_block(items) * overhead;
  const double products = work.is_even || waves == 1
                              ? static_cast<double>(waves) * longest
                              : std::max(longest, average + (is_divided ? longest / 2 : 0));
  return is_divided
             ? products + each_block(items + work.idle_tiles * division.parts()) * cost_of_sums +
                   cost_of_launch
             : products;
}

TileDivision find_fastest(const KernelWork &work, bool by_heads, int64_t most, int64_t blocks) {
  TileDivision best;
  double to_beat = estimate_time(work, best, blocks) * (1 - first_saving);
  for (int64_t ranges = 1; ranges <= std::min(most, work.length); ranges += ranges / 4 + 1) {
    for (int64_t heads = 1; heads <= std::min(by_heads ? work.heads : 1, most / ranges); ++heads) {
      if (work.heads % heads != 0)
        continue;
      if (const double time = estimate_time(work, {heads, ranges}, blocks); time < to_beat) {
        best = {heads, ranges};
        to_beat = time * (1 - further_saving);
      }
    }
  }
  return best;
}

/// The tiles are those of most default schedules. Smaller ones come with more blocks, or with
/// shorter steps. No query sees more than the first `keys_seen` keys.
KernelWork describe_work(const AttentionArguments &call, Side side, bool has_mask,
                         int64_t diagonals, int64_t keys_seen) {
  const Packing packing = packing_of(call);
  const bool is_keys = side == Side::keys;
  const Dims &own = (is_keys ? call.k : call.q).shape();
  const int pieces = count_pieces(static_cast<int>(own[3]), call.q.dtype());
  const int rows = pieces > 1 ? 64 : 128, columns = is_keys ? 64 : 128;

  // Only the device knows a packed batch's lengths. The longest is taken to be twice the mean.
  const int64_t sequences = count_sequences(call);
  const int64_t queries = call.q.shape()[2] / (packing.packs_queries ? sequences : 1);
  const int64_t all_keys = call.k.shape()[2] / (packing.packs_keys ? sequences : 1);
  const int64_t keys = std::min(all_keys, keys_seen);
  const int64_t others =
      is_keys ? std::min(2 * queries, call.q.shape()[2]) : std::min(2 * keys, call.k.shape()[2]);

  const int64_t length = ceil_divide(others, columns);
  const int64_t seen = ceil_divide(std::min(others, diagonals + rows), columns);
  const bool is_even = !has_mask && packing == Packing();
  // Any other mask than a band is taken to hide half, as a causal one does.
  const auto tiles_of = [&](int64_t tokens) {
    return sequences * own[1] * ceil_divide(tokens, rows) * pieces;
  };
  return {.tiles = tiles_of(is_keys ? keys : queries),
          .idle_tiles = is_keys ? tiles_of(all_keys) - tiles_of(keys) : 0,
          .heads = call.q.shape()[1] / own[1],
          .length = length,
          .most_steps = seen,
          .mean_steps = static_cast<double>(seen) / (is_even || seen < length ? 1 : 2),
          .is_even = is_even};
}

bool reads_table(const Mask &mask) {
  const trace::Region *function = mask.traced().region();
  return function && std::ranges::count(trace::operands_first(*function), trace::Op::lookup,
                                        &trace::Node::op) > 0;
}

} // namespace

bool can_divide_heads(const Mask &mask) { return !depends_on_head(mask); }

WorkModel::WorkModel(const Mask &mask)
    : names_(names_in({.mask = mask})), can_divide_heads_(can_divide_heads(mask)),
      reads_table_(reads_table(mask)) {
  if (!mask.empty())
    mask_.emplace(std::make_shared<const trace::Region>(*mask.traced().region()));
}

int64_t WorkModel::find_reach(double side, int64_t length, const Bindings &bindings) const {
  if (!mask_)
    return length;
  const auto is_bound = [&](const std::string &name) { return bindings.find(name) != nullptr; };
  Intervals visible(*mask_, std::ranges::all_of(names_, is_bound) ? &bindings : nullptr);
  constexpr double far = compiler::max_extent;
  const auto hides_from = [&](int64_t distance) {
    constexpr Interval any{0, far};
    const double near = side * static_cast<double>(distance);
    const Interval beyond = side < 0 ? Interval{-far, near} : Interval{near, far};
    visible.evaluate({any, any, any, any, beyond, any, any, PairSet::Rows::both});
    return visible.result(0).high == 0;
  };
  int64_t reach = length;
  while (reach > 64 && hides_from(reach / 2))
    reach /= 2;
  return reach;
}

bool WorkModel::sees_at_most(int64_t keys, const AttentionArguments &call,
                             const Bindings &bindings) const {
  const int64_t all = call.k.shape()[2];
  const int64_t length = packing_of(call).packs_keys
                             ? std::min(2 * all / std::max<int64_t>(count_sequences(call), 1), all)
                             : all;
  return length / (mask_ ? 2 : 1) <= keys ||
         (mask_ && count_diagonals(std::bit_ceil<uint64_t>(length), bindings) <= keys);
}

Division WorkModel::divide(const AttentionArguments &call, const Bindings &bindings,
                           int multiprocessors) const {
  if (call.q.elements() == 0 || call.k.elements() == 0 || count_sequences(call) == 0)
    return {};
  const int64_t length = std::max(call.q.shape()[2], call.k.shape()[2]);
  // Under a causal mask from the top left, the keys past the last query keep no block busy.
  const int64_t queries = call.q.shape()[2];
  const int64_t keys_seen = queries < length ? queries + find_reach(1, length, {}) : length;
  const auto divide_side = [&](Side side) {
    const KernelWork dense = describe_work(call, side, mask_.has_value(), length, keys_seen);
    // A table may hide nearly everything, as short documents do, and then parts only add their
    // costs.
    if (reads_table_ && 2 * dense.tiles > multiprocessors)
      return TileDivision();
    const int64_t most = most_parts_per_multiprocessor * multiprocessors /
                         std::max<int64_t>(dense.tiles + dense.idle_tiles, 1);
    const TileDivision division = find_fastest(
        dense, can_divide_heads_, std::min<int64_t>(most, most_parts), multiprocessors);
    const int64_t diagonals = division.parts() > 1 ? count_diagonals(length, bindings) : length;
    return diagonals >= length ? division
                               : find_fastest(describe_work(call, side, true, diagonals, keys_seen),
                                              can_divide_heads_, division.parts(), multiprocessors);
  };
  return {divide_side(Side::keys), divide_side(Side::queries)};
}

} // namespace kiln::attention
