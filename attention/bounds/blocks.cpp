#include "attention/bounds/blocks.h"

#include "attention/bounds/intervals.h"
#include "attention/bounds/nodes.h"
#include "attention/parameters.h"
#include "attention/sequences.h"
#include "attention/survey/slices.h"
#include "support/manifest.h"

#include <numeric>

namespace kiln::attention {
namespace {

using detail::ScalarOp;
using trace::Node;
using trace::Op;

/// No tile is narrower.
constexpr int least_block = 16;

/// A block mask reads a table at `position / size`, or compares that with what it has read.
int find_block_size(const trace::Region &mask) {
  std::unordered_map<const Node *, int64_t> divisors; // The gcd of the divisors behind each value.
  std::set<const Node *> from_tables;
  int64_t size = usual_block;
  for (const Node *node : trace::operands_first(mask)) {
    int64_t divisor = divisor_of(*node);
    bool meets_table = node->op == Op::lookup;
    for (const trace::NodePtr &operand : node->operands) {
      divisor = std::gcd(divisor, divisors[operand.get()]);
      meets_table |= from_tables.contains(operand.get());
    }
    if (meets_table && node->type.dtype == DType::i64)
      from_tables.insert(node);
    if (meets_table && divisor % least_block == 0)
      size = std::gcd(size, divisor);
    divisors[node] = meets_table ? 0 : divisor;
  }
  return static_cast<int>(size);
}

/// Whether the mask reads a map of blocks, or searches lists of them, whose blocks of queries and
/// of keys are both smaller than the usual tile.
bool maps_small_blocks(const trace::Region &mask) {
  const auto axes = find_axes(mask, {0, 0, by_query, by_key, by_query});
  std::unordered_map<const Node *, unsigned> divided; // The axes of the blocks behind each value.
  return std::ranges::any_of(trace::operands_first(mask), [&](const Node *node) {
    const int64_t divisor = divisor_of(*node);
    unsigned own = divisor % least_block == 0 && divisor % usual_block != 0 ? axes.at(node) : 0;
    for (const trace::NodePtr &operand : node->operands)
      if (operand->op != Op::lookup || node->op == Op::contains)
        own |= divided[operand.get()];
    divided[node] = own;
    return own == by_pair && (node->op == Op::lookup || node->op == Op::contains);
  });
}

} // namespace

bool is_conjunction(const trace::Region &mask) {
  return std::ranges::all_of(trace::operands_first(mask), [](const Node *node) {
    return node->type.dtype != DType::boolean || node->op == Op::constant ||
           applies(*node, ScalarOp::bit_and) || applies(*node, ScalarOp::less) ||
           applies(*node, ScalarOp::less_equal);
  });
}

MaskBlocks::MaskBlocks(const Mask &mask) {
  if (mask.empty())
    return;
  const trace::Region &region = *mask.traced().region();
  const IntervalFunction function(std::make_shared<const trace::Region>(region));
  const auto shows_own_key = [&](PairSet::Rows rows) {
    constexpr Interval any{0, compiler::max_extent};
    Intervals visible(function, nullptr);
    visible.evaluate({any, any, any, any, Interval::at(0), any, any, rows});
    return is_simple(mask) && visible.result(0).low == 1;
  };
  size_ = find_block_size(region);
  has_small_map_ = maps_small_blocks(region);
  shows_last_keys_ = shows_own_key(PairSet::Rows::q_pos) && is_conjunction(region);
  shows_diagonal_ = shows_own_key(PairSet::Rows::both);
}

int MaskBlocks::size_for(const AttentionArguments &arguments) const {
  const bool is_square =
      arguments.q.shape()[2] == arguments.k.shape()[2] && packing_of(arguments) == Packing();
  return shows_diagonal_ && is_square ? 0 : size();
}

} // namespace kiln::attention
