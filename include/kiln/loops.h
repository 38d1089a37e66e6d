#pragma once

// The tile language's loops and branches. Each body is a C++ function that is called once, to trace
// it.

#include <kiln/tile.h>

#include <functional>
#include <optional>
#include <tuple>
#include <vector>

namespace kiln {

/// Whether a row sees a column.
using Predicate = Function<Bool(Int, Int)>;

/// The ranges of columns that a `loop` visits.
struct Tiles {
  Predicate visible; ///< Empty if all is visible.
  Range rows;
  Int row_end;
  Int column_end;
  int width;
  bool aligned = false; ///< Whether each range must start at a multiple of `width`.
  std::optional<std::pair<Int, Int>> limits = {}; ///< The first column and the end: see `within`.
  bool is_reversed = false;
};

/// All of [0, `extent`), in ranges of `width`.
inline Tiles tiles(const Int &extent, int width) { return {{}, {0, 1}, 1, extent, width}; }

/// Ranges of `width` that cover each column below `column_end` that is visible to one of `rows`
/// below `row_end`. The compiler finds them by analysing `visible`.
inline Tiles visible_tiles(const Predicate &visible, const Range &rows, const Int &row_end,
                           const Int &column_end, int width) {
  return {visible, rows, row_end, column_end, width};
}

/// The same tiles with the columns outside [`first`, `end`) hidden. These limits are not part of
/// the predicate, so they may change from one loop to the next at no cost in planning.
KILN_API Tiles within(const Tiles &tiles, const Int &first, const Int &end);

/// The same tiles, visited from the last range to the first. The ranges then start at multiples of
/// their width, and only those before the first or after the last column of `nth_visible` are
/// skipped.
inline Tiles reversed(Tiles tiles) {
  tiles.is_reversed = !tiles.is_reversed;
  return tiles;
}

/// An upper bound on how many columns the rows see. It counts the columns that pass the predicate's
/// linear conditions for some row, and assumes that all other conditions hold. It may be called
/// inside the function of a `map`, and there may be any number of rows.
KILN_API Int visible_count(const Tiles &tiles, Where where = Where::current());
/// The `n`-th, from 0, of the columns that `visible_count` counts, or `column_end` if there is
/// none.
KILN_API Int nth_visible(const Tiles &tiles, const Int &n, Where where = Where::current());

/// The range that a `loop` is visiting.
class KILN_API Columns : public Range {
public:
  /// Replaces the pairs that are hidden or past the end by `fill`, in a tile of the visible
  /// tiles' rows by these columns. It costs nothing where the compiler knows that there are none.
  Tile mask(const Tile &tile, const AnyScalar &fill, Where where = Where::current()) const;
  /// As `mask`, for a tile in which each of those rows is repeated `copies` times, as for the heads
  /// of one query. The tile may have spare rows at its end.
  Tile mask_copies(const Tile &tile, int copies, const AnyScalar &fill,
                   Where where = Where::current()) const;

private:
  friend struct LoopTracer;
  Columns(const Tiles &tiles, const Int &first, const Bool &partial)
      : Range{first, tiles.width}, tiles_(tiles), partial_(partial) {}

  Tiles tiles_;
  Bool partial_;
};

namespace detail {

using WorkBody = std::function<void(std::span<const Value>)>;
using LoopBody = std::function<std::vector<Value>(const Columns &, std::span<const Value>)>;

KILN_API void work_loop(std::span<const Int> counts, const Int &section, const WorkBody &body,
                        Where where);
KILN_API std::vector<Value> loop(const Tiles &tiles, const std::vector<Value> &initial,
                                 const LoopBody &body, Where where);
KILN_API std::vector<Value> when(const Bool &condition, const std::vector<Value> &otherwise,
                                 const std::function<std::vector<Value>()> &body, Where where);

template <class... T>
std::tuple<T...> typed(std::span<const Value> values) {
  [[maybe_unused]] auto next = values.begin();
  return std::tuple<T...>{T(next++->node())...};
}

template <class... T>
std::vector<Value> untyped(const std::tuple<T...> &values) {
  return std::apply([](const T &...each) { return std::vector<Value>{each...}; }, values);
}

} // namespace detail

/// Runs `body(Int...)` for each point of a grid, in parallel. The first count is of the tiles of
/// one *problem*, such as one head of one sequence. The others number the problems, the
/// fastest-varying first. The inputs of `section` consecutive problems should fit the L2 cache
/// together.
template <size_t Rank, class Body>
void work_loop(const Int (&counts)[Rank], const Int &section, const Body &body,
               Where where = Where::current()) {
  const auto untyped_body = [&](std::span<const Value> indices) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      body(Int(indices[I].node())...);
    }(std::make_index_sequence<Rank>());
  };
  detail::work_loop(counts, section, untyped_body, where);
}

/// Carries `state` through `body(Columns, State...)`, which returns the next state as a tuple.
template <std::derived_from<Value>... State, class Body>
std::tuple<State...> loop(const Tiles &tiles, const std::tuple<State...> &state, const Body &body,
                          Where where = Where::current()) {
  const auto untyped_body = [&](const Columns &columns, std::span<const Value> carried) {
    const auto call = [&](const State &...each) -> std::tuple<State...> {
      return body(columns, each...);
    };
    return detail::untyped(std::apply(call, detail::typed<State...>(carried)));
  };
  return detail::typed<State...>(detail::loop(tiles, detail::untyped(state), untyped_body, where));
}

/// Carries one tile through `body(Columns, Tile)`.
template <class Body>
Tile loop(const Tiles &tiles, const Tile &state, const Body &body, Where where = Where::current()) {
  return std::get<0>(loop(tiles, std::tuple<Tile>(state), body, where));
}

/// `body(State...)`, which returns a tuple, if `condition` holds, and otherwise `state` as it is.
template <std::derived_from<Value>... State, class Body>
std::tuple<State...> when(const Bool &condition, const std::tuple<State...> &state,
                          const Body &body, Where where = Where::current()) {
  const auto untyped_body = [&] {
    return detail::untyped(std::tuple<State...>(std::apply(body, state)));
  };
  return detail::typed<State...>(
      detail::when(condition, detail::untyped(state), untyped_body, where));
}

/// The same for one tile.
template <class Body>
Tile when(const Bool &condition, const Tile &state, const Body &body,
          Where where = Where::current()) {
  return std::get<0>(when(condition, std::tuple<Tile>(state), body, where));
}

/// The same for a body that only stores.
inline void when(const Bool &condition, const std::function<void()> &body,
                 Where where = Where::current()) {
  when(
      condition, std::tuple(),
      [&] {
        body();
        return std::tuple();
      },
      where);
}

} // namespace kiln
