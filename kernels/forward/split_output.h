#pragma once

#include "kernels/forward/inputs.h"
#include "kernels/forward/partial.h"

namespace kiln::kernels {

/// Where one split keeps its sequence's partial results, if it does not have all the keys.
struct Part {
  Bool exists;
  Int matrix; ///< The first index of "part_out".
  Int first_row;
  Int rows_per_head;
};

/// Writes a work item's rows from a `column` on: to the result if it has all the keys, and
/// otherwise to its Part, for the merge.
class SplitOutput {
public:
  explicit SplitOutput(const ShapeClass &shape)
      : part_out_("part_out", DType::f32, {dynamic, dynamic, shape.v_dim}) {}

  void store_part(const Queries &queries, const Part &part, const Int &column,
                  const Partial &partial) const {
    const auto in = [&](const Global &tensor) {
      return [&](const Int &row) {
        const Int own = queries.head(row) * part.rows_per_head + queries.token(row);
        return tensor[part.matrix].rows(part.first_row + own,
                                        Int(queries.exists(row) && part.exists));
      };
    };
    store_rows(once(queries, column, in(part_lse_)), 0, partial.shift);
    store_rows(once(queries, column, in(part_weight_)), 0, partial.weight);
    if (queries.in.shape.writes_max_scores)
      store_rows(once(queries, column, in(part_max_)), 0, partial.largest);
    store_rows(in(part_out_), column, partial.sum);
  }

  static void store_result(const Queries &queries, const Part &part, const Int &column,
                           const Attended &attended) {
    const Span &span = queries.sequence.queries;
    const auto in = [&](const Global &tensor) {
      return [&](const Int &row) {
        return tensor[span.batch][queries.head(row)].rows(span.first + queries.token(row),
                                                          Int(queries.exists(row) && !part.exists));
      };
    };
    const auto [factor, lse] = queries.normalize(attended.totals, attended.base);
    queries.in.write_columns(attended, lse, [&](const Global &tensor, const Tile &values) {
      store_rows(once(queries, column, in(tensor)), 0, values);
    });
    store_rows(in(queries.in.O), column, attended.acc * (factor * attended.gain));
  }

private:
  /// Every piece of the values finds the same totals, and only the first writes them.
  static RowFinder once(const Queries &queries, const Int &column, const RowFinder &find) {
    if (queries.rows.pieces == 1)
      return find;
    return [find, column](const Int &row) { return find(row).rows(0, Int(column == 0)); };
  }

  Global part_out_, part_lse_{"part_lse", DType::f32, {dynamic, dynamic, 1}};
  Global part_weight_{"part_weight", DType::f32, {dynamic, dynamic, 1}};
  Global part_max_{"part_max", DType::f32, {dynamic, dynamic, 1}};
};

} // namespace kiln::kernels
