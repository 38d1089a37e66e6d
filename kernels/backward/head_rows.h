#pragma once

#include <kiln/loops.h>
#include <kiln/schedule.h>

namespace kiln::kernels {

/// Some rows of one head's Q, K, V or dO, as an operand of products. They are loaded whole, here.
/// But a schedule with a `tile_k` has no room for that, and each product loads its own, a few
/// columns at a time.
class HeadRows {
public:
  HeadRows(const Global &matrix, const Range &tokens, const Range &dims, const Schedule &schedule,
           Where where = Where::current())
      : matrix_(matrix), tokens_(tokens), step_(schedule.get("tile_k")),
        whole_(load(matrix, tokens, dims, where)) {}

  Tile columns(const Range &dims, Where where = Where::current()) const {
    return dims.size == whole_.columns() ? whole_ : load(matrix_, tokens_, dims, where);
  }

  /// The product of each of these rows with each of `other`'s. It is summed in one order however
  /// it is loaded, because every kernel must round a large score alike.
  Tile dot_rows(const HeadRows &other, Where where = Where::current()) const {
    if (!step_)
      return dot(whole_, transpose(other.whole_, where), where);
    const auto add = [&](const Columns &dims, const Tile &sum) {
      return dot(load(matrix_, tokens_, dims, where),
                 transpose(load(other.matrix_, other.tokens_, dims, where), where), sum, where);
    };
    return loop(tiles(whole_.columns(), *step_), zeros(tokens_.size, other.tokens_.size, where),
                add, where);
  }

private:
  Global matrix_;
  Range tokens_;
  std::optional<int> step_;
  Tile whole_; ///< If nothing uses it, it is never loaded.
};

} // namespace kiln::kernels
