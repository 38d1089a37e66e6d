#include "attention/survey/placed_mask.h"

#include "attention/bounds/nodes.h"
#include "dsl/scope.h"

#include <numeric>

namespace kiln::attention {
namespace {

std::vector<int32_t> list_tokens(const Boxes &order, int64_t length) {
  std::vector<int32_t> tokens(order.empty() ? length : order.count_places(length));
  std::iota(tokens.begin(), tokens.end(), 0);
  if (order.empty())
    return tokens;
  // Every box has the same shape, so only its corner need be located.
  std::vector<std::vector<int64_t>> offsets;
  for (int64_t place = 0; place < order.volume(); ++place)
    offsets.push_back(order.locate(place));
  std::vector<int64_t> point(order.grid.size());
  for (int64_t place = 0; place < std::ssize(tokens);) {
    const std::vector<int64_t> corner = order.locate(place);
    for (const std::vector<int64_t> &offset : offsets) {
      std::ranges::transform(corner, offset, point.begin(), std::plus());
      const auto token = static_cast<int32_t>(order.row_of(point));
      tokens[place++] = order.has(point, length) ? token : ~token;
    }
  }
  return tokens;
}

using Rewritten = std::unordered_map<const trace::Node *, trace::NodePtr>;

/// Rewrites `(a - b) % n == 0` as `a % n == b % n`, which intervals can follow. The planners do the
/// same.
trace::NodePtr split_congruences(const trace::NodePtr &node, Rewritten &rewritten) {
  using enum detail::ScalarOp;
  if (node->op != trace::Op::scalar)
    return node;
  if (const auto found = rewritten.find(node.get()); found != rewritten.end())
    return found->second;
  trace::Node copy = *node;
  for (trace::NodePtr &operand : copy.operands)
    operand = split_congruences(operand, rewritten);
  if (const trace::NodePtr left = copy.operands.front(), right = copy.operands.back();
      (applies(copy, equal) || applies(copy, not_equal)) && applies(*left, modulo) &&
      right->op == trace::Op::constant && right->integer() == 0) {
    const trace::NodePtr &dividend = left->operands[0];
    const trace::Node &difference = applies(*dividend, abs) ? *dividend->operands[0] : *dividend;
    for (size_t side = 0; applies(difference, subtract) && side < 2; ++side)
      copy.operands[side] = (Int(difference.operands[side]) % Int(left->operands[1])).node();
  }
  return rewritten[node.get()] = trace::make(std::move(copy));
}

} // namespace

PlacedMask::PlacedMask(const Mask &mask, const Boxes &order, int64_t length,
                       const Bindings &bindings)
    : tokens_(list_tokens(order, length)),
      token_binding_(token_table_ = Tensor(tokens_.data(), {places()})),
      bindings_({&token_binding_, 1}, bindings), mask_([&](const Position &p) {
        const Int query = token_table_(p.q), key = token_table_(p.k), q = max(query, ~query);
        const Bool sees = mask({p.b, p.h, q, max(key, ~key), q, length, length});
        Rewritten rewritten;
        return Bool(split_congruences(sees.node(), rewritten)) && query >= 0 && key >= 0;
      }) {}

} // namespace kiln::attention
