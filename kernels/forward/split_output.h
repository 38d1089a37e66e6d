#pragma once

#include "kernels/forward/inputs.h"

namespace kiln::kernels {

/// Attention over some keys, before normalization: its output is acc * gain / the softmax's sum.
struct Attended {
  Tile acc;
  Float gain;
  OnlineSoftmax softmax;
};

/// Where one split keeps its sequence's partial results, if it does not have all the keys.
struct Part {
  Bool exists;
  Int matrix; ///< The first index of "part_out".
  Int first_row;
  Int rows_per_head;
};

/// Writes a work item's rows: to the result if it has all the keys, and otherwise to its Part, for
/// `merge_splits`.
class SplitOutput {
public:
  explicit SplitOutput(const ShapeClass &shape)
      : part_out_("part_out", DType::f32, {dynamic, dynamic, shape.v_dim}) {}

  void store(const Queries &queries, const Part &part, const Int &column,
             const Attended &attended) const {
    const ForwardInputs &in = queries.in;
    const Span &span = queries.sequence.queries;
    const auto in_result = [&](const Global &tensor) {
      return [&](const Int &row) {
        return tensor[span.batch][queries.head(row)].rows(span.first + queries.token(row),
                                                          Int(queries.exists(row) && !part.exists));
      };
    };
    const auto in_part = [&](const Global &tensor) {
      return [&](const Int &row) {
        const Int own = queries.head(row) * part.rows_per_head + queries.token(row);
        return tensor[part.matrix].rows(part.first_row + own,
                                        Int(queries.exists(row) && part.exists));
      };
    };
    // Every piece of the values finds the same totals, and only the first writes them.
    const auto once = [&](const RowFinder &find) -> RowFinder {
      if (value_pieces(in.shape) == 1)
        return find;
      return [find, &column](const Int &row) { return find(row).rows(0, Int(column == 0)); };
    };

    const auto &[acc, gain, softmax] = attended;
    const OnlineSoftmax::Totals totals = softmax.finish();
    const auto [factor, lse] = queries.normalize(totals);
    if (in.shape.writes_lse)
      store_rows(once(in_result(in.LSE)), 0, lse);
    const Tile partial = acc * (gain / totals.sum), remainder = softmax.lse_remainder();
    store_rows(once(in_part(part_lse_)), 0, totals.lse);
    store_rows(once(in_part(part_remainder_)), 0, remainder);
    store_rows(in_part(part_out_), column, partial);
    store_rows(in_result(in.O), column, acc * (factor * gain));
  }

private:
  Global part_out_, part_lse_{"part_lse", DType::f32, {dynamic, dynamic, 1}};
  Global part_remainder_{"part_remainder", DType::f32, {dynamic, dynamic, 1}};
};

} // namespace kiln::kernels
