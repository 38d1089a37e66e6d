#include "attention/schedules/mask_cost.h"

#include "attention/bounds/blocks.h"
#include "attention/bounds/nodes.h"
#include "attention/parameters.h"
#include "attention/survey/slices.h"

namespace kiln::attention {

static bool divides(const trace::Node &node) {
  using enum detail::ScalarOp;
  return applies(node, divide) || applies(node, modulo) || applies(node, shift_right);
}

bool is_one_range(const Mask &mask) {
  if (mask.empty())
    return true;
  const trace::Region &function = *mask.traced().region();
  return is_simple(mask) && is_conjunction(function) &&
         std::ranges::none_of(trace::operands_first(function),
                              [](const trace::Node *node) { return divides(*node); });
}

bool is_light(const Mask &mask) {
  // That is a quotient and a remainder of each position.
  constexpr int most_divisions = 4;
  if (mask.empty())
    return true;
  int divisions = 0;
  for (const trace::Node *node : trace::operands_first(*mask.traced().region())) {
    if (!divides(*node))
      continue;
    if (!std::has_single_bit<uint64_t>(divisor_of(*node) + modulus_of(*node)))
      return false;
    ++divisions;
  }
  return divisions <= most_divisions;
}

bool has_many_tests(const Mask &mask) {
  // A read for each pair has an address of its own, unless it is that of a block.
  constexpr int many = 4, tests_per_read = 2;
  if (mask.empty())
    return false;
  const auto is_boolean = [](const trace::Node &node) { return node.type.dtype == DType::boolean; };
  int tests = 0;
  for (const auto &[node, axes] :
       find_axes(*mask.traced().region(), {0, 0, by_query, by_key, by_query})) {
    if ((axes & by_key) == 0 || node->operands.empty())
      continue;
    const trace::Node &last = *node->operands.back();
    tests += is_boolean(*node) && !is_boolean(last);
    if (node->op == trace::Op::lookup && axes == by_pair && divisor_of(last) == 0)
      tests += tests_per_read;
  }
  return tests >= many;
}

} // namespace kiln::attention
