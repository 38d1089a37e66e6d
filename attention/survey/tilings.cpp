#include "attention/survey/tilings.h"

#include "attention/survey/grids.h"
#include "attention/survey/placed_mask.h"
#include "attention/survey/survey.h"
#include "kernels/tiling.h"

#include <numbers>
#include <numeric>
#include <set>

namespace kiln::attention {
namespace {

/// Below this width, the tensor cores would wait for their operands.
constexpr int narrow_columns = 64;
/// Work is counted in columns of a tile. Each step of a loop costs this many beyond its own, for
/// its waits and its softmax's maximum, and each row of tiles this many, for what it keeps.
constexpr int columns_per_step = 16, columns_per_row = 128;

/// The work of one order, with the usual tiles and with narrow ones.
struct OrderCount {
  double usual, narrow;
  double full_share; ///< The share of the visited tiles that are full.
  bool is_exact;
};

OrderCount count_order(const Mask &mask, const TiledPairs &pairs, const Boxes &order,
                       const Bindings &bindings) {
  const PlacedMask placed(mask, order, pairs.length, bindings);
  const int64_t rows = kernels::ceil_divide(placed.places(), pairs.rows);
  const int64_t samples = std::min(std::clamp<int64_t>((1 << 19) / pairs.length, 8, 32), rows);
  // Steps of the golden ratio spread the samples over every axis of a grid.
  int64_t step = std::llround(static_cast<double>(rows) / std::numbers::phi);
  while (std::gcd(step, rows) != 1)
    ++step;
  const Mask sampled = [&](const Position &p) {
    const Int sample = p.q / pairs.rows;
    const Int row = (sample * step + rows / 3) % rows * pairs.rows + p.q % pairs.rows;
    Position pair = pairs.kept == kernels::Side::queries ? p.at(row, p.k) : p.at(p.k, row);
    pair.b = sample % pairs.batch;
    pair.h = sample % pairs.heads;
    return placed.mask()(pair);
  };

  const int narrow = std::min(pairs.columns, narrow_columns);
  int64_t narrow_tiles = 0, full_tiles = 0;
  std::set<std::pair<int64_t, int64_t>> usual_tiles;
  const auto add = [&](const Box &box, TileKind kind) {
    for (int64_t row = box[0].first; row < box[0].end; row += pairs.rows) {
      for (int64_t column = box[1].first; column < box[1].end; column += narrow) {
        usual_tiles.emplace(row, column / pairs.columns);
        ++narrow_tiles;
        full_tiles += kind == TileKind::full;
      }
    }
  };
  const bool is_exact =
      survey_tiles(sampled, {samples * pairs.rows, placed.places(), pairs.rows, narrow},
                   placed.bindings(), add, survey_budget / 8);
  const auto work = [&](int64_t tiles, int width) {
    return (static_cast<double>(tiles) / samples * (width + columns_per_step) + columns_per_row) *
           rows;
  };
  return {work(std::ssize(usual_tiles), pairs.columns), work(narrow_tiles, narrow),
          static_cast<double>(full_tiles) / std::max<int64_t>(narrow_tiles, 1), is_exact};
}

} // namespace

Tilings count_tilings(const Mask &mask, const TiledPairs &pairs, const Dims &grid,
                      const Bindings &bindings, std::optional<double> gain) {
  const OrderCount stored = count_order(mask, pairs, {}, bindings);
  if (gain && (!stored.is_exact || stored.narrow * stored.full_share * *gain > stored.usual))
    return {};

  Tilings tilings;
  const auto add = [&](const Boxes &order, const OrderCount &count) {
    // A kernel that keeps keys would have to lay out dQ's product differently for narrow tiles.
    const bool narrows = pairs.kept == kernels::Side::queries && count.narrow < count.usual;
    tilings.insert({(narrows ? count.narrow : count.usual) / stored.usual,
                    {.order = order, .widest = narrows ? narrow_columns : pairs.columns}});
  };
  add({}, stored);
  for (const Boxes &order : list_orders(grid, pairs.length, pairs.rows))
    add(order, count_order(mask, pairs, order, bindings));
  return tilings;
}

bool shows_every_block(const Mask &mask, const TiledPairs &pairs, int block,
                       const Bindings &bindings) {
  const Mask sees_itself = [&](const Position &p) {
    return mask({p.q / pairs.heads, p.q % pairs.heads, p.k, p.k, p.k, pairs.length, pairs.length});
  };
  PairList list(sees_itself, {}, bindings);
  const auto are_all_seen = [&] { return std::ranges::count(list.evaluate(), 0) == 0; };
  for (int64_t slice = 0; slice < pairs.batch * pairs.heads; ++slice) {
    for (int64_t key = 0; key < pairs.length; key += block) {
      if (list.is_full() && !are_all_seen())
        return false;
      list.add(slice, key);
    }
  }
  return are_all_seen();
}

} // namespace kiln::attention
