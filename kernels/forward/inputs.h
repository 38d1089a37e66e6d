#pragma once

// What the forward's kernels share: their parameters, and the end of a softmax.

#include "kernels/forward/kernels.h"

namespace kiln::kernels {

/// One of kiln::Scales. A table without elements stands for ones.
class ScaleTable {
public:
  explicit ScaleTable(std::string_view name) : table_(name) {}
  Float operator()(const Int &b, const Int &head, const Int &token) const;

private:
  Table<float, 3> table_;
};

/// A kernel makes one.
struct ForwardInputs {
  explicit ForwardInputs(const ShapeClass &shape);

  /// The tiles of keys that the queries of `rows` see, among those from `first` to below `end`.
  Tiles visible_keys(const Mask &mask, const Sequence &sequence, const Int &h, const Range &rows,
                     int width, const std::optional<std::pair<Int, Int>> &within = {}) const;

  struct Finished {
    Tile factor; ///< A column that turns the accumulator into the output.
    Tile lse;
  };
  /// Adds the sinks, if there are any. `head` gives each row's.
  Finished finish(const OnlineSoftmax::Totals &totals,
                  const std::function<Int(const Int &row)> &head) const;

  const ShapeClass &shape;
  Global Q, K, V, O, LSE;
  Scalar<float> scale{"softmax_scale"};
  Table<float, 1> sinks{"softmax_sinks"};
  ScaleTable q_scales{"q_scales"}, k_scales{"k_scales"}, v_scales{"v_scales"};
  Batch batch;
};

} // namespace kiln::kernels
