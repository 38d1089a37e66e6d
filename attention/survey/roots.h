#pragma once

// Bounds a mask over boxes of pairs, as the planners do on a GPU. Its *roots* are the largest parts
// that vary along one axis at most, such as `doc[k]`. Each is evaluated once at every position, so
// its bounds are exact whatever it is made of, and only the operations that combine roots need
// interval arithmetic.

#include "attention/bounds/intervals.h"
#include "attention/survey/slices.h"

namespace kiln::attention {

/// A root's values along its axis, as runs of equal ones.
class Runs {
public:
  explicit Runs(std::span<const double> values);

  Interval bounds(Stretch stretch) const;
  /// The positions, past the stretch's first, at which a run starts.
  std::span<const int32_t> changes(Stretch stretch) const;

private:
  std::vector<int32_t> starts_;
  /// A binary tree, in which entry i covers entries 2i and 2i + 1. The runs are its second half.
  std::vector<Interval> tree_;
};

/// On each axis, lists of the positions at which a mask may change. No list is empty.
using Changes = std::array<std::vector<std::span<const int32_t>>, 2>;

class MaskRoots {
public:
  MaskRoots(const Mask &mask, const PictureFrame &frame, const Bindings &bindings);

  /// [1, 1] if every pair is visible, [0, 0] if none is, and otherwise or if in doubt [0, 1].
  Interval bounds(const Box &box);

  /// The changes within the box that was bounded last. A root is left out if all that it feeds is
  /// constant there.
  Changes changes() const;

  /// How many operations and roots `bounds` goes through.
  int64_t cost() const { return std::ssize(steps_); }

private:
  struct Root {
    int axis;
    Runs runs;
  };
  /// A node of the function that combines the roots, which has each as one of its results.
  struct Step {
    std::vector<size_t> operands;
    std::optional<size_t> root;
  };

  std::shared_ptr<const trace::Region> split(const Mask &mask, const PictureFrame &frame,
                                             const Bindings &bindings);

  std::vector<Root> roots_;
  std::vector<Step> steps_;
  IntervalFunction function_;
  Intervals intervals_;
  Box box_;
  std::vector<Interval> root_bounds_; ///< Over `box_`.
};

} // namespace kiln::attention
