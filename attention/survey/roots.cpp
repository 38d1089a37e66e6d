#include "attention/survey/roots.h"

#include <algorithm>

namespace kiln::attention {
namespace {

Interval cover(Interval a, Interval b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

/// A float that is computed would be rounded otherwise here than on its way to a decision.
bool can_be_root(const trace::Node &node) {
  return node.op == trace::Op::argument || node.op == trace::Op::lookup ||
         node.op == trace::Op::contains || (node.op == trace::Op::scalar && !is_real(node));
}

} // namespace

Runs::Runs(std::span<const double> values) {
  // Integers that differ may be the same double beyond this.
  constexpr double largest_distinct = 0x1p52;
  for (size_t at = 0; at < values.size(); ++at)
    if (at == 0 || values[at] != values[at - 1] || std::abs(values[at]) > largest_distinct)
      starts_.push_back(static_cast<int32_t>(at));
  tree_.resize(starts_.size());
  for (const int32_t start : starts_)
    tree_.push_back(std::isnan(values[start]) ? Interval() : Interval::at(values[start]));
  for (int64_t entry = std::ssize(starts_) - 1; entry > 0; --entry)
    tree_[entry] = cover(tree_[2 * entry], tree_[2 * entry + 1]);
}

std::span<const int32_t> Runs::changes(Stretch stretch) const {
  const auto first = std::ranges::upper_bound(starts_, stretch.first);
  const auto most = first + std::min(stretch.size(), starts_.end() - first);
  return {first, std::lower_bound(first, most, stretch.end)};
}

Interval Runs::bounds(Stretch stretch) const {
  const std::span<const int32_t> later = changes(stretch);
  size_t first = starts_.size() + (later.data() - starts_.data()), end = first + later.size();
  Interval all = tree_[first - 1];
  for (; first < end; first /= 2, end /= 2) {
    if (first % 2 != 0)
      all = cover(all, tree_[first++]);
    if (end % 2 != 0)
      all = cover(all, tree_[--end]);
  }
  return all;
}

MaskRoots::MaskRoots(const Mask &mask, const PictureFrame &frame, const Bindings &bindings)
    : function_(split(mask, frame, bindings)), intervals_(function_, &bindings),
      root_bounds_(roots_.size()) {}

/// Evaluates the roots, and returns a copy of the rest that takes them as its arguments.
std::shared_ptr<const trace::Region> MaskRoots::split(const Mask &mask, const PictureFrame &frame,
                                                      const Bindings &bindings) {
  const std::shared_ptr<const trace::Region> slice = trace_slice(mask, frame);
  const auto axes = find_axes(*slice, {by_query, by_key});
  trace::Region rest{.arguments = std::vector<trace::NodePtr>(position_fields)};
  std::unordered_map<const trace::Node *, size_t> step_of;

  const std::function<size_t(const trace::NodePtr &)> add = [&](const trace::NodePtr &node) {
    if (const auto found = step_of.find(node.get()); found != step_of.end())
      return found->second;
    trace::Node copy = *node;
    Step step;
    if (const unsigned varies = axes.at(node.get()); varies != by_pair && can_be_root(*node)) {
      const int axis = varies == by_key ? 1 : 0;
      std::vector<double> values(varies == by_key ? frame.k_len : varies == 0 ? 1 : frame.q_len);
      const trace::Region part{slice->scope, slice->arguments, {}, {node}};
      reference::Evaluator(part, axis, bindings).evaluate({0, 0}, values);
      step.root = roots_.size();
      roots_.push_back({axis, Runs(values)});
      copy = {.op = trace::Op::argument, .type = node->type};
    }
    if (copy.op == trace::Op::contains) {
      // A list changes with its indices, even where its last entry does not.
      copy.operands = node->operands[0]->operands;
      copy.operands.push_back(node->operands[1]);
    }
    for (trace::NodePtr &operand : copy.operands)
      operand = rest.results[step.operands.emplace_back(add(operand))];
    rest.results.push_back(std::make_shared<const trace::Node>(std::move(copy)));
    if (step.root)
      rest.arguments.push_back(rest.results.back());
    steps_.push_back(std::move(step));
    return step_of[node.get()] = steps_.size() - 1;
  };
  add(slice->results.front());
  return std::make_shared<const trace::Region>(std::move(rest));
}

Interval MaskRoots::bounds(const Box &box) {
  for (size_t index = 0; const auto &[axis, runs] : roots_) {
    if (box[axis] != box_[axis])
      root_bounds_[index] = runs.bounds(box[axis]);
    ++index;
  }
  box_ = box;
  intervals_.evaluate({}, root_bounds_);
  return intervals_.result(steps_.size() - 1);
}

Changes MaskRoots::changes() const {
  Changes lists;
  std::vector<bool> has_say(steps_.size());
  has_say.back() = true;
  for (size_t index = steps_.size(); index-- > 0;) {
    if (!has_say[index] || intervals_.result(index).is_point())
      continue;
    for (const size_t operand : steps_[index].operands)
      has_say[operand] = true;
    if (const std::optional<size_t> root = steps_[index].root) {
      const auto &[axis, runs] = roots_[*root];
      if (const std::span<const int32_t> positions = runs.changes(box_[axis]); !positions.empty())
        lists[axis].push_back(positions);
    }
  }
  return lists;
}

} // namespace kiln::attention
