#include "kernels/terms.h"

#include "kernels/tiling.h"

namespace kiln::kernels {
namespace {

/// A plain f32 sum of so few products is too exact to leave out the product of the low terms.
constexpr int short_sum = 32;

Tile largest_magnitudes(const Tile &tile) {
  return row_maxima(map([](Float x) { return abs(x); }, tile));
}

/// The exponents of the rows' units, which terms.h defines. They are finite whatever a row holds,
/// so that the unit of a hidden token spoils nothing.
Tile exponents_for(const Tile &largest) {
  return map([](Float x) { return clamp(floor(log2(x)) - 14, -126, 113); }, largest);
}

Terms split_by(const Tile &exponents, const Tile &tile, int count) {
  const Tile scaled = tile * map([](Float e) { return exp2(-e); }, exponents);
  const Tile high = cast(scaled, DType::f16);
  const Tile units = map([](Float e) { return exp2(e); }, exponents);
  return {high, count == 1 ? std::nullopt : std::optional(cast(scaled - high, DType::f16)), units,
          [units](int) { return transpose(units); }};
}

/// `small` plus the product of two high terms, whose sum is taken in up to so many `parts`.
Tile add_in_parts(const Tile &small, const Tile &a, const Tile &b, int parts, Where where) {
  const int step = padded(ceil_divide(a.columns(), parts), mma_depth(DType::f16)).size;
  Tile sum = small;
  for (int first = 0; first < a.columns(); first += step) {
    const int depth = std::min(step, a.columns() - first);
    const Tile x = slice(a, 0, first, a.rows(), depth, where);
    const Tile y = slice(b, first, 0, depth, b.columns(), where);
    sum = first == 0 ? dot(x, y, small, where) : sum + dot(x, y, where);
  }
  return sum;
}

} // namespace

Terms Terms::of(const Tile &tile, int count) {
  return count == 0 ? Terms{tile} : split_by(exponents_for(largest_magnitudes(tile)), tile, count);
}

// What the tensor cores cut off grows with the accumulator. So the small products go first, and a
// sum over many tiles is kept apart from them.

Tile dot_rows(const Terms &a, const Terms &b, Side side, Care care,
              const std::optional<Tile> &addend, Where where) {
  const auto product = [&](const Tile &x, const Tile &y, const std::optional<Tile> &sum) {
    return sum ? dot(x, transpose(y, where), *sum, where) : dot(x, transpose(y, where), where);
  };
  if (!a.units)
    return product(a.high, b.high, addend);
  std::optional<Tile> small;
  if (a.low && a.high.columns() <= short_sum)
    small = product(*a.low, *b.low, small);
  if (a.low)
    for (const Side lower : {Side::queries, Side::keys})
      small = lower == side ? product(*a.low, b.high, small) : product(a.high, *b.low, small);
  const Tile all = small && care == Care::most
                       ? add_in_parts(*small, a.high, transpose(b.high, where), 2, where)
                       : product(a.high, b.high, small);
  const Tile scaled = all * (*a.units * b.units_across(a.high.rows()));
  return addend ? *addend + scaled : scaled;
}

Tile weighted(const Tile &weights, const Terms &rows, Where where) {
  if (!rows.units)
    return dot(weights, rows.high, where);
  // The rows' units vary along the sum, so they join the weights.
  const Terms w = Terms::of(weights * rows.units_across(weights.rows()), rows.low ? 2 : 1);
  if (!rows.low)
    return dot(w.high, rows.high, where) * *w.units;
  const Tile small = dot(w.high, *rows.low, dot(*w.low, rows.high, where), where);
  // There are registers for this many columns of all the parts together.
  constexpr int room = 128;
  const int parts = std::clamp(room / rows.high.columns(), 1, 4);
  return add_in_parts(small, w.high, rows.high, parts, where) * *w.units;
}

Tile add_weighted(const Tile &sum, const Tile &weights, const Terms &rows, Where where) {
  return rows.units ? sum + weighted(weights, rows, where) : dot(weights, rows.high, sum, where);
}

TermsTensor::TermsTensor(const Global &tensor, const std::string &name, int dim, int count)
    : count_(count), high_(count == 0 ? tensor : Global(name + "_high", DType::f16, by_heads(dim))),
      low_(name + "_low", DType::f16, by_heads(dim)), units_(name + "_units") {}

Terms TermsTensor::load(const Span &span, const Int &head, const Range &tokens, const Range &dims,
                        Where where) const {
  return load([&](const Global &x) { return kiln::load(span.of(x, head), tokens, dims, where); },
              span, tokens.size,
              [=](const Int &row) { return std::pair{head, tokens.first + row}; });
}

Terms TermsTensor::load(const std::function<Tile(const Global &)> &read, const Span &span, int rows,
                        const std::function<std::pair<Int, Int>(const Int &)> &place) const {
  if (count_ == 0)
    return {read(high_)};
  // Past the end, the terms load as zeros, and the unit may be another sequence's.
  const auto unit = [=, units = units_](const Int &row) {
    const auto [head, token] = place(row);
    return select(token < span.length, units(span.batch, head, span.first + token, 0), 1);
  };
  const auto across = [=](int others) {
    return tabulate({0, others}, {0, rows}, [&](Int, Int column) { return unit(column); });
  };
  return {read(high_), count_ == 1 ? std::nullopt : std::optional(read(low_)),
          tabulate({0, rows}, unit), across};
}

void write_terms(int count) {
  const Global X("terms_source", DType::f32, by_heads(dynamic)),
      Units("terms_units", DType::f32, by_heads(1));
  const Global High("terms_high", DType::f16, by_heads(dynamic)),
      Low("terms_low", DType::f16, by_heads(dynamic));

  constexpr int m = 64, n = 64;
  work_loop({X.extent(1), ceil_divide(X.extent(2), m), X.extent(0)}, 1,
            [&](Int h, Int tile, Int b) {
              const Range rows{tile * m, m};
              const auto raise = [&](const Columns &dims, const Tile &largest) {
                return map([](Float x, Float y) { return max(x, y); }, largest,
                           largest_magnitudes(load(X[b][h], rows, dims)));
              };
              const Tile exponents = exponents_for(loop(tiles(X.extent(3), n), zeros(m, 1), raise));
              // The rows are still in the L2 cache.
              const auto write = [&](const Columns &dims, const Tile &) {
                const Terms terms = split_by(exponents, load(X[b][h], rows, dims), count);
                store(High[b][h], rows.first, dims.first, terms.high);
                if (terms.low)
                  store(Low[b][h], rows.first, dims.first, *terms.low);
                return *terms.units;
              };
              store(Units[b][h], rows.first, 0, loop(tiles(X.extent(3), n), zeros(m, 1), write));
            });
}

} // namespace kiln::kernels
