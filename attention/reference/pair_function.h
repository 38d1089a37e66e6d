#pragma once

#include "attention/reference/evaluator.h"

#include <kiln/variant.h>

#include <optional>

namespace kiln::reference {

/// A mask or a score function, evaluated for one query and all keys. Each thread needs its own
/// copy.
class PairFunction {
public:
  template <class MaskOrScore>
  PairFunction(const MaskOrScore &function, int64_t q_len, const Bindings &bindings)
      : q_len_(q_len) {
    constexpr int key_field = 3;
    if (!function.empty())
      evaluator_.emplace(*function.traced().region(), key_field, bindings);
  }

  /// For the calls that follow, in a batch whose sequences differ.
  void set_q_len(int64_t q_len) { q_len_ = q_len; }

  /// `values` has one element per key. An empty function leaves them as they are.
  void evaluate(int64_t b, int64_t h, int64_t q, std::span<double> values,
                std::span<ClampedRead> clamped = {}) {
    const auto k_len = static_cast<int64_t>(values.size());
    if (evaluator_)
      evaluator_->evaluate({b, h, q, 0, q + k_len - q_len_, q_len_, k_len}, values, clamped);
  }

  /// As `Evaluator::pull_back`. An empty function leaves `gradients` as they are.
  void pull_back(int64_t b, int64_t h, int64_t q, std::span<const double> scores,
                 std::span<double> gradients, TableGradients &tables) {
    const auto k_len = static_cast<int64_t>(scores.size());
    if (evaluator_)
      evaluator_->pull_back({b, h, q, 0, q + k_len - q_len_, q_len_, k_len}, scores, gradients,
                            tables);
  }

  const Tensor *float_table(std::string_view name) const {
    return evaluator_ ? evaluator_->float_table(name) : nullptr;
  }

private:
  std::optional<Evaluator> evaluator_;
  int64_t q_len_;
};

} // namespace kiln::reference
