#pragma once

// The work list of a call whose lengths only the device knows. plan_work.cpp writes its three i32
// tables, and the main kernel and the merge read them.
//
//   work_totals      one row, which says how many rows of the other two are in use
//   work_items       a row for each work item, in the order in which blocks take them
//   split_queries    a row for each run of the queries whose keys are split

#include "kernels/forward/kernels.h"

#include <array>

namespace kiln::kernels {

/// Each table has this many columns.
constexpr int work_list_columns = 8;
using WorkListRow = std::array<Int, work_list_columns>;

/// Splitting adds at most this many work items for each resident block.
constexpr int most_splits_per_block = 6;
/// Split items write at most this many rows of partial results for each resident block.
constexpr int most_part_rows_per_block = 256;

struct WorkTotals {
  Int items;
  Int split_queries;
  Int part_rows;

  WorkListRow row() const { return {items, split_queries, part_rows, 0, 0, 0, 0, 0}; }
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

/// The first of a run of one segment's queries, which are numbered head after head. A run has
/// 2^"merged_run_bits" of them, unless the segment ends first.
struct ListedQuery {
  Int batch, head, token; ///< Its place in `out`.
  Int parts;
  Int first_part_row, part_rows; ///< Its row in the first part, and the step to the next part.
  Int position, q_length;        ///< Its index among the segment's queries, and their number.

  WorkListRow row() const {
    return {batch, head, token, parts, first_part_row, part_rows, position, q_length};
  }
};

/// Reads the three tables. It declares parameters, so a kernel has at most one WorkList.
class WorkList {
public:
  explicit WorkList(Written written = Written::any_time)
      : totals_("work_totals", written), items_("work_items", written),
        queries_("split_queries", written) {}

  /// The minimum changes no value, but gives the host a bound by which to size a mask's plan.
  Int item_count() const { return min(item_room_, totals_(0, 0)); }
  Int query_count() const { return totals_(0, 1); }

  ListedItem item(const Int &i) const {
    return {items_(i, 0), items_(i, 1), items_(i, 2), items_(i, 3),
            items_(i, 4), items_(i, 5), items_(i, 6), items_(i, 7)};
  }
  ListedQuery query(const Int &i) const {
    return {queries_(i, 0), queries_(i, 1), queries_(i, 2), queries_(i, 3),
            queries_(i, 4), queries_(i, 5), queries_(i, 6), queries_(i, 7)};
  }

private:
  Scalar<int32_t> item_room_{"work_item_room"};
  Table<int32_t, 2> totals_, items_, queries_;
};

} // namespace kiln::kernels
