#pragma once

// What every kernel of the forward pass starts from: its parameters, and a work item's queries.

#include "kernels/dropout.h"
#include "kernels/forward/kernels.h"
#include "kernels/forward/partial.h"
#include "kernels/terms.h"

namespace kiln::kernels {

/// The scales of an e4m3 tensor: see kiln::Scales. A table without elements stands for ones.
class ScaleTable {
public:
  explicit ScaleTable(std::string_view name) : table_(name) {}
  Float operator()(const Int &b, const Int &head, const Int &token) const;

private:
  Table<float, 3> table_;
};

/// A kernel's parameters. It may declare each name only once, and so has one ForwardInputs.
struct ForwardInputs {
  explicit ForwardInputs(const ShapeClass &shape);

  struct Normalization {
    Tile factor; ///< The column that turns the accumulator into the output.
    Tile lse;
  };
  /// Ends a softmax, merging it with any sinks. `head` gives the head of each row, and `base` is as
  /// in Attended.
  Normalization normalize(const OnlineSoftmax::Totals &totals, const std::optional<Tile> &base,
                          const std::function<Int(const Int &row)> &head) const;
  /// Gives `write` each column that the call wants beside its output, and the tensor for it.
  void write_columns(const Attended &attended, const Tile &lse,
                     const std::function<void(const Global &, const Tile &)> &write) const;

  const ShapeClass &shape;
  DType operands;       ///< The dtype of the operands of Q K^T. An f32 one is split: see terms.h.
  DType value_operands; ///< The same for the product of the weights with the values.
  Global Q, K, V, O, LSE;
  TermsTensor q_terms{Q, "q", shape.dim, shape.terms}, k_terms{K, "k", shape.dim, shape.terms},
      v_terms{V, "v", shape.v_dim, shape.terms};
  Range dims; ///< The columns of Q and K, padded with zeros to the depth of an MMA.
  Scalar<float> scale{"softmax_scale"};
  Table<float, 1> sinks{"softmax_sinks"};
  ScaleTable q_scales{"q_scales"}, k_scales{"k_scales"}, v_scales{"v_scales"};
  TracedDropout dropout;
  Batch batch;
};

/// The queries of one work item, which are the rows of its tiles.
struct Queries {
  Int token(const Int &row) const { return sequence.first_token + row / rows.heads; }
  Int head(const Int &row) const { return first_head + row % rows.heads; }
  Bool exists(const Int &row) const {
    return row < rows.tokens * rows.heads && token(row) < sequence.queries.length;
  }

  /// Loads some of their columns, as a tile of `m` rows.
  Terms load(int m, const Range &dims) const;
  /// The tiles of keys that they see. `within` limits the keys to a range [first, end).
  Tiles visible_keys(const Mask &mask, int width,
                     const std::optional<std::pair<Int, Int>> &within = {}) const;
  ForwardInputs::Normalization normalize(const OnlineSoftmax::Totals &totals,
                                         const std::optional<Tile> &base = {}) const {
    return in.normalize(totals, base, [&](const Int &row) { return head(row); });
  }

  const ForwardInputs &in;
  const Sequence &sequence;
  Int first_head;
  TileRows rows;
};

/// The range of keys for one of `splits` splits. If `tiles` is given, each split but the last gets
/// that many visible tiles. Otherwise the splits share them equally.
std::pair<Int, Int> split_keys(const Tiles &visible, const Int &split, const Int &splits,
                               const std::optional<Int> &tiles = {});

} // namespace kiln::kernels
