#pragma once

// Bounds a traced scalar function on the host, over many pairs at once, from what the host knows:
// shapes and scalars, but no table's contents.
//
// Masks compare keys with queries, which plain intervals cannot follow: over any square on the
// diagonal, `k <= q && k > q` would seem possible. So a value is kept as a multiple of q plus a
// multiple of k plus an interval, and a set of pairs bounds k - q as well as q and k.

#include "dsl/node.h"

#include <array>
#include <cmath>
#include <memory_resource>

namespace kiln::attention {

/// A boolean is 0 or 1. Integers are exact, and unbounded where doubles could not hold them.
struct Interval {
  double low = -INFINITY;
  double high = INFINITY;

  static Interval at(double value) { return {value, value}; }
  bool is_point() const { return low == high; }
  bool operator==(const Interval &) const = default;
};

constexpr int position_fields = 7;

struct PairSet {
  Interval b, h, q, k;
  Interval distance; ///< k - q
  Interval q_len, k_len;
  /// Whether the interval `q` above bounds Position::q, Position::q_pos or both. Given q, q_pos
  /// follows from the lengths. Given only q_pos, q is unknown.
  enum class Rows { q, q_pos, both } rows = Rows::q;

  bool operator==(const PairSet &) const = default;
};

/// A region whose first arguments are Position's fields.
class IntervalFunction {
public:
  explicit IntervalFunction(std::shared_ptr<const trace::Region> region);

private:
  friend class Intervals;
  struct Step {
    const trace::Node *node;
    std::array<int, 3> operands; ///< Earlier steps. For an argument, its number.
  };

  std::shared_ptr<const trace::Region> region_;
  std::vector<Step> steps_;
  std::vector<int> results_;
};

/// One thread's evaluations of a function. It allocates only for a large one.
class Intervals {
public:
  /// Without `bindings`, scalars and extents are unknown. Throws ErrorKind::argument if they do not
  /// fit.
  Intervals(const IntervalFunction &function, const Bindings *bindings);

  /// `others` bound the arguments that follow the fields. Any further one is unknown.
  void evaluate(const PairSet &pairs, std::span<const Interval> others = {});
  Interval result(size_t index) const { return bounds(values_[function_.results_[index]]); }

  /// The scalars and extents that the function reads.
  std::span<const double> inputs() const { return inputs_; }

private:
  struct Linear {
    Interval rest;
    double q = 0, k = 0;
  };

  Interval bounds(const Linear &value) const;
  Linear field(int number) const;
  Linear apply(const trace::Node &node, const Linear &a, const Linear &b, const Linear &c) const;
  Linear apply_to_integers(detail::ScalarOp op, const Linear &a, const Linear &b) const;
  /// a + factor * b
  static Linear add(const Linear &a, double factor, const Linear &b);

  const IntervalFunction &function_;
  PairSet pairs_;
  alignas(Linear) std::array<std::byte, 8192> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Linear> values_{&memory_};
  std::pmr::vector<double> inputs_{&memory_};
};

/// Bounds a function's result over all arguments, scalars and tables.
Interval range_of(const trace::Region &function);

} // namespace kiln::attention
