// The reference's own rules of differentiation, applied to numbers in a sweep from the last step to
// the first. They share nothing with the compiler's, which they are there to check.

#include "attention/reference/evaluator.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>

namespace kiln::reference {

using detail::ScalarOp;
using trace::Op;

namespace {

/// The derivatives of `y = op(a, b)` by `a` and by `b`.
std::pair<double, double> slopes(ScalarOp op, double a, double b, double y) {
  switch (op) {
  case ScalarOp::add:
    return {1, 1};
  case ScalarOp::subtract:
    return {1, -1};
  case ScalarOp::multiply:
    return {b, a};
  case ScalarOp::divide:
    return {1 / b, -y / b};
  case ScalarOp::negate:
    return {-1, 0};
  case ScalarOp::abs:
    return {(a > 0) - (a < 0), 0};
  case ScalarOp::min:
  case ScalarOp::max:
  case ScalarOp::clamp_min:
  case ScalarOp::clamp_max:
    return {y == a, y != a};
  case ScalarOp::minimum:
  case ScalarOp::maximum:
    return a == b ? std::pair(0.5, 0.5) : std::pair<double, double>(y == a, y == b);
  case ScalarOp::to_float:
  case ScalarOp::to_double:
  case ScalarOp::round_to_f16:
  case ScalarOp::round_to_bf16:
    return {1, 0};
  case ScalarOp::fmod:
    return {1, -std::trunc(a / b)};
  case ScalarOp::expm1:
    return {y + 1, 0};
  case ScalarOp::log2:
    return {std::numbers::log2e / a, 0};
  case ScalarOp::log10:
    return {std::numbers::log10e / a, 0};
  case ScalarOp::log1p:
    return {1 / (1 + a), 0};
  case ScalarOp::atan2:
    return a == 0 && b == 0 ? std::pair(0.0, 0.0)
                            : std::pair(b / (a * a + b * b), -a / (a * a + b * b));
  case ScalarOp::exp:
    return {y, 0};
  case ScalarOp::exp2:
    return {y * std::numbers::ln2, 0};
  case ScalarOp::log:
    return {1 / a, 0};
  case ScalarOp::pow:
    return {b == 0 ? 0 : b * std::pow(a, b - 1), y == 0 ? 0 : y * std::log(a)};
  case ScalarOp::sqrt:
    return {0.5 / y, 0};
  case ScalarOp::tanh:
    return {1 - y * y, 0};
  case ScalarOp::erf:
    return {2 * std::numbers::inv_sqrtpi * std::exp(-a * a), 0};
  case ScalarOp::sin:
    return {std::cos(a), 0};
  case ScalarOp::cos:
    return {-std::sin(a), 0};
  case ScalarOp::modulo:
  case ScalarOp::bit_and:
  case ScalarOp::bit_or:
  case ScalarOp::bit_xor:
  case ScalarOp::shift_left:
  case ScalarOp::shift_right:
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
  case ScalarOp::select:
  case ScalarOp::to_int:
  case ScalarOp::floor:
  case ScalarOp::rint:
    break;
  }
  return {0, 0};
}

} // namespace

void Evaluator::pull_back(std::initializer_list<int64_t> integers, std::span<const double> values,
                          std::span<double> gradients, TableGradients &tables) {
  for (size_t first = 0; first < values.size(); first += lanes) {
    const int count = run_steps(integers, values, first);
    for (Step &step : steps_)
      step.gradients.assign(step.reals.size(), 0);
    std::copy_n(&gradients[first], count, steps_.back().gradients.begin());
    std::fill_n(&gradients[first], count, 0);

    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (step->gradients.empty())
        continue;
      const Op op = step->node->op;
      if (op == Op::argument)
        std::copy_n(step->gradients.begin(), count, &gradients[first]);
      else if (op == Op::lookup)
        pull_back_lookup(*step, count, tables);
      else if (op == Op::scalar && is_real(*step->node->operands.back()))
        pull_back_op(*step, count);
    }
  }
}

void Evaluator::pull_back_op(const Step &step, int count) {
  const ScalarOp op = step.node->scalar_op;
  const bool selects = op == ScalarOp::select;
  // A unary op's `b` is its `a`, with a slope of 0.
  Step &a = steps_[step.operands[selects ? 1 : 0]];
  Step &b = steps_[step.operands[step.node->operands.size() - 1]];
  for (int lane = 0; lane < count; ++lane) {
    // What the result does not depend on passes nothing on, even if its own slope is infinite.
    const double gradient = step.gradients[lane];
    if (gradient == 0)
      continue;
    if (selects) {
      (steps_[step.operands[0]].integers[lane] != 0 ? a : b).gradients[lane] += gradient;
      continue;
    }
    const auto [by_a, by_b] = slopes(op, a.reals[lane], b.reals[lane], step.reals[lane]);
    a.gradients[lane] += gradient * by_a;
    b.gradients[lane] += gradient * by_b;
  }
}

void Evaluator::pull_back_lookup(const Step &step, int count, TableGradients &tables) const {
  const Step &source = steps_[step.operands[0]];
  const auto wanted = tables.by_name.find(source.node->parameter->name);
  if (wanted == tables.by_name.end() || source.table.elements() == 0)
    return;
  const Dims dense = Tensor(nullptr, DType::f32, source.table.shape()).strides();
  // Summing each run of one element first keeps threads from contending for it. A sum in f32 must
  // round after each pair.
  const bool sums_runs = tables.dtype == DType::f64;
  for (int lane = 0; lane < count;) {
    const int64_t offset = lookup_offset(step, lane, dense);
    double sum = step.gradients[lane];
    for (++lane; sums_runs && lane < count && lookup_offset(step, lane, dense) == offset; ++lane)
      sum += step.gradients[lane];
    const std::atomic_ref total(wanted->second[offset]);
    double before = total;
    while (sum != 0 && !total.compare_exchange_weak(before, rounded(before + sum, tables.dtype))) {
    }
  }
}

const Tensor *Evaluator::float_table(std::string_view name) const {
  for (const Step &step : steps_) {
    if (step.node->op != Op::lookup || step.reals.empty())
      continue;
    if (const Step &source = steps_[step.operands[0]]; source.node->parameter->name == name)
      return &source.table;
  }
  return nullptr;
}

} // namespace kiln::reference
