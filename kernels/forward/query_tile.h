#pragma once

#include "kernels/forward/cache.h"

namespace kiln::kernels {

/// The queries of one work item, as the left operand of its scores.
class QueryTile {
public:
  QueryTile(const Queries &queries, int rows, const Schedule &schedule)
      : rows(rows), queries_(queries), step_(schedule.get("tile_k")),
        whole_(queries.load(rows, queries.in.dims)) {}

  /// Their products with `k`, which is the cache's tile of these `keys`.
  Tile times(const Terms &k, const Cache &cache, const Range &keys) const {
    const ForwardInputs &in = queries_.in;
    const auto add_columns = [&](const Columns &dims, const Tile &sum) {
      return dot_rows(queries_.load(rows, dims), cache.keys(keys, dims), Side::queries, Care::most,
                      sum);
    };
    const auto scale_of = [&](Int row) {
      return in.q_scales(queries_.sequence.b, queries_.head(row), queries_.token(row));
    };
    const Tile products =
        step_ ? loop(tiles(in.dims.size, *step_), zeros(rows, keys.size), add_columns)
              : dot_rows(whole_, k, Side::queries, Care::most);
    return in.shape.widens_queries ? products * tabulate({0, rows}, scale_of) : products;
  }

  int rows;

private:
  const Queries &queries_;
  /// Where shared memory cannot keep whole rows, each product loads this many columns at a time.
  std::optional<int> step_;
  Terms whole_;
};

} // namespace kiln::kernels
