#pragma once

#include <kiln/attention.h>

#include <array>

namespace kiln::kernels {

/// Dropout's pattern inside a kernel. It declares Scalars, so a kernel has at most one, and a new
/// seed or probability compiles nothing.
class TracedDropout {
public:
  TracedDropout();

  /// Equals Dropout::keeps at the position's b, h, q and k.
  Bool keeps(const Position &position) const;
  /// `value` where the pair is kept, and else 0. It does not scale.
  Float drop(const Float &value, const Position &position) const;
  /// 1 / (1 - probability)
  Float scale() const { return scale_; }

private:
  Int row_seed_, column_seed_;
  Scalar<int32_t> threshold_;
  Scalar<float> scale_;
};

constexpr std::string_view seed_tensor_name = "dropout_seed_tensor";

/// The values of a TracedDropout's parameters.
std::array<Binding, 5> dropout_bindings(const Dropout &dropout);

/// Throws ErrorKind::argument for a bad probability, or unless there is one seed.
void expect_dropout(const Dropout &dropout);

} // namespace kiln::kernels
