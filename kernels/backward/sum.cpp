#include "kernels/backward/sum.h"

#include "kernels/tiling.h"

#include <kiln/loops.h>

namespace kiln::kernels {
namespace {

constexpr int rank = 4;

Global any_shape(std::string_view name, DType dtype) { return {name, dtype, by_heads(dynamic)}; }

} // namespace

Sum::Sum(std::string_view table, DType inputs)
    : table_(table), inputs_(inputs), gradient_(any_shape("gradient_of_" + table_, DType::f32)),
      bound_(any_shape("bound_of_" + table_, DType::f32)),
      integers_(any_shape("integers_of_" + table_, DType::i64)), known_bound_("bound_of_" + table_),
      known_integers_("integers_of_" + table_), range_("range_of_" + table_) {}

/// The factor that turns an addend into an integer. It is NaN if any addend is not finite.
Float Sum::integer_scale() const {
  constexpr float least_bound = 0x1p-64F; // The range divided by this is still finite.
  const Float bound = known_bound_(0, 0, 0, 0);
  const Float scale = range_ / select(bound < least_bound, least_bound, bound);
  // Scaling by a power of two, and back, rounds nothing.
  return (inputs_ == DType::f32 ? exp2(floor(log2(scale))) : scale) + bound * 0;
}

void Sum::add(Adding adding, Places places, const Tile &values) const {
  if (adding == Adding::bound)
    places.indices.clear();
  while (places.indices.size() < rank)
    places.indices.emplace(places.indices.begin(), [](auto...) { return 0; });

  if (adding == Adding::floats)
    scatter_add(gradient_, places, values);
  else if (adding == Adding::bound)
    scatter_max_abs(bound_, places, values);
  else if (adding == Adding::integers)
    scatter_add(integers_, places, values * integer_scale());
}

void Sum::convert() const {
  constexpr int m = 128, n = 32;
  const Global &out = gradient_;
  const Float scale = integer_scale();
  work_loop(
      {ceil_divide(out.extent(3), n), ceil_divide(out.extent(2), m), out.extent(1), out.extent(0)},
      1, [&](Int column, Int row, Int j, Int i) {
        const auto read = [&](Int r, Int c) { return known_integers_(i, j, r, c) / scale; };
        store(out[i][j], row * m, column * n, tabulate({row * m, m}, {column * n, n}, read));
      });
}

} // namespace kiln::kernels
