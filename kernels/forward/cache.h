#pragma once

#include "kernels/forward/inputs.h"

namespace kiln::kernels {

/// The keys and values of one work item, wherever they live (dense, packed or in pages) and in
/// whatever format (16 or 32 bits, or e4m3 with a scale for each tile).
///
/// No tile is ever multiplied by its scale. The keys' scale joins the softmax's, and the
/// accumulator is kept in the scale of the latest values, of which the loop carries the logarithm.
class Cache {
public:
  /// The loop visits `visible`, and reads the columns `v_dims` of the values.
  Cache(const Queries &queries, const Tiles &visible, const Range &v_dims)
      : v_dims(v_dims), head(queries.first_head / queries.in.shape.group), in_(queries.in),
        sequence_(queries.sequence), visible_(visible) {}

  Terms keys(const Range &tokens, const Range &dims) const {
    return read(in_.K, in_.k_terms, in_.operands, tokens, dims,
                holds_values() ? &visible_ : nullptr);
  }
  Terms keys(const Range &tokens) const { return keys(tokens, in_.dims); }
  /// Takes the same tokens' `keys`, which may hold the values. The pages are checked with the
  /// values' load, since their numbers have arrived by then.
  Terms values(const Range &tokens, const Terms &keys) const {
    return holds_values() ? Terms{slice(keys.high, 0, 0, tokens.size, v_dims.size)}
                          : read(in_.V, in_.v_terms, in_.value_operands, tokens, v_dims, &visible_);
  }

  Float key_scale(const Range &tokens) const {
    return in_.k_scales(sequence_.b, head, varies() ? tokens.first : Int(0));
  }
  /// The factor that turns the products with these keys into scaled scores.
  Float score_scale(const Range &tokens) const {
    return has_scales() ? in_.scale * key_scale(tokens) : Float(in_.scale);
  }

  Float log_value_scale(const Range &tokens, const Float &previous) const {
    return varies() ? log(in_.v_scales(sequence_.b, head, tokens.first)) : previous;
  }
  /// `rescale`, made to take the accumulator from one scale of the values to the next as well.
  Tile convert(const Tile &rescale, const Float &log_from, const Float &log_to) const {
    return varies() ? rescale * exp(log_from - log_to) : rescale;
  }
  /// What the accumulator must be multiplied by at the end.
  Float gain(const Float &log_scale) const {
    return varies() ? exp(log_scale) : has_scales() ? in_.v_scales(sequence_.b, head, 0) : Float(1);
  }

  Range v_dims;
  Int head;

private:
  bool has_scales() const { return in_.shape.float8 != Float8Inputs::none; }
  bool varies() const { return in_.shape.has_block_scales; }
  /// Whether the loop's tile of keys has its values too.
  bool holds_values() const {
    return in_.shape.has_values_in_keys && v_dims.size == in_.shape.v_dim;
  }
  Terms read(const Global &tensor, const TermsTensor &terms, DType dtype, const Range &tokens,
             const Range &dims, const Tiles *readers) const {
    if (in_.shape.terms != 0 && !in_.shape.has_few_queries)
      return terms.load(sequence_.keys, head, tokens, dims);
    const Tile tile = in_.batch.load_keys(tensor, sequence_, head, tokens, dims, readers);
    return Terms::of(cast(tile, dtype), in_.shape.terms);
  }

  const ForwardInputs &in_;
  const Sequence &sequence_;
  const Tiles &visible_;
};

} // namespace kiln::kernels
