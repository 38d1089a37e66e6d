#pragma once

#include "kernels/terms.h"

#include <kiln/schedule.h>

namespace kiln::kernels {

/// Delta in 16 bits is the diagonal of dO times the transpose of `out`. Where one key has all of a
/// row's weight, `out` is that key's value, and dS is 0 only if MMAs round delta just as they do
/// dP.
inline Tile diagonal_of(const Tile &square) {
  const auto keep = [](Float x, Int row, Int column) { return select(row == column, x, 0); };
  return row_sums(map_at(0, 0, square, keep));
}

/// Some rows of one head's Q, K, V or dO, as an operand of products. Normally they are loaded once,
/// whole. A schedule with a `tile_k` has no room for whole rows, so each product then loads
/// `tile_k` columns at a time.
class HeadRows {
public:
  HeadRows(const TermsTensor &tensor, const Sequence &sequence, Side side, const Int &head,
           const Range &tokens, const Range &dims, const Schedule &schedule,
           Where where = Where::current())
      : tensor_(tensor), span_(sequence.span(side)), side_(side), head_(head), tokens_(tokens),
        step_(schedule.get("tile_k")), whole_(load(dims, where)) {}

  Terms columns(const Range &dims, Where where = Where::current()) const {
    return dims.size == whole_.high.columns() ? whole_ : load(dims, where);
  }

  /// The product of each of these rows with each of `other`'s. In 16 bits it is summed in one order
  /// however it is loaded.
  Tile dot_rows(const HeadRows &other, Care care, Where where = Where::current()) const {
    if (!step_)
      return kernels::dot_rows(whole_, other.whole_, side_, care, {}, where);
    const auto add = [&](const Columns &dims, const Tile &sum) {
      return kernels::dot_rows(load(dims, where), other.load(dims, where), side_, care, sum, where);
    };
    return loop(tiles(whole_.high.columns(), *step_),
                zeros(tokens_.size, other.tokens_.size, where), add, where);
  }

private:
  Terms load(const Range &dims, Where where) const {
    return tensor_.load(span_, head_, tokens_, dims, where);
  }

  const TermsTensor &tensor_;
  const Span &span_;
  Side side_;
  Int head_;
  Range tokens_;
  std::optional<int> step_;
  Terms whole_; ///< If nothing uses it, it is never loaded.
};

} // namespace kiln::kernels
