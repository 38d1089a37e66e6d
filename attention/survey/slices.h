#pragma once

// One head of one sequence of a mask, as a function of the query and the key alone.

#include "attention/reference/evaluator.h"

#include <kiln/picture.h>

#include <optional>
#include <unordered_map>

namespace kiln::attention {

/// Positions from `first` up to `end`.
struct Stretch {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
  bool operator==(const Stretch &) const = default;
};

/// The pairs of some queries and some keys, in that order. An *axis* is an index into it.
using Box = std::array<Stretch, 2>;

/// A set of axes, with a bit for each.
enum Axes : unsigned { by_query = 1, by_key = 2, by_pair = 3 };

/// The axes along which each of a function's nodes varies, given those of its arguments.
std::unordered_map<const trace::Node *, unsigned>
find_axes(const trace::Region &function, std::initializer_list<unsigned> of_arguments);

/// The mask as a function of q and k.
std::shared_ptr<const trace::Region> trace_slice(const Mask &mask, const PictureFrame &frame);

/// Evaluates a mask at any pairs, many at a time. Tables must be in host memory.
class PairList {
public:
  static constexpr int capacity = 1024;

  PairList(const Mask &mask, const PictureFrame &frame, const Bindings &bindings);
  PairList(const PairList &) = delete;
  PairList &operator=(const PairList &) = delete;

  void add(int64_t q, int64_t k) {
    queries_[count_] = static_cast<int32_t>(q);
    keys_[count_++] = static_cast<int32_t>(k);
  }
  bool is_full() const { return count_ == capacity; }
  /// Gives 1 for each visible pair and 0 for each other, in order, and empties the list.
  std::span<const double> evaluate();

  /// How many operations a pair takes.
  int64_t cost() const { return cost_; }

private:
  std::array<int32_t, capacity> queries_{}, keys_{};
  std::array<double, capacity> visible_{};
  int count_ = 0;
  std::shared_ptr<const trace::Region> function_;
  int64_t cost_;
  std::optional<reference::Evaluator> evaluator_;
};

} // namespace kiln::attention
