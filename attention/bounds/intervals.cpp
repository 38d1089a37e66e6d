#include "attention/bounds/intervals.h"

#include <algorithm>
#include <bit>

namespace kiln::attention {

using detail::ScalarOp;
using trace::Op;

namespace {

constexpr double largest_exact = 0x1p52;

bool is_finite(Interval x) { return std::isfinite(x.low) && std::isfinite(x.high); }
/// Only an interval that is open at both ends may hold NaN.
bool may_be_nan(Interval x) { return x == Interval(); }

Interval hull(std::initializer_list<double> values) { return {std::min(values), std::max(values)}; }
Interval plus(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }

Interval times(double factor, Interval x) {
  return factor == 0 ? Interval::at(0) : hull({factor * x.low, factor * x.high});
}

/// For a function that is monotonic in each operand.
Interval at_corners(Interval a, Interval b, const auto &f) {
  if (!is_finite(a) || !is_finite(b))
    return {};
  return hull({f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)});
}

Interval divide_down(Interval a, Interval b) {
  if (b.low <= 0)
    return {};
  return at_corners(a, b, [](double x, double y) {
    const double nearly = std::floor(x / y);
    return nearly * y > x ? nearly - 1 : nearly;
  });
}

Interval truth(bool is_surely_true, bool is_surely_false) {
  return {is_surely_true ? 1.0 : 0.0, is_surely_false ? 0.0 : 1.0};
}

bool is_comparison(ScalarOp op) {
  return op == ScalarOp::less || op == ScalarOp::less_equal || op == ScalarOp::equal ||
         op == ScalarOp::not_equal;
}

Interval compare_with_zero(ScalarOp op, Interval x) {
  const bool is_zero = x == Interval::at(0), is_other = x.low > 0 || x.high < 0;
  return op == ScalarOp::less         ? truth(x.high < 0, x.low >= 0)
         : op == ScalarOp::less_equal ? truth(x.high <= 0, x.low > 0)
         : op == ScalarOp::equal      ? truth(is_zero, is_other)
                                      : truth(is_other, is_zero);
}

Interval least_or_greatest(ScalarOp op, Interval a, Interval b) {
  return op == ScalarOp::min ? Interval{std::min(a.low, b.low), std::min(a.high, b.high)}
                             : Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
}

Interval magnitude(Interval x) {
  return is_finite(x) ? Interval{std::max({x.low, -x.high, 0.0}), std::max(-x.low, x.high)}
                      : Interval();
}

Interval combine_bits(ScalarOp op, Interval a, Interval b) {
  if (a.is_point() && b.is_point()) {
    const auto x = static_cast<int64_t>(a.low), y = static_cast<int64_t>(b.low);
    return Interval::at(static_cast<double>(op == ScalarOp::bit_and  ? x & y
                                            : op == ScalarOp::bit_or ? x | y
                                                                     : x ^ y));
  }
  if (op == ScalarOp::bit_and && (a.low >= 0 || b.low >= 0))
    return {0, a.low < 0 ? b.high : b.low < 0 ? a.high : std::min(a.high, b.high)};
  if (a.low < 0 || b.low < 0 || !is_finite(a) || !is_finite(b))
    return {};
  const uint64_t limit = std::bit_ceil(static_cast<uint64_t>(std::max(a.high, b.high)) + 1);
  return {op == ScalarOp::bit_or ? std::max(a.low, b.low) : 0, static_cast<double>(limit - 1)};
}

/// Allows for the device's rounding, and for its approximate functions.
Interval widen(Interval x) {
  constexpr double error = 0x1p-18, largest = 0x1p127;
  if (magnitude(x).high > largest)
    return {};
  return {x.low - error * (std::abs(x.low) + 1), x.high + error * (std::abs(x.high) + 1)};
}

Interval apply_to_floats(ScalarOp op, Interval a, Interval b) {
  const auto rising = [&](double (*f)(double)) { return widen({f(a.low), f(a.high)}); };
  switch (op) {
  case ScalarOp::add:
    return widen(plus(a, b));
  case ScalarOp::subtract:
    return widen(plus(a, times(-1, b)));
  case ScalarOp::multiply:
    return widen(at_corners(a, b, std::multiplies()));
  case ScalarOp::divide:
    return b.low > 0 || b.high < 0 ? widen(at_corners(a, b, std::divides())) : Interval();
  case ScalarOp::negate:
    return times(-1, a);
  case ScalarOp::abs:
    return magnitude(a);
  case ScalarOp::min:
  case ScalarOp::max:
    return least_or_greatest(op, a, b);
  case ScalarOp::minimum:
  case ScalarOp::clamp_max:
    return may_be_nan(a) || may_be_nan(b) ? Interval() : least_or_greatest(ScalarOp::min, a, b);
  case ScalarOp::maximum:
  case ScalarOp::clamp_min:
    return may_be_nan(a) || may_be_nan(b) ? Interval() : least_or_greatest(ScalarOp::max, a, b);
  case ScalarOp::floor:
    return {std::floor(a.low), std::floor(a.high)};
  case ScalarOp::rint:
    return {std::rint(a.low), std::rint(a.high)};
  case ScalarOp::to_float:
  case ScalarOp::to_double:
    return widen(a);
  case ScalarOp::log2:
    return rising(std::log2);
  case ScalarOp::log1p:
    return rising(std::log1p);
  case ScalarOp::exp:
    return rising(std::exp);
  case ScalarOp::exp2:
    return rising(std::exp2);
  case ScalarOp::log:
    return rising(std::log);
  case ScalarOp::sqrt:
    return rising(std::sqrt);
  case ScalarOp::tanh:
    return {-1, 1};
  case ScalarOp::to_int:
    return {std::trunc(a.low), std::trunc(a.high)};
  // Nothing is known of these.
  case ScalarOp::pow:
  case ScalarOp::erf:
  case ScalarOp::sin:
  case ScalarOp::cos:
  case ScalarOp::fmod:
  case ScalarOp::expm1:
  case ScalarOp::log10:
  case ScalarOp::atan2:
  case ScalarOp::round_to_f16:
  case ScalarOp::round_to_bf16:
  // The caller never passes these.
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
    break;
  }
  return {};
}

bool is_integer(const trace::Node &node) {
  return node.type.dtype == DType::i64 || node.type.dtype == DType::boolean;
}

double to_double(const trace::Number &number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

/// Widens `x` to an interval that is sound for a value of the node's type.
Interval settle(const trace::Node &node, Interval x) {
  if (node.type.dtype == DType::boolean)
    return x.is_point() ? x : Interval{0, 1};
  if (std::isnan(x.low) || std::isnan(x.high) || x.low == INFINITY || x.high == -INFINITY)
    return {};
  if (!is_integer(node))
    return x;
  return {x.low < -largest_exact ? -INFINITY : std::min(x.low, largest_exact),
          x.high > largest_exact ? INFINITY : std::max(x.high, -largest_exact)};
}

} // namespace

IntervalFunction::IntervalFunction(std::shared_ptr<const trace::Region> region)
    : region_(std::move(region)) {
  const std::vector<trace::NodePtr> &arguments = region_->arguments;
  std::unordered_map<const trace::Node *, int> step_of;
  for (const trace::Node *node : trace::operands_first(*region_)) {
    Step step{node, {}};
    if (node->op == Op::argument)
      step.operands[0] = static_cast<int>(std::ranges::find(arguments, node, &trace::NodePtr::get) -
                                          arguments.begin());
    for (size_t i = 0; node->op == Op::scalar && i < node->operands.size(); ++i)
      step.operands[i] = step_of.at(node->operands[i].get());
    step_of[node] = static_cast<int>(steps_.size());
    steps_.push_back(step);
  }
  for (const trace::NodePtr &result : region_->results)
    results_.push_back(step_of.at(result.get()));
}

Intervals::Intervals(const IntervalFunction &function, const Bindings *bindings)
    : function_(function) {
  values_.reserve(function.steps_.size());
  const auto input = [&](double value) { return Interval::at(inputs_.emplace_back(value)); };
  for (const IntervalFunction::Step &step : function.steps_) {
    const trace::Node &node = *step.node;
    Interval known;
    if (node.op == Op::constant)
      known = Interval::at(to_double(node.value));
    else if (bindings && node.op == Op::parameter && node.type.kind == trace::Type::Kind::scalar)
      known = input(to_double(trace::bound_scalar(*node.parameter, *bindings)));
    else if (bindings && node.op == Op::extent)
      known = input(static_cast<double>(trace::bound_tensor(*node.operands[0]->parameter, *bindings)
                                            .shape()[static_cast<int>(node.integer())]));
    values_.push_back({settle(node, known)});
  }
}

void Intervals::evaluate(const PairSet &pairs, std::span<const Interval> others) {
  pairs_ = pairs;
  for (size_t index = 0; const auto &[node, operands] : function_.steps_) {
    Linear &value = values_[index++];
    if (const size_t other = operands[0] - position_fields; node->op == Op::argument)
      value = other < others.size() ? Linear{settle(*node, others[other])} : field(operands[0]);
    if (node->op != Op::scalar)
      continue;
    value = apply(*node, values_[operands[0]], values_[operands[1]], values_[operands[2]]);
    if (const Interval whole = bounds(value), settled = settle(*node, whole); settled != whole)
      value = {settled};
  }
}

Interval Intervals::bounds(const Linear &value) const {
  return plus(value.rest, value.q == -value.k
                              ? times(value.k, pairs_.distance)
                              : plus(times(value.q, pairs_.q), times(value.k, pairs_.k)));
}

Intervals::Linear Intervals::field(int number) const {
  const Linear row{Interval::at(0), 1, 0};
  const Linear q_pos{plus(pairs_.k_len, times(-1, pairs_.q_len)), 1, 0};
  const std::array<Linear, 7> fields{{{pairs_.b},
                                      {pairs_.h},
                                      pairs_.rows == PairSet::Rows::q_pos ? Linear() : row,
                                      {Interval::at(0), 0, 1},
                                      pairs_.rows == PairSet::Rows::q ? q_pos : row,
                                      {pairs_.q_len},
                                      {pairs_.k_len}}};
  return number < std::ssize(fields) ? fields[number] : Linear();
}

Intervals::Linear Intervals::add(const Linear &a, double factor, const Linear &b) {
  return {plus(a.rest, times(factor, b.rest)), a.q + factor * b.q, a.k + factor * b.k};
}

Intervals::Linear Intervals::apply(const trace::Node &node, const Linear &a, const Linear &b,
                                   const Linear &c) const {
  const ScalarOp op = node.scalar_op;
  if (op == ScalarOp::select) {
    if (a.rest.is_point())
      return a.rest.low != 0 ? b : c;
    const Interval x = bounds(b), y = bounds(c);
    return {hull({x.low, x.high, y.low, y.high})};
  }
  if (op == ScalarOp::not_equal && node.operands[0] == node.operands[1] && !may_be_nan(bounds(a)))
    return {Interval::at(0)};
  if (is_comparison(op))
    return {compare_with_zero(op, bounds(add(a, -1, b)))};
  if (!is_integer(*node.operands[0]))
    return {apply_to_floats(op, a.rest, b.rest)};
  return apply_to_integers(op, a, b);
}

Intervals::Linear Intervals::apply_to_integers(ScalarOp op, const Linear &a,
                                               const Linear &b) const {
  const Interval x = bounds(a), y = bounds(b);
  const Linear zero{Interval::at(0)};
  // What may have wrapped is unbounded at both ends.
  const auto unless_wrapped = [&](const Linear &result) {
    return magnitude(bounds(result)).high <= largest_exact ? result : Linear();
  };
  switch (op) {
  case ScalarOp::add:
    return unless_wrapped(add(a, 1, b));
  case ScalarOp::subtract:
    return unless_wrapped(add(a, -1, b));
  case ScalarOp::negate:
    return unless_wrapped(add(zero, -1, a));
  case ScalarOp::multiply:
    return unless_wrapped(y.is_point()   ? add(zero, y.low, a)
                          : x.is_point() ? add(zero, x.low, b)
                                         : Linear{at_corners(x, y, std::multiplies())});
  case ScalarOp::shift_left:
    return y.is_point() ? unless_wrapped(add(zero, std::exp2(y.low), a)) : Linear();
  case ScalarOp::shift_right:
    return {divide_down(x, {std::exp2(y.low), std::exp2(y.high)})};
  case ScalarOp::divide:
    return {divide_down(x, y)};
  case ScalarOp::modulo:
    if (const Interval quotient = divide_down(x, y); quotient.is_point())
      return add(a, -quotient.low, b);
    return y.low >= 0 ? Linear{{0, std::max(y.high - 1, 0.0)}} : Linear();
  case ScalarOp::abs:
    return x.low >= 0 ? a : x.high <= 0 ? unless_wrapped(add(zero, -1, a)) : Linear{magnitude(x)};
  case ScalarOp::min:
  case ScalarOp::max:
    if (const Interval excess = bounds(add(a, -1, b)); excess.high <= 0 || excess.low >= 0)
      return (excess.high <= 0) == (op == ScalarOp::min) ? a : b;
    return {least_or_greatest(op, x, y)};
  case ScalarOp::bit_and:
  case ScalarOp::bit_or:
  case ScalarOp::bit_xor:
    return {combine_bits(op, x, y)};
  case ScalarOp::to_float:
  case ScalarOp::to_double:
    return {magnitude(x).high <= 0x1p24 ? x : widen(x)};
#define KILN_FUNCTION(enumerator, value, name, ...) case ScalarOp::name:
#include <kiln/operations.def>
  case ScalarOp::equal:
  case ScalarOp::not_equal:
  case ScalarOp::less:
  case ScalarOp::less_equal:
  case ScalarOp::select:
  case ScalarOp::to_int:
    break; // The caller never passes these.
  }
  return {};
}

Interval range_of(const trace::Region &function) {
  const IntervalFunction flattened(std::make_shared<const trace::Region>(function));
  Intervals values(flattened, nullptr);
  values.evaluate({});
  return values.result(0);
}

} // namespace kiln::attention
