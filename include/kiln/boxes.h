#pragma once

// An order for the rows of a matrix, where those are the points of a grid. A *place* is a position
// in that order. These are the places of a grid of 4 x 6 in boxes of 2 x 4:
//
//    0  1  2  3 |  8  9 (10 11)
//    4  5  6  7 | 12 13 (14 15)     The boxes on the right overhang the grid, so the places in
//   ------------+--------------     parentheses are *gaps*.
//   16 17 18 19 | 24 25 (26 27)
//   20 21 22 23 | 28 29 (30 31)
//
// The templates take integers on the host as well as traced ones.

#include <kiln/tensor.h>

#include <algorithm>
#include <vector>

namespace kiln {

struct Boxes {
  /// The extents, slowest first, of a grid in row-major order. The first is `dynamic`: a matrix has
  /// as many *layers* as its rows fill.
  Dims grid;
  /// Powers of two, of which at most three exceed 1. A box has 16 to 256 points.
  Dims box;

  bool operator==(const Boxes &) const = default;

  bool empty() const { return grid.size() == 0; }
  int64_t volume() const {
    int64_t points = 1;
    for (const int64_t size : box)
      points *= size;
    return points;
  }
  /// The rows from one point to the next along an axis.
  int64_t step(int axis) const {
    return axis + 1 == grid.size() ? 1 : grid[axis + 1] * step(axis + 1);
  }

  template <class Integer>
  Integer count_places(const Integer &rows) const {
    int64_t slab = volume();
    for (int axis = 1; axis < grid.size(); ++axis)
      slab *= count_boxes(axis);
    return (rows / step(0) + (box[0] - 1)) / box[0] * slab;
  }

  /// The coordinates of a place. Boxes follow each other along the axes that they span, then along
  /// the others, and last along the first axis. So consecutive boxes tend to be neighbours.
  template <class Integer>
  std::vector<Integer> locate(const Integer &place) const {
    std::vector<Integer> point(grid.size(), place);
    Integer rest = place;
    for (int axis = grid.size() - 1; axis >= 0; --axis) {
      point[axis] = rest % box[axis];
      rest = rest / box[axis];
    }
    for (const bool is_spanned : {true, false}) {
      for (int axis = grid.size() - 1; axis > 0; --axis) {
        if ((box[axis] > 1) != is_spanned)
          continue;
        point[axis] = point[axis] + rest % count_boxes(axis) * box[axis];
        rest = rest / count_boxes(axis);
      }
    }
    point[0] = point[0] + rest * box[0];
    return point;
  }

  /// Whether a point is in a matrix of `rows`, and so is no gap.
  template <class Integer>
  auto has(const std::vector<Integer> &point, const Integer &rows) const {
    auto is_inside = point[0] < rows / step(0);
    for (int axis = 1; axis < grid.size(); ++axis)
      if (overhangs(axis))
        is_inside = is_inside & (point[axis] < grid[axis]);
    return is_inside;
  }

  /// The row of a point. A gap gets the row at its layer's edge, or one past the last layer.
  template <class Integer>
  Integer row_of(const std::vector<Integer> &point) const {
    using std::min;
    Integer row = point[0] * step(0);
    for (int axis = 1; axis < grid.size(); ++axis)
      row = row + (overhangs(axis) ? min(point[axis], grid[axis] - 1) : point[axis]) * step(axis);
    return row;
  }

private:
  int64_t count_boxes(int axis) const { return (grid[axis] + box[axis] - 1) / box[axis]; }
  bool overhangs(int axis) const { return grid[axis] % box[axis] != 0; }
};

} // namespace kiln
