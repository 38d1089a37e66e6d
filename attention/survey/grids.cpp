#include "attention/survey/grids.h"

#include "attention/bounds/nodes.h"

#include <kiln/tile.h>

#include <set>

namespace kiln::attention {
namespace {

/// Tiles are whole boxes on both sides, or whole parts of one.
constexpr int64_t box_volume = 64;
constexpr int64_t most_spanned_axes = 3;

/// Gives the axes from `axis` on the `points` that the box still lacks, in every way.
void complete_box(Boxes order, int axis, int64_t points, const Dims &extents,
                  std::vector<Boxes> &orders) {
  if (axis == extents.size()) {
    if (points == 1 && axis - std::ranges::count(order.box, 1) <= most_spanned_axes)
      orders.push_back(order);
    return;
  }
  for (int64_t size = 1; size <= points && size < 2 * extents[axis]; size *= 2) {
    order.box[axis] = size;
    complete_box(order, axis + 1, points / size, extents, orders);
  }
}

} // namespace

std::vector<int64_t> find_divisors(const trace::Region &function) {
  // For each integer that is computed from a position, what the position has been divided by so
  // far.
  std::unordered_map<const trace::Node *, int64_t> scales;
  for (const trace::NodePtr &position : std::span(function.arguments).last(5).first(3))
    scales[position.get()] = 1; // q, k and q_pos.
  std::set<int64_t> divisors;
  for (const trace::Node *node : trace::operands_first(function)) {
    if (node->op != trace::Op::scalar || node->type.dtype != DType::i64)
      continue;
    int64_t scale = longest_counted;
    for (const trace::NodePtr &operand : node->operands)
      if (const auto found = scales.find(operand.get()); found != scales.end())
        scale = std::min(scale, found->second);
    const auto times = [&](int64_t factor) { return scale * std::min(factor, longest_counted); };
    if (const int64_t divisor = times(divisor_of(*node) + modulus_of(*node));
        divisor > 1 && divisor < longest_counted)
      divisors.insert(divisor);
    scales[node] = times(std::max<int64_t>(divisor_of(*node), 1));
  }
  return {divisors.begin(), divisors.end()};
}

Dims find_grid(std::span<const int64_t> divisors, int64_t length) {
  std::vector<int64_t> extents;
  for (int64_t step = 1; const int64_t divisor : divisors)
    if (divisor < length && length % divisor == 0 && divisor % step == 0 &&
        extents.size() + 1 < max_rank)
      extents.push_back(divisor / std::exchange(step, divisor));
  extents.push_back(dynamic);
  std::ranges::reverse(extents);
  return Dims(extents);
}

std::vector<Boxes> list_orders(const Dims &grid, int64_t length, int rows) {
  const Boxes any{grid, grid};
  Dims extents = grid;
  extents[0] = length / any.step(0);
  std::vector<Boxes> orders;
  if (grid.size() > 1)
    complete_box(any, 0, box_volume, extents, orders);
  // The next box along the first axis is far away in the order, so one box must fill a tile.
  for (Boxes &order : orders)
    if (order.box[0] == box_volume)
      order.box[0] = std::bit_ceil<uint64_t>(rows);
  return orders;
}

} // namespace kiln::attention
