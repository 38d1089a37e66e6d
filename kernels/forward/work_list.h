#pragma once

// The work list of a call whose lengths only the device knows. plan_work.cpp writes its three i32
// tables, and the main kernel and the merge read them.
//
//   segment_starts   a row for each of Batch's segments, and a last one for the totals
//   work_items       a row for each work item, in the order in which blocks take them
//   split_queries    a row for each query of each head whose keys are split

#include "kernels/forward/kernels.h"

#include <array>

namespace kiln::kernels {

/// Each table has this many columns.
constexpr int work_list_columns = 8;
using WorkListRow = std::array<Int, work_list_columns>;

/// With `blocks` resident blocks, splitting adds at most `blocks` times this many work items,
constexpr int most_splits_per_block = 6;
/// and those write at most `blocks` times this many rows of partial results.
constexpr int most_part_rows_per_block = 256;

/// What a segment has of each thing that is numbered. In "segment_starts", it is what all earlier
/// segments have.
struct SegmentCounts {
  static constexpr int light_column = 0, heavy_column = 1, query_column = 3, long_column = 5;

  Int light_items; ///< Those with few rows, which memory bounds.
  Int heavy_items; ///< Those with many, which the tensor cores bound.
  Int part_rows;
  Int split_queries;
  Int splits;
  Int long_items; ///< Those of either kind that must start at once to end in time.

  Int items() const { return light_items + heavy_items + long_items; }
  WorkListRow row() const {
    return {light_items, heavy_items, part_rows, split_queries, splits, long_items, 0, 0};
  }
};

/// A tile of one segment's queries, and the range of keys that it visits.
struct ListedItem {
  Int segment;
  Int q_length, k_length; ///< The segment's, when it was planned.
  Int first_token, first_head;
  Int first_key, end_key;
  /// Where this split's part of the segment starts, or -1 if the keys are not split. A part has a
  /// row for each query, head after head. With chunks, it is where the segment's first part starts.
  Int first_part_row;

  WorkListRow row() const {
    return {segment,    q_length,  k_length, first_token,
            first_head, first_key, end_key,  first_part_row};
  }
};

struct ListedQuery {
  Int batch, head, token; ///< Its place in `out`.
  Int splits;
  Int first_part_row, part_rows; ///< Its row in the first part, and the step to the next part.

  WorkListRow row() const { return {batch, head, token, splits, first_part_row, part_rows, 0, 0}; }
};

/// It declares parameters, so a kernel has at most one.
class WorkList {
public:
  Int segments() const { return segments_; }
  Int before(const Int &s, const Int &column) const { return starts_(s, column); }
  SegmentCounts before(const Int &s) const {
    return {starts_(s, 0), starts_(s, 1), starts_(s, 2),
            starts_(s, 3), starts_(s, 4), starts_(s, 5)};
  }
  SegmentCounts totals() const { return before(segments_); }

  // Wrong offsets may make the totals larger than the tables.
  Int item_count() const { return min(item_room_, totals().items()); }
  Int query_count() const { return min(query_room_, totals().split_queries); }

  ListedItem item(const Int &i) const {
    return {items_(i, 0), items_(i, 1), items_(i, 2), items_(i, 3),
            items_(i, 4), items_(i, 5), items_(i, 6), items_(i, 7)};
  }
  ListedQuery query(const Int &i) const {
    return {queries_(i, 0), queries_(i, 1), queries_(i, 2),
            queries_(i, 3), queries_(i, 4), queries_(i, 5)};
  }

private:
  Scalar<int32_t> segments_{"segment_count"};
  Scalar<int32_t> item_room_{"work_item_room"}, query_room_{"split_query_room"};
  Table<int32_t, 2> starts_{"segment_starts"}, items_{"work_items"}, queries_{"split_queries"};
};

} // namespace kiln::kernels
