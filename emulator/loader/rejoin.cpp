#include "emulator/loader/rejoin.h"

#include <limits>
#include <utility>
#include <vector>

namespace kiln::emulator {
namespace {

using Graph = std::vector<std::vector<uint32_t>>;
using Role = Instruction::Role;

constexpr uint32_t none = std::numeric_limits<uint32_t>::max();

/// The node after the last instruction stands for having exited.
Graph successors_of(std::span<const Instruction> code) {
  Graph successors(code.size() + 1);
  for (uint32_t i = 0; i < code.size(); ++i) {
    const Role role = code[i].role;
    if (role == Role::branch)
      successors[i].push_back(code[i].target);
    if (code[i].guard || (role != Role::branch && role != Role::exit && role != Role::trap))
      successors[i].push_back(i + 1);
    else if (role == Role::exit)
      successors[i].push_back(static_cast<uint32_t>(code.size()));
  }
  return successors;
}

/// The nodes that reach `end`, in the post-order of a search backwards from it.
std::vector<uint32_t> backward_post_order(const Graph &successors, uint32_t end) {
  Graph unvisited_predecessors(successors.size());
  for (uint32_t node = 0; node < successors.size(); ++node)
    for (const uint32_t successor : successors[node])
      unvisited_predecessors[successor].push_back(node);

  std::vector<uint32_t> order;
  std::vector<bool> visited(successors.size());
  for (std::vector<uint32_t> stack{end}; !stack.empty();) {
    std::vector<uint32_t> &candidates = unvisited_predecessors[stack.back()];
    if (candidates.empty()) {
      order.push_back(stack.back());
      stack.pop_back();
      continue;
    }
    if (!visited[candidates.back()])
      stack.push_back(candidates.back());
    visited[candidates.back()] = true;
    candidates.pop_back();
  }
  return order;
}

} // namespace

// The iteration of Cooper, Harvey and Kennedy, on the reversed graph.
void find_rejoin_points(std::span<Instruction> code) {
  const Graph successors = successors_of(code);
  const auto end = static_cast<uint32_t>(code.size());
  const std::vector<uint32_t> order = backward_post_order(successors, end);
  std::vector<uint32_t> rank(successors.size());
  for (uint32_t i = 0; i < order.size(); ++i)
    rank[order[i]] = i;

  std::vector<uint32_t> dominator(successors.size(), none);
  dominator[end] = end;
  const auto meet = [&](uint32_t a, uint32_t b) {
    while (a != b) {
      uint32_t &lower = rank[a] < rank[b] ? a : b;
      lower = dominator[lower];
    }
    return a;
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t i = order.size() - 1; i-- > 0;) {
      uint32_t common = none;
      for (const uint32_t successor : successors[order[i]])
        if (dominator[successor] != none)
          common = common == none ? successor : meet(common, successor);
      changed |= std::exchange(dominator[order[i]], common) != common;
    }
  }
  for (uint32_t i = 0; i < end; ++i)
    code[i].rejoin = dominator[i];
}

} // namespace kiln::emulator
