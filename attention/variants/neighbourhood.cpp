#include <kiln/masks.h>

#include "support/message.h"

namespace kiln::masks {
namespace {

using Coordinates = std::vector<Int>;

/// The digits of `index`, slowest first, where each axis has the radix `radix(axis)`.
template <class Radix>
Coordinates digits(Int index, const std::vector<Axis> &axes, Radix radix) {
  Coordinates result(axes.size(), index);
  for (size_t axis = axes.size() - 1; axis > 0; --axis) {
    result[axis] = index % radix(axes[axis]);
    index = index / radix(axes[axis]);
  }
  result[0] = index;
  return result;
}

Coordinates row_major(const Int &token, const std::vector<Axis> &axes) {
  return digits(token, axes, [](const Axis &axis) { return axis.extent; });
}

Coordinates tiled(const Int &token, const std::vector<Axis> &axes) {
  Int volume = 1;
  for (const Axis &axis : axes)
    volume *= axis.tile;
  const Coordinates tile =
      digits(token / volume, axes, [](const Axis &a) { return a.extent / a.tile; });
  Coordinates result = digits(token % volume, axes, [](const Axis &a) { return a.tile; });
  for (size_t axis = 0; axis < axes.size(); ++axis)
    result[axis] += tile[axis] * axes[axis].tile;
  return result;
}

/// Every `step`-th bit of a position, packed together by doubling the runs of kept bits.
Int every_nth_bit(Int bits, int step) {
  constexpr int position_bits = 30;
  const auto runs_of = [&](int run) {
    int64_t ones = 0;
    for (int bit = 0; bit < position_bits; ++bit)
      ones |= int64_t{bit % (run * step) < run} << bit;
    return ones;
  };
  bits = bits & runs_of(1);
  for (int run = 1; run * step < position_bits; run *= 2)
    bits = (bits | bits >> run * (step - 1)) & runs_of(2 * run);
  return bits;
}

Coordinates morton(const Int &token, const std::vector<Axis> &axes) {
  const int rank = static_cast<int>(axes.size());
  Coordinates result;
  for (int axis = 0; axis < rank; ++axis)
    result.push_back(every_nth_bit(token >> (rank - 1 - axis), rank));
  return result;
}

} // namespace

Mask neighbourhood(const std::vector<Axis> &axes, GridOrder order) {
  if (axes.empty() || axes.size() > 3)
    fail_argument("a neighbourhood has 1 to 3 axes, not ", axes.size());
  const auto coordinates = order == GridOrder::row_major ? row_major
                           : order == GridOrder::tiled   ? tiled
                                                         : morton;
  return [&](const Position &p) {
    const Coordinates q = coordinates(p.q_pos, axes);
    const Coordinates k = coordinates(p.k, axes);
    Bool near = true;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Int &radius = axes[i].radius;
      const Int centre = clamp(q[i], radius, axes[i].extent - 1 - radius);
      near = near && centre - radius <= k[i] && k[i] <= centre + radius;
    }
    return near;
  };
}

} // namespace kiln::masks
